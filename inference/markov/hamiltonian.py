"""NUTS as a block, for whichever continuous sites no other block serves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import PRNGKeyArray, Scalar
from numpyro.distributions import biject_to
from numpyro.infer import NUTS

from audiobayes.audio.arrays import add_up
from audiobayes.inference.general.engines import STATISTICS, Chain
from audiobayes.inference.m_step import unconstrain
from audiobayes.inference.markov.block import Turn
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import constraint_of

type LogDensity = Callable[[Values], Scalar]


@dataclass(frozen=True)
class Hamiltonian:
    sites: tuple[str, ...]
    options: tuple[tuple[str, Any], ...] = (("max_tree_depth", 7),)
    description = "NUTS", "continuous, and tied to more than a few frames"

    def begin(self, program: Program, values: Values, key: PRNGKeyArray, warm_up: int) -> tuple[Values, Chain]:
        """Within a half of `values`, on the unconstrained scale."""
        centre, constrain = unconstrain(program, values, self.sites)
        flat, unravel = ravel_pytree(centre)
        start = unravel(flat + jax.random.uniform(key, flat.shape, minval=-0.5, maxval=0.5))
        kernel = NUTS(potential_fn=lambda point: 0 * ravel_pytree(point)[0].sum(), step_size=0.1, **dict(self.options))
        return constrain(start), Chain(
            kernel.init(jax.random.key(jax.random.bits(key)), warm_up, start, (), {}), warm_up
        )

    def updater(self, program: Program, params: Values) -> Callable[[Turn], Any]:
        terms = program.terms_given(params, program.readers(self.sites))
        return self.following(program, params, lambda latents: add_up(each.sum() for each in terms(latents).values()))

    def following(self, program: Program, params: Values, log_density: LogDensity) -> Callable[[Turn], Any]:
        def update(turn: Turn) -> Any:
            constrain = unconstrain(program, params | turn.latents, self.sites)[1]

            def potential(point: Values) -> Scalar:
                values = turn.latents | constrain(point)
                maps = {name: biject_to(constraint_of(program.site(name, params | values))) for name in self.sites}
                return -log_density(values) - sum(maps[n].log_abs_det_jacobian(point[n], values[n]).sum() for n in maps)

            kernel, state = NUTS(potential_fn=potential, **dict(self.options)), turn.tuning.state
            kernel.init(state.rng_key, turn.tuning.warm_up, state.z, (), {})  # only to set its attributes
            energy, slope = jax.value_and_grad(potential)(state.z)  # the other sites have moved
            state = kernel.sample(state._replace(potential_energy=energy, z_grad=slope), (), {})
            figures = {ours: getattr(state, theirs) for theirs, ours in STATISTICS.items()}
            return constrain(state.z), Chain(state, turn.tuning.warm_up), figures

        return update
