"""The engine for narrowband mixtures, whose sources integrate out exactly, bin by bin."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from audiobayes.inference.e_step import EStep
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import site_weight, unwrap
from audiobayes.models.distributions.narrowband_mixture import NarrowbandMixture


@dataclass(frozen=True, kw_only=True)
class Narrowband(EStep):
    """The objective is the exact log-likelihood. There is no state: the posterior is the Wiener filter."""

    def prepare(self, program: Program, params: Values) -> Self:
        return replace(self, sites=(program.observing(NarrowbandMixture),))

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        mixture, value, weight = self.read(program, values)
        return {self.sites[0]: weight * mixture.log_prob(value)}

    def read(self, program: Program, params: Values) -> tuple[NarrowbandMixture, Array, Array]:
        """The distribution, the observation and each bin's weight."""
        site = program.site(self.sites[0], params)
        law = unwrap(site)
        return NarrowbandMixture(law.variances, law.responses, law.noise_variance), site["value"], site_weight(site)

    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> None:
        return None

    def step(self, program: Program, params: Values, state: None) -> tuple[None, dict[str, Scalar]]:
        return None, {"objective": self.objective(program, params, state)}

    def objective(self, program: Program, params: Values, state: None) -> Scalar:
        mixture, value, weight = self.read(program, params)
        return jnp.sum(weight * mixture.log_prob(value))

    def variances(self, program: Program, params: Values) -> tuple[PyTree, PyTree]:
        mixture, value, weight = self.read(program, params)
        return (mixture.variances, mixture.noise_variance), (mixture.responses, value, weight)

    def gradient_parts(self, program: Program, params: Values, state: None) -> tuple[PyTree, PyTree]:
        mixture, value, weight = self.read(program, params)

        def terms(variances: tuple[Array, Array]) -> Array:
            moved = NarrowbandMixture(variances[0], mixture.responses, variances[1])
            return jnp.stack([-jnp.sum(weight * moved.misfit(value)), jnp.sum(weight * moved.log_normaliser)])

        at = mixture.variances, mixture.noise_variance
        negative, positive = jax.grad(lambda v: terms(v)[0])(at), jax.grad(lambda v: terms(v)[1])(at)
        return negative, jax.tree.map(jnp.abs, positive)  # rounding can leave a tiny slope below zero
