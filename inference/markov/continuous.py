"""Metropolis and Langevin steps that are accepted or rejected cell by cell. Coupled frames take turns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import biject_to

from audiobayes.inference.markov.block import Block, Turn
from audiobayes.inference.markov.cells import ByCell, Cells
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import constraint_of, elementwise

type Points = Float[Array, "inside bands frames"]  # on the unconstrained scale
type Density = Callable[[Points], ByCell]

LARGEST_CELL = 256
LEAPS = 4  # of a Langevin move: more than one makes it Hamiltonian, which goes further for each gradient


class Tuning(NamedTuple):
    mean: Points  # running, and so are the others
    variance: Points
    step: ByCell

    def seeing(self, points: Points, acceptance: ByCell, wanted: float, count: Array) -> "Tuning":
        """The weights fall slowly, so that the way in from the start is forgotten."""
        rate, gap = jnp.where(count < 0, 0, 3 / (count + 6)), points - self.mean
        step = self.step * jnp.exp(2 * rate**0.6 * (acceptance - wanted))
        return Tuning(self.mean + rate * gap, (1 - rate) * (self.variance + rate * gap**2) + 1e-8 * rate, step)


@dataclass(frozen=True)
class Metropolis(Block):
    """For one number in each cell: a random step, and a jump to a Student's t that follows where the chain has been."""

    acceptance = 0.4
    first_step = 1.0

    @classmethod
    def serving(cls, program: Program, cells: Cells) -> Self | None:
        return cls(cells) if _is_plain(program, cells) and cells.grid[0] == 1 else None

    @property
    def description(self) -> tuple[str, str]:
        if self.cells.reach > 1:
            return f"{type(self).__name__}, in alternate frames", "continuous, and tied only to nearby frames"
        return f"{type(self).__name__}, cell by cell", "continuous, and independent between cells given the rest"

    def begin(self, program: Program, values: Values, key: PRNGKeyArray, warm_up: int) -> tuple[Values, Any]:
        transform = self._transform(program, values)
        centre = self.cells.to_grid(transform.inv(values[self.cells.site]))
        points = centre + jax.random.uniform(key, centre.shape, minval=-0.2, maxval=0.2)
        tuning = Tuning(points, jnp.ones_like(points), jnp.full(points.shape[1:], self.first_step, points.dtype))
        return {self.cells.site: transform(self.cells.from_grid(points))}, tuning

    def updater(self, program: Program, params: Values) -> Callable[[Turn], Any]:
        cells = self.cells
        terms = program.terms_given(params, [term.site for term in cells.terms])
        colours = jnp.asarray(np.arange(cells.grid[2]) % cells.reach == np.arange(cells.reach)[:, None])

        def update(turn: Turn) -> Any:
            transform = self._transform(program, params | turn.latents)

            def density(points: Points) -> ByCell:
                value = transform(free := cells.from_grid(points))
                volume = jnp.broadcast_to(transform.log_abs_det_jacobian(free, value), cells.shape)
                return cells.density(terms(turn.latents | {cells.site: value})) + cells.to_grid(volume).sum(0)

            def colour(points: Points, each: tuple[Array, PRNGKeyArray]) -> tuple[Points, ByCell]:
                points, acceptance = self.move(each[1], density, points, each[0], turn.tuning)
                return points, acceptance * each[0]

            start = cells.to_grid(transform.inv(turn.latents[cells.site]))
            points, acceptance = jax.lax.scan(colour, start, (colours, jax.random.split(turn.key, len(colours))))
            tuning = turn.tuning.seeing(points, acceptance.sum(0), self.acceptance, turn.adapting)
            return {cells.site: transform(cells.from_grid(points))}, tuning, {}

        return update

    def move(self, key: PRNGKeyArray, density: Density, points: Points, active: Array, tuning: Tuning) -> Any:
        """The new points, and the chance that the random step had."""
        scale = 1.2 * jnp.sqrt(tuning.variance)

        def log_proposal(points: Points) -> ByCell:
            return -1.5 * jnp.log(2 + ((points - tuning.mean) / scale) ** 2)[0]  # two degrees of freedom

        def attempt(current: tuple[Points, ByCell], each: tuple[Array, PRNGKeyArray]) -> Any:
            (points, height), (kind, key) = current, each
            size, draw, chance = jax.random.uniform(key, (3, *height.shape), minval=1e-6, maxval=1 - 1e-6)
            student = (2 * draw - 1) * jax.lax.rsqrt(2 * draw * (1 - draw))
            moves = points, points + tuning.step * (0.3 + size) * student, tuning.mean + scale * student
            proposed = jnp.where(active, jax.lax.select_n(kind, *moves), points)
            new = _finite(density(proposed))
            gain = new - height + jnp.where(kind == 2, log_proposal(points) - log_proposal(proposed), 0)
            accepted = (kind == 0) | (jnp.log(chance) < gain)
            return (jnp.where(accepted, proposed, points), jnp.where(accepted, new, height)), _chance(gain)

        # The first attempt stays put. It finds the density there, so that this is compiled only once.
        attempts = jnp.arange(3, dtype=jnp.int32), jax.random.split(key, 3)
        (points, _), chances = jax.lax.scan(attempt, (points, jnp.zeros_like(points[0])), attempts)
        return points, chances[1]

    def _transform(self, program: Program, values: Values) -> Any:
        return biject_to(elementwise(constraint_of(program.site(self.cells.site, values))))


@dataclass(frozen=True)
class Langevin(Metropolis):
    """For a vector in each cell, such as a frame's code."""

    acceptance = 0.75
    first_step = 0.05

    @classmethod
    def serving(cls, program: Program, cells: Cells) -> Self | None:
        return cls(cells) if _is_plain(program, cells) and cells.grid[0] <= LARGEST_CELL else None

    def move(self, key: PRNGKeyArray, density: Density, points: Points, active: Array, tuning: Tuning) -> Any:
        momentum_key, key = jax.random.split(key)
        size, chance = jax.random.uniform(key, (2, *points.shape[1:]))
        # The spreads set only the shape of a step, so that its size can be tuned on its own.
        shape = jnp.sqrt(tuning.variance / tuning.variance.mean(0) + 0.05)
        step, momentum = active * tuning.step * (0.5 + size) * shape, jax.random.normal(momentum_key, points.shape)

        def leap(state: tuple[Points, Points], kick: Array) -> Any:
            place, momentum = state
            height, back = jax.vjp(density, place)
            momentum += kick * step * back(active * jnp.ones_like(height))[0]
            return (place + step * momentum, momentum), (height, place)

        (_, last), (heights, places) = jax.lax.scan(
            leap, (points, momentum), jnp.array([0.5, *[1.0] * (LEAPS - 1), 0.5])
        )
        gain = _finite(heights[-1]) - heights[0] + jnp.sum(momentum**2 - last**2, axis=0) / 2
        return jnp.where(active & (jnp.log(chance) < gain), places[-1], points), _chance(gain)


def _finite(height: ByCell) -> ByCell:
    """Far out in a tail, a density may overflow upwards."""
    return jnp.where(height < jnp.inf, height, -jnp.inf)


def _chance(gain: ByCell) -> ByCell:
    return jnp.where(jnp.isnan(gain), 0, jnp.exp(jnp.minimum(gain, 0)))


def _is_plain(program: Program, cells: Cells) -> bool:
    """Continuous, real, and constrained only element by element, by bounds that no latent site moves."""
    support = elementwise(constraint_of(program.outline[cells.site]))
    is_real = program.shapes[cells.site].dtype.kind == "f"
    return is_real and support.event_dim == 0 and program.reads(support).isdisjoint(program.latents)
