"""Proposals for an impulse that do not depend on its current value.

Each can `draw`, and gives the `log_ratio` of the prior's density to its own, which makes Metropolis-Hastings exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution

from audiobayes.inference.impulses.grid import Grid
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.models.distributions.log_grid import LOG_GRID
from audiobayes.models.distributions.stable_laws import PositiveStable, density_table, read_table

type Edges = Float[Array, "edges #bands #frames"]

LIMIT = 70.0  # on the size of a log impulse, so that variances stay within single precision
DEFENSIVE = 0.01  # the share of proposals that ignore the data, so that every cell is visited
ZOOMED = 32  # edges placed around each band's own peak


class LogPrior(NamedTuple):
    """The prior density of the log impulse. The stable law's is an integral, so it is tabulated once, finely."""

    prior: Distribution
    table: Float[Array, " knots"] | None

    @classmethod
    def of(cls, prior: Distribution) -> "LogPrior":
        if not (type(prior) is PositiveStable and jnp.ndim(prior.index) == 0):
            return cls(prior, None)
        return cls(prior, density_table(prior.index))

    def __call__(self, log_impulse: Array) -> Array:
        if self.table is not None:
            return read_table(self.table, log_impulse - jnp.log(self.prior.scale))
        # The last unit before the lower limit also holds the mass beyond it, as a tail that falls at the same rate.
        near, edge = (self._density(jnp.full((1, 1), place - LIMIT)) for place in (1.0, 0.0))
        beyond = jnp.where(near > edge, edge - jnp.log(near - edge), -jnp.inf)
        density = self._density(log_impulse)
        return jnp.where(log_impulse < 1 - LIMIT, jnp.logaddexp(density, beyond), density)

    def _density(self, log_impulse: Array) -> Array:
        impulse = jnp.exp(log_impulse)
        inside = self.prior.support(impulse)
        density = self.prior.log_prob(jnp.where(inside, impulse, self.prior.support.feasible_like(impulse)))
        return jnp.where(inside & jnp.isfinite(density), density + log_impulse, -jnp.inf)  # tails can overflow


class PriorProposal(NamedTuple):
    prior: Distribution

    @classmethod
    def of(cls, target: ImpulseTarget) -> "PriorProposal":
        return cls(target.prior)

    def draw(self, key: PRNGKeyArray, shape: tuple[int, int]) -> tuple[Impulses, Impulses]:
        return self.prior.expand(shape).sample(key), jnp.zeros(shape)

    def log_ratio(self, impulse: Impulses) -> Impulses:
        return jnp.zeros_like(impulse)


class GridProposal(NamedTuple):
    """A histogram of each log impulse's posterior, by the trapezoid rule."""

    edges: Edges
    cumulative: Float[Array, "edges bands frames"]  # the probability below each edge
    log_prior: LogPrior

    @classmethod
    def of(cls, target: ImpulseTarget) -> "GridProposal":
        log_prior = LogPrior.of(target.prior)

        def density(edges: Edges) -> Array:
            logs = log_prior(edges) + jax.lax.map(target.log_likelihood, jnp.exp(edges))
            logs = jnp.where(jnp.isnan(logs), -jnp.inf, logs)
            return jnp.exp(logs - logs.max(0))

        def zoom(_: int, last: tuple[Edges, Array]) -> tuple[Edges, Array]:
            """Add edges around the peak of a flattened copy of the last histogram."""
            masses = jnp.maximum(last[1][1:], last[1][:-1]) ** 0.25 * jnp.diff(last[0], axis=0)
            edges = _merge(coarse, _quantiles(last[0], _accumulate(masses), (np.arange(ZOOMED) + 0.5) / ZOOMED))
            return edges, density(edges)

        edges = coarse = _coarse_edges(target)
        if target.membership is None:
            heights = density(edges)
        else:  # a band's posterior is far narrower than a cell
            low, high = (jnp.broadcast_to(coarse[index], target.shape) for index in (5, -4))
            edges = jnp.linspace(low, high, len(coarse) + ZOOMED)
            edges, heights = jax.lax.fori_loop(0, 3, zoom, (edges, jnp.ones_like(edges)))
        cumulative = _accumulate((heights[1:] + heights[:-1]) * jnp.diff(edges, axis=0))
        even = np.linspace(0, 1, len(edges))[:, None, None]
        return cls(edges, cumulative + DEFENSIVE * (even - cumulative), log_prior)

    def draw(self, key: PRNGKeyArray, shape: tuple[int, int]) -> tuple[Impulses, Impulses]:
        log_impulse, density = _invert(self.edges, self.cumulative, jax.random.uniform(key, shape))
        return jnp.exp(log_impulse), self.log_prior(log_impulse) - jnp.log(density)

    def log_ratio(self, impulse: Impulses) -> Impulses:
        log_impulse = jnp.log(impulse)
        return self.log_prior(log_impulse) + jnp.log(_invert(self.cumulative, self.edges, log_impulse)[1])

    def quantiles(self, levels: Float[np.ndarray, " levels"]) -> Float[Array, "levels bands frames"]:
        return _quantiles(self.edges, self.cumulative, levels)


