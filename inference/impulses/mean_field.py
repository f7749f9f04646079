"""Mean-field variational inference on the impulses: each log impulse gets its own normal distribution."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, Scalar

from audiobayes.inference.impulses.e_step import ImpulseEStep
from audiobayes.inference.impulses.nodes import Nodes
from audiobayes.inference.impulses.proposals import GridProposal
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.sites import is_positive, unwrap

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])  # of the location and of the log scale


class Factors(NamedTuple):
    location: Impulses
    scale: Impulses


@dataclass(frozen=True, kw_only=True)
class ImpulseMeanField(ImpulseEStep):
    """Maximises the evidence lower bound, whose expectations are Gauss-Hermite sums over `nodes` points.

    A stable prior falls too steeply below its peak for gradient steps. So each factor tries moves that shrink over
    `rounds`, and keeps those that raise its bound. A normal covers one mode only, and so understates the spread.
    """

    nodes: int = 12
    rounds: int = 8

    def prepare(self, program: Program, params: Values) -> Self:
        prepared = super().prepare(program, params)
        name = prepared.found.impulse
        if name and not is_positive(unwrap(program.outline[name]).support):
            raise UnsupportedModel(f"site '{name}' rules out values that a log-normal guide would draw")
        return prepared

    def start(self, target: ImpulseTarget, key: PRNGKeyArray) -> Factors:
        return Factors(jnp.zeros(target.shape), jnp.full(target.shape, 0.01))

    def infer(self, target: ImpulseTarget, memory: Factors) -> tuple[Nodes, Factors, dict[str, Scalar]]:
        points, masses = (each[:, None, None] for each in np.polynomial.hermite_e.hermegauss(self.nodes))
        weights = jnp.asarray(masses / masses.sum())
        histogram = GridProposal.of(target)

        def bound(q: Factors) -> Impulses:
            logs = Nodes(q.location + q.scale * points, weights)
            expected = logs.expect(lambda u: histogram.log_prior(u) + target.log_likelihood(jnp.exp(u)))
            return expected + jnp.log(q.scale) + (1 + np.log(2 * np.pi)) / 2

        def keep_better(best: tuple[Factors, Impulses], q: Factors) -> tuple[Factors, Impulses]:
            score = bound(q)
            return jax.tree.map(lambda new, old: jnp.where(score > best[1], new, old), (q, score), best)

        def attempt(best: tuple[Factors, Impulses], move: Array) -> tuple[Any, None]:
            location, scale = best[0]
            return keep_better(best, Factors(location + move[0] * scale, scale * jnp.exp(move[1]))), None

        # The bound may have a peak with an impulse and one without, so start from the best of several places.
        low, middle, high = histogram.quantiles(np.array([0.16, 0.5, 0.84]))
        spread = jnp.maximum(jnp.minimum(middle - low, high - middle), 1e-4)
        starts = jax.tree.map(lambda *each: jnp.stack(each), memory, Factors(middle, spread), Factors(low, spread / 4))
        best = memory, jnp.full(target.shape, -jnp.inf, spread.dtype)
        best = jax.lax.scan(lambda best, q: (keep_better(best, q), None), best, starts)[0]
        moves = np.concatenate([MOVES * 0.7 ** (1 + number) for number in range(self.rounds)])
        (q, score), _ = jax.lax.scan(attempt, best, jnp.asarray(moves))
        return Nodes(jnp.exp(q.location + q.scale * points), weights), q, {"objective": score.sum()}
