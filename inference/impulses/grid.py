"""Integrate over the logarithm of each impulse, on a grid that spans its prior and its data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from audiobayes.inference.impulses.nodes import Nodes
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.models.distributions.log_grid import LOG_GRID, log_masses

STENCIL = 6  # knots behind each interpolated value
BULK = np.array([1e-4, 0.995])  # the quantiles of the prior that the range always spans
FAINTEST = 0.02  # of the other variance in its bins: a smaller impulse than this all but vanishes


class Grid(NamedTuple):
    prior: Float[Array, "points #bands #frames"]  # log mass at each point of LOG_GRID
    low: Scalar  # the range of log impulses to resolve
    high: Scalar

    @classmethod
    def of(cls, target: ImpulseTarget) -> "Grid":
        """Span the bulk of the prior, and go on up to the impulse that would explain the loudest bin or band."""
        prior = tabulate(target)
        mass = jnp.cumsum(jnp.exp(prior).mean((1, 2)))
        low, high = jnp.asarray(LOG_GRID)[jnp.searchsorted(mass, mass[-1] * BULK, method="compare_all")]
        excess = jnp.where(target.slope > 0, (target.power - target.base) / target.slope, 0).mean(1)
        loudest = jnp.max(target.pool(excess) / (target.pool(jnp.ones_like(excess)) + 1e-30))
        matters = jnp.where((target.slope > 0) & (target.weight[:, None] > 0), target.base / target.slope, jnp.inf)
        low = jnp.maximum(low, jnp.minimum(jnp.log(FAINTEST * matters.min()), -2))
        return cls(prior, low, jnp.maximum(high, jnp.log(jnp.clip(loudest, 1, 1e20)) + 1))

    def integrate(self, target: ImpulseTarget, count: int) -> tuple[Nodes, Impulses]:
        """The posterior of each impulse, and the log marginal likelihood of its bins, from `count` evaluations."""
        return (_by_cells if target.membership is None else _by_interpolation)(target, self, count)


def tabulate(target: ImpulseTarget) -> Float[Array, "points #bands #frames"]:
    assert target.prior is not None
    table = jax.nn.log_softmax(log_masses(target.prior), axis=0)
    return jnp.expand_dims(table, range(1, 4 - table.ndim))


def _by_cells(target: ImpulseTarget, grid: Grid, count: int) -> tuple[Nodes, Impulses]:
    """One bin's likelihood is smooth, but the prior's peak may be narrower than a cell: use its mass and centroid."""
    place = (LOG_GRID - grid.low) / (grid.high - grid.low) * count
    in_cell = jax.nn.one_hot(jnp.clip(place, 0, count - 1).astype(int), count, axis=0)
    masses = jnp.exp(grid.prior) + 1e-30
    mass = jnp.tensordot(in_cell, masses, 1) + 1e-35
    values = jnp.exp(jnp.tensordot(in_cell * jnp.clip(LOG_GRID, grid.low - 4, grid.high + 1), masses, 1) / mass)
    probabilities, log_evidence = _normalise(jnp.log(mass) + jax.lax.map(target.log_likelihood, values))
    return Nodes(values, probabilities), log_evidence


def _by_interpolation(target: ImpulseTarget, grid: Grid, count: int) -> tuple[Nodes, Impulses]:
    """A band's posterior is far narrower than a cell, but its log-likelihood is smooth: interpolate that.

    Two nodes that match the posterior's mean, variance and skewness then stand for it.
    """
    knots = jnp.linspace(grid.low, grid.high, count)
    at_knots = jax.lax.map(target.log_likelihood, jnp.exp(knots)[:, None, None])
    points = jnp.clip(LOG_GRID, grid.low, grid.high)
    weights = _lagrange_weights((points - grid.low) / (knots[1] - knots[0]), count)
    peak = at_knots.max(0)
    probabilities, log_evidence = _normalise(grid.prior + jnp.tensordot(weights, at_knots - peak, 1))
    mean = jnp.tensordot(points, probabilities, 1)
    variance, third = (jnp.sum(probabilities * (points[:, None, None] - mean) ** n, axis=0) for n in (2, 3))
    lean = third / (2 * variance + 1e-12)
    reach = jnp.sqrt(variance + lean**2 + 1e-12)
    sides = jnp.array([-1, 1])[:, None, None]
    return Nodes(jnp.exp(mean + lean + sides * reach), (1 - sides * lean / reach) / 2), log_evidence + peak


def _lagrange_weights(places: Float[Array, " points"], count: int) -> Float[Array, "points knots"]:
    """Interpolates from knots at 0, 1, 2, ... by the polynomial through the nearest few."""
    first = jnp.clip(jnp.floor(places) - STENCIL // 2 + 1, 0, count - STENCIL)
    offsets = np.arange(STENCIL)
    gaps = offsets[:, None] - offsets
    factors = jnp.where(gaps == 0, 1, ((places - first)[:, None, None] - offsets) / np.where(gaps == 0, 1, gaps))
    return jnp.einsum("ps,psk->pk", factors.prod(-1), jax.nn.one_hot(first.astype(int)[:, None] + offsets, count))


def _normalise(log_joint: Float[Array, "nodes bands frames"]) -> tuple[Float[Array, "nodes bands frames"], Impulses]:
    peak = jax.lax.stop_gradient(log_joint.max(0))
    joint = jnp.exp(log_joint - peak)
    return joint / joint.sum(0), peak + jnp.log(joint.sum(0))
