"""The posterior mode of a convolutive mixture of Laplace sources, by splitting with a soft threshold."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from audiobayes.audio.convolution import Coefficients
from audiobayes.inference.convolutive.e_step import ConvolutiveEStep
from audiobayes.inference.convolutive.problem import ConvolutiveState, Problem, SourcePosterior
from audiobayes.inference.convolutive.sites import log_prior
from audiobayes.inference.convolutive.splitting import (
    Split,
    common_spectrum,
    ease_noise,
    nearest_level,
    penalties,
    sweep,
)
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.sites import unwrap
from audiobayes.models.distributions.source_priors import RadialLaplace


@dataclass(frozen=True, kw_only=True)
class SparseMode(ConvolutiveEStep):
    """A point estimate; draws come from the Gaussian that touches the prior there.

    The objective is the log joint density, up to a constant.
    """

    tolerance: float = 1e-3
    continuation_steps: int = 60  # over which the noise falls from the mixture's power to the model's

    def prepare(self, program: Program, params: Values) -> Self:
        prepared = super().prepare(program, params)
        for name in prepared.found.coefficients:
            if type(unwrap(program.outline[name])) is not RadialLaplace:
                raise UnsupportedModel(f"site '{name}' must be a RadialLaplace")
        return prepared

    def start(self, problem: Problem, filters: Array) -> tuple[Split, Float[Array, "sources bands"]]:
        """A penalty that makes the threshold about as large as a typical coefficient."""
        bands = 1 if problem.mixer.colour is None else problem.mixer.colour.shape[1]
        scales = jnp.concatenate([law.scale.mean((1, 2)) for law in problem.priors])
        return Split.start(problem), scales[:, None] * jnp.sqrt(common_spectrum(problem, bands))

    def infer(
        self, problem: Problem, variances: Coefficients, posterior: SourcePosterior, count: Scalar
    ) -> tuple[SourcePosterior, Scalar]:
        split, wanted = posterior.memory
        level = nearest_level(problem, wanted)
        thresholds = tuple(p / law.scale for p, law in zip(penalties(problem, level), problem.priors, strict=True))
        eased = ease_noise(problem, count / self.continuation_steps)
        split = sweep(eased, split, jax.tree.map(_shrink, split.noisy, thresholds), level)
        mode = jax.tree.map(_shrink, split.noisy, thresholds)
        noise_power = split.error / problem.recording.counts
        objective = log_prior(problem.priors, mode) - jnp.sum(split.error / problem.noise_variance) / 2
        return SourcePosterior(mode, jax.tree.map(jnp.square, mode), noise_power, (split, wanted)), objective

    def colour(self, posterior: SourcePosterior) -> Array:
        return jnp.sqrt(posterior.memory[1])

    def converged(self, state: ConvolutiveState) -> Bool[Array, ""]:
        return (state.steps > self.continuation_steps) & super().converged(state)


def _shrink(values: Array, threshold: Array) -> Array:
    return values * jnp.maximum(1 - threshold / (jnp.linalg.norm(values, axis=0) + 1e-20), 0)
