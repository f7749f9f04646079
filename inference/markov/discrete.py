"""Forward filtering, backward sampling (Carter and Kohn, 1994): an exact draw of a whole chain of states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints

from audiobayes.inference.markov.block import Block, Turn
from audiobayes.inference.markov.cells import Cells
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import constraint_of, elementwise

MOST_STATES = 32


@dataclass(frozen=True)
class ForwardBackward(Block):
    """For a discrete site whose terms involve a frame and at most the one before."""

    states: tuple[int, ...]

    @classmethod
    def serving(cls, program: Program, cells: Cells) -> Self | None:
        support = elementwise(constraint_of(program.outline[cells.site]))
        ends = (
            (0, 1)
            if support is constraints.boolean
            else [getattr(support, f"{end}_bound", None) for end in ("lower", "upper")]
        )
        if not (support.is_discrete and all(isinstance(end, int) for end in ends)):
            return None
        states = tuple(range(ends[0], ends[1] + 1))  # type: ignore[arg-type, operator]
        return cls(cells, states) if cells.reach <= 2 and len(states) <= MOST_STATES else None

    @property
    def description(self) -> tuple[str, str]:
        return "forward filtering, backward sampling", "discrete, and tied to no frame but the one before"

    def updater(self, program: Program, params: Values) -> Callable[[Turn], Any]:
        cells, states = self.cells, jnp.array(self.states)
        kinds = [[term for term in cells.terms if term.reach == reach] for reach in (1, 2)]
        evaluators = [program.terms_given(params, [term.site for term in terms]) for terms in kinds]
        is_even = np.arange(cells.grid[2]) % 2 == 0

        def update(turn: Turn) -> Any:
            def draw(grid: Array, each: tuple[Array, PRNGKeyArray]) -> tuple[Array, None]:
                def pooled(kind: int, row: Array) -> Array:
                    values = cells.from_grid(grid.at[each[0]].set(row))
                    terms = evaluators[kind](turn.latents | {cells.site: values})
                    return sum((cells.pool(term, terms[term.site]) for term in kinds[kind]), jnp.zeros(cells.grid[1:]))

                # With one state in the even frames and another in the odd, every frame shows one pair of states.
                alone = jax.lax.map(lambda state: pooled(0, state), states)
                pairs = jax.vmap(lambda a: jax.vmap(lambda b: pooled(1, jnp.where(is_even, a, b)))(states))(states)
                path = sample_path(each[1], alone + jnp.where(is_even, pairs.swapaxes(0, 1), pairs))
                return grid.at[each[0]].set(states[path]), None

            inside = jnp.arange(cells.grid[0]), jax.random.split(turn.key, cells.grid[0])
            grid = jax.lax.scan(draw, cells.to_grid(turn.latents[cells.site]), inside)[0]
            return {cells.site: cells.from_grid(grid)}, None, {}

        return update


def sample_path(key: PRNGKeyArray, scores: Float[Array, "before after bands frames"]) -> Int[Array, "bands frames"]:
    """A draw of `z` with probability in proportion to `exp(sum_t scores[z[t - 1], z[t], t])`, for each band."""

    def forward(filtered: Array, score: Array) -> tuple[Array, Array]:
        joint = filtered[:, None] + score
        after = jax.nn.logsumexp(joint, axis=0)
        return after - after.max(0), joint

    def backward(after: Array, each: tuple[Array, Array]) -> tuple[Array, Array]:
        joint, noise = each
        return jnp.argmax(jnp.take_along_axis(joint, after[None, None], axis=1)[:, 0] + noise, axis=0), after

    last, joints = jax.lax.scan(forward, jnp.zeros(scores.shape[1:3]), jnp.moveaxis(scores, -1, 0))
    noise = jax.random.gumbel(key, (len(joints) + 1, *last.shape))
    return jax.lax.scan(backward, jnp.argmax(last + noise[-1], axis=0), (joints, noise[:-1]), reverse=True)[1].T