def _coarse_edges(target: ImpulseTarget) -> Edges:
    """Dense where the prior has its mass, even across the quadrature's range, and ever wider outside it."""
    grid = Grid.of(target)
    levels = np.concatenate([[1e-5, 2e-3], np.linspace(0.02, 0.9, 12), [0.94, 0.97]])
    borders = np.concatenate([LOG_GRID[:1], (LOG_GRID[1:] + LOG_GRID[:-1]) / 2, LOG_GRID[-1:]])
    by_prior = _quantiles(jnp.asarray(borders)[:, None, None], _accumulate(jnp.exp(grid.prior)), levels)
    below = jnp.r_[-LIMIT, 0.99 - LIMIT, 1.01 - LIMIT, grid.low - np.array([20, 6, 2, 0.5, 0.1])]
    above = grid.high + np.array([0.5, 1.2, 2, 3.5, 6, 12, 24, 2 * LIMIT])
    even = jnp.concatenate([below, jnp.linspace(grid.low, grid.high, 34), above])
    return _merge(by_prior, jnp.clip(even, -LIMIT, LIMIT)[:, None, None])


def _merge(first: Edges, second: Edges) -> Edges:
    shape = jnp.broadcast_shapes(first.shape[1:], second.shape[1:])
    return jnp.sort(jnp.concatenate([jnp.broadcast_to(each, (len(each), *shape)) for each in (first, second)]), axis=0)


def _accumulate(masses: Array) -> Edges:
    """The share of the mass below each edge. A scan never falls by rounding, as a parallel sum can."""
    total, below = jax.lax.scan(lambda so_far, mass: (so_far + mass, so_far), jnp.zeros_like(masses[0]), masses + 1e-30)
    return jnp.concatenate([below / total, jnp.ones_like(total)[None]])


def _quantiles(edges: Edges, cumulative: Edges, levels: np.ndarray) -> Edges:
    return jax.vmap(lambda level: _invert(edges, cumulative, jnp.full(cumulative.shape[1:], level))[0])(levels)


def _invert(xs: Edges, ys: Edges, y: Impulses) -> tuple[Impulses, Impulses]:
    """Where the rising line through the points `(xs, ys)` reaches `y`, and its slope there."""

    def at(table: Edges, index: Array) -> Array:
        return jnp.take_along_axis(table, index[None], axis=0, mode="promise_in_bounds")[0]

    def bisect(step: Array, cell: Array) -> Array:
        further = jnp.minimum(cell + (1 << (steps - 1 - step)), len(ys) - 2)
        return jnp.where(at(ys, further) <= y, further, cell)

    steps = (len(ys) - 2).bit_length()
    cell = jax.lax.fori_loop(0, steps, bisect, jnp.zeros(y.shape, int))
    width, rise = at(xs, cell + 1) - at(xs, cell), at(ys, cell + 1) - at(ys, cell)
    return at(xs, cell) + (y - at(ys, cell)) / rise * width, rise / width
