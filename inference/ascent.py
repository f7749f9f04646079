"""Limited-memory BFGS (Nocedal, 1980), for the parameters that have no better update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

type Vector = Float[Array, " size"]

PAIRS = 10  # of steps and changes of slope that stand for the curvature
SHORTEST_STEP = 1e-7  # of the step first tried


class Curvature(NamedTuple):
    """It outlives an M-step, since the next one's objective is much the same."""

    steps: Float[Array, "pairs size"]  # newest first
    bends: Float[Array, "pairs size"]  # how far the slope fell over each step
    scale: Scalar  # the inverse curvature in every other direction

    @classmethod
    def unknown(cls, point: Vector) -> "Curvature":
        return cls(jnp.zeros((PAIRS, len(point))), jnp.zeros((PAIRS, len(point))), jnp.zeros(()))

    def direction(self, slope: Vector) -> Vector:
        """The two-loop recursion. With nothing known, the steepest value moves by a half."""
        products = jnp.sum(self.steps * self.bends, axis=1)
        pairs = self.steps, self.bends, jnp.where(products > 0, 1 / products, 0)

        def remove(rest: Vector, pair: Any) -> tuple[Vector, Scalar]:
            size = pair[2] * (pair[0] @ rest)
            return rest - size * pair[1], size

        def restore(rest: Vector, pair: Any) -> tuple[Vector, None]:
            return rest + (pair[3] - pair[2] * (pair[1] @ rest)) * pair[0], None

        rest, sizes = jax.lax.scan(remove, slope, pairs)
        scale = jnp.where(self.scale > 0, self.scale, 0.5 / (jnp.abs(slope).max() + 1e-30))
        return jax.lax.scan(restore, scale * rest, (*pairs, sizes), reverse=True)[0]

    def knowing(self, step: Vector, bend: Vector) -> "Curvature":
        """A step that met no downward curvature wipes the memory, whose steps were too cautious or led nowhere."""
        newest = [jnp.concatenate([new[None], old[:-1]]) for new, old in ((step, self.steps), (bend, self.bends))]
        learnt = Curvature(newest[0], newest[1], (step @ bend) / (bend @ bend))
        return jax.tree.map(lambda each: jnp.where((step @ bend > 0) & jnp.isfinite(learnt.scale), each, 0), learnt)


def climb(
    score: Callable[[Vector], Scalar], start: Vector, curvature: Curvature, reach: Vector, trials: int, tolerance: float
) -> tuple[Vector, Curvature]:
    """Go uphill until a step promises less than `tolerance`, or `trials` steps were taken. The score never falls.

    No step moves a value by more than its `reach`.
    """

    def attempt(state: Any) -> Any:
        taken, size, point, best, slope, step, curvature = state
        value, new_slope = jax.value_and_grad(score)(point + size * step)
        better = (value >= best) & jnp.isfinite(new_slope).all()
        learnt = curvature.knowing(size * step, slope - new_slope)
        learnt = jax.tree.map(lambda new, old: jnp.where(taken > 0, new, old), learnt, curvature)
        moved, onward = point + size * step, learnt.direction(new_slope)
        onward /= jnp.maximum(1, jnp.max(jnp.abs(onward) / reach))
        accepted = taken + 1, jnp.ones(()), moved, value, new_slope, onward, learnt
        shortened = taken, size / 4, point, best, slope, step, curvature
        return jax.tree.map(lambda first, second: jnp.where(better, first, second), accepted, shortened)

    def promising(state: Any) -> Array:
        taken, size, _, _, slope, step, _ = state
        return (taken <= trials) & (size > SHORTEST_STEP) & ((taken < 2) | (size * (slope @ step) > tolerance))

    # The first attempt goes nowhere: it finds the score and slope at the start, so that these are compiled only once.
    nowhere = jnp.zeros_like(start)
    first = 0, jnp.ones(()), start, jnp.full((), -jnp.inf, start.dtype), nowhere, nowhere, curvature
    _, size, point, *_, curvature = jax.lax.while_loop(promising, attempt, first)
    return point, jax.tree.map(lambda each: jnp.where(size > SHORTEST_STEP, each, 0), curvature)
