"""What the engines for convolutive mixtures share: how they read the model, and what they hand to the M-step."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, Scalar
from numpyro.distributions import Normal

from audiobayes.audio.arrays import add_up
from audiobayes.audio.convolution import Coefficients
from audiobayes.inference.convolutive.posterior import ConvolutivePosterior
from audiobayes.inference.convolutive.problem import (
    ConvolutiveState,
    Problem,
    Recording,
    SourcePosterior,
    expected_log_joint,
)
from audiobayes.inference.convolutive.sites import ConvolutiveSites, matched_variances
from audiobayes.inference.e_step import EStep
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import site_weight

QUIETEST_NOISE = 1e-7  # of the mixture's power: single precision resolves nothing lower
SETTLED_NOISE = 0.8  # the least ratio between one step's noise variance and the last


@dataclass(frozen=True, kw_only=True)
class ConvolutiveEStep(EStep):
    """Stops once the noise has settled and a step moves no source's mean by over `tolerance` times its norm.

    With `coloured`, a splitting engine whitens each source before the lapped transform (see `Mixer`). It then needs
    far fewer sweeps on real audio, and the atoms leak into their neighbours a little differently from the model's.
    """

    posterior = ConvolutivePosterior

    tolerance: float = 0.0
    coloured: bool = False
    found: ConvolutiveSites = ConvolutiveSites("", (), None)  # noqa: RUF009  # set by `prepare`

    @abstractmethod
    def start(self, problem: Problem, filters: Array) -> Any:
        """The engine's memory before the first step."""

    @abstractmethod
    def infer(
        self, problem: Problem, variances: Coefficients, posterior: SourcePosterior, count: Scalar
    ) -> tuple[SourcePosterior, Scalar]:
        """A better posterior, given Gaussian priors of those `variances`, and the objective to record."""

    def colour(self, posterior: SourcePosterior) -> Array | float:
        """The colour that suits the engine, for the next step."""
        return 1.0

    def prepare(self, program: Program, params: Values) -> Self:
        found = ConvolutiveSites.find(program)
        owned = (found.noise_variance,) if found.noise_variance else ()
        return replace(self, found=found, sites=(found.observed, *found.coefficients), owned=owned)

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        """The recording and its filters are fixed at the start, and the priors see only the coefficients' sizes."""
        params = {name: values[name] for name in start}
        problem = self.problem(program, params, self._recording(program, start))
        coefficients, recording = tuple(values[name] for name in self.found.coefficients), problem.recording
        noise = Normal(problem.mixer.mix(coefficients), jnp.sqrt(problem.noise_variance)[:, None])
        heard = jnp.where(recording.observed, noise.log_prob(recording.signals), 0).T
        priors = zip(self.found.coefficients, problem.priors, coefficients, strict=True)
        terms = {name: law.log_prob(jnp.abs(group)) for name, law, group in priors}
        return terms | {self.found.observed: heard[: program.outline[self.found.observed]["value"].shape[0]]}

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        why = "centred scale mixtures of Gaussians, in which the mixture is linear"
        return dict.fromkeys(self.found.coefficients, (type(self).__name__, why))

    def problem(self, program: Program, params: Values, recording: Recording, colour: Any = None) -> Problem:
        mixture = self.found.mixture(program, params)
        mixer = replace(mixture.mixer, responses=recording.responses, colour=colour)
        noise_variance = jnp.broadcast_to(mixture.noise_variance, (1, len(recording.counts)))[0]
        return Problem(recording, mixer, self.found.priors(program, params), noise_variance)

    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> ConvolutiveState:
        recording, mixture = self._recording(program, params), self.found.mixture(program, params)
        bands = math.gcd(*(transform.frequencies for transform in mixture.transforms))
        colour = jnp.ones((len(mixture.filters), bands)) if self.coloured else None
        problem = self.problem(program, params, recording, colour)
        zeros = tuple(jnp.zeros(shape) for shape in problem.mixer.shapes)
        spread = tuple(zero + law.scale**2 for zero, law in zip(zeros, problem.priors, strict=True))
        posterior = SourcePosterior(zeros, spread, 0 * recording.counts, self.start(problem, mixture.filters), colour)
        target, change = tuple(zero[0] for zero in zeros), jnp.full((), jnp.inf, recording.power.dtype)
        return ConvolutiveState(recording, posterior, target, jnp.zeros((), int), colour, change)

    def _recording(self, program: Program, params: Values) -> Recording:
        site, mixer = program.site(self.found.observed, params), self.found.mixture(program, params).mixer
        padding = (0, 0), (0, mixer.period - len(site["value"]))
        observed = jnp.pad(site_weight(site).T > 0, padding)
        signals = jnp.where(observed, jnp.pad(site["value"].T.astype(float), padding), 0)
        counts = jnp.maximum(observed.sum(-1), 1).astype(float)
        power = jnp.sum(signals**2) / counts.sum()
        return Recording(signals, observed, mixer.responses.astype(complex), counts, jnp.where(power > 0, power, 1))

    def step(self, program: Program, params: Values, state: ConvolutiveState) -> tuple[Any, dict[str, Scalar]]:
        problem = self.problem(program, params, state.recording, state.colour)
        matched = matched_variances(problem.priors, state.posterior.power)
        posterior, objective = self.infer(problem, matched, state.posterior, state.steps)
        posterior = posterior._replace(colour=state.colour)
        # Heavy tails weigh the power down where it is surprisingly large.
        groups = zip(posterior.power, problem.priors, matched, strict=True)
        target = tuple(add_up(power * law.scale**2 / variance) / len(power) for power, law, variance in groups)
        change = jnp.max(jnp.concatenate(jax.tree.map(_relative_change, state.posterior.mean, posterior.mean)))
        figures = {"objective": objective, "change": change, "noise_variance": problem.noise_variance.mean()}
        colour = None if state.colour is None else jnp.full_like(state.colour, self.colour(posterior))
        new = ConvolutiveState(state.recording, posterior, target, state.steps + 1, colour, change)
        # In a quiet recording the means settle while the noise level is still on its way down.
        falling = jnp.any(self.noise_variance(new) < SETTLED_NOISE * self.noise_variance(state))
        return new._replace(change=jnp.where(falling, jnp.inf, change)), figures

    def converged(self, state: ConvolutiveState) -> Bool[Array, ""]:
        return state.change < self.tolerance

    def objective(self, program: Program, params: Values, state: ConvolutiveState) -> Scalar:
        return expected_log_joint(self.problem(program, params, state.recording), state.posterior)

    def variances(self, program: Program, params: Values) -> tuple[PyTree, PyTree]:
        priors, mixture = self.found.priors(program, params), self.found.mixture(program, params)
        pairs = zip(priors, mixture.coefficients, strict=True)
        variances = tuple(jnp.broadcast_to(law.scale**2, (1, *group.shape[1:]))[0] for law, group in pairs)
        return variances, (mixture.noise_variance, [getattr(law, "df", None) for law in priors])

    def gradient_parts(self, program: Program, params: Values, state: ConvolutiveState) -> tuple[PyTree, PyTree]:
        """Those of the Itakura-Saito divergence from the target."""
        variances = self.variances(program, params)[0]
        positive = jax.tree.map(lambda mean, v: len(mean) / (2 * v), state.posterior.mean, variances)
        return jax.tree.map(lambda target, v, part: target / v * part, state.target, variances, positive), positive

    def closed_form(self, program: Program, params: Values, state: ConvolutiveState) -> Values:
        each = self.noise_variance(state)
        return {n: jnp.full_like(params[n], each if params[n].size == each.size else each.mean()) for n in self.owned}

    def noise_variance(self, state: ConvolutiveState) -> Float[Array, " channels"]:
        return jnp.maximum(state.posterior.noise_power, QUIETEST_NOISE * state.recording.power)


def _relative_change(old: Array, new: Array) -> Float[Array, " sources"]:
    moved, size = (jnp.sum(values**2, axis=(0, 2, 3)) for values in (new - old, new))
    return jnp.sqrt(moved / (size + 1e-30))
