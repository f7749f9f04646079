"""The mean-field engine of Leglaive, Badeau and Richard (2017): a Gaussian factor for each source and bin."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, Scalar
from numpyro import handlers
from numpyro.distributions import MultivariateNormal, Normal, TransformedDistribution, constraints, transforms
from scipy.fft import next_fast_len

from audiobayes.audio.arrays import add_up
from audiobayes.audio.convolution import Coefficients
from audiobayes.audio.lapped import LappedTransform
from audiobayes.inference.convolutive.e_step import ConvolutiveEStep
from audiobayes.inference.convolutive.posterior import ConvolutivePosterior
from audiobayes.inference.convolutive.problem import (
    ConvolutiveState,
    Problem,
    SourcePosterior,
    expected_log_joint,
    solve_mean,
)
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.recording import HANDLERS

type Blocks = Float[Array, "parts parts sources frequencies frames"]  # a small matrix for each bin


class Factors(NamedTuple):
    energies: tuple[Float[Array, "channels parts parts sources frequencies frames"], ...]
    covariances: tuple[Blocks, ...]
    misfit: Float[Array, " channels"]  # the mean square of what the means leave unexplained


class GuidePosterior(ConvolutivePosterior):
    """Draws come from the fitted factors."""

    @property
    def accuracy(self) -> str:
        return "mean-field, which understates the spread"

    def sampler(self) -> None:
        return None

    def latents(self, key: PRNGKeyArray, index: Array, sampler: None) -> Values:
        with HANDLERS:
            trace = handlers.trace(handlers.seed(self.e_step.guide, key)).get_trace(self.state)
        # Nothing bounds the variance of frames that were never heard, and their rounding would swamp the rest.
        groups = zip(self.e_step.found.coefficients, self.state.posterior.mean, strict=True)
        return {
            name: jnp.clip(trace[name]["value"], -(most := 100 * jnp.abs(mean).max()), most) for name, mean in groups
        }

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"covariances": self.state.posterior.memory.covariances}

    def restored(self, arrays: dict[str, Any]) -> Any:
        memory = self.state.posterior.memory._replace(covariances=arrays.pop("covariances"))
        return super().restored(arrays | {"memory": memory})


@dataclass(frozen=True, kw_only=True)
class ConvolutiveMeanField(ConvolutiveEStep):
    """The objective is the variational free energy. The means are exact; the variances are too small.

    For `annealing_steps`, a fitted noise variance falls from the first value of `annealing` to the second, as fractions
    of the mixture's power, but never below what the means leave unexplained. After that, or with `annealing=None`,
    it takes its variational EM update.
    """

    posterior = GuidePosterior

    conjugate_gradient_steps: int = 10
    annealing: tuple[float, float] | None = (1e-1, 1e-4)
    annealing_steps: int = 90

    def start(self, problem: Problem, filters: Array) -> Factors:
        groups = zip(problem.mixer.transforms, problem.mixer.groups(filters), strict=True)
        energies = tuple(atom_energies(transform, group, problem.recording.observed) for transform, group in groups)
        return Factors(energies, tuple(energy[0] for energy in energies), 0 * problem.recording.counts)

    def infer(
        self, problem: Problem, variances: Coefficients, posterior: SourcePosterior, count: Scalar
    ) -> tuple[SourcePosterior, Scalar]:
        recording, energies = problem.recording, posterior.memory.energies
        pairs = [_covariance(*group, problem.noise_variance) for group in zip(variances, energies, strict=True)]
        covariances, log_determinants = zip(*pairs, strict=True)
        mean = self._solve(problem, variances, energies, posterior.mean)

        residual = jnp.where(recording.observed, recording.signals - problem.mixer.mix(mean), 0)
        spread = sum(jnp.sum(g * c, axis=(1, 2, 3, 4, 5)) for g, c in zip(energies, covariances, strict=True))
        power = jax.tree.map(lambda z, c: z**2 + jnp.stack([c[k, k] for k in range(len(c))]), mean, covariances)
        misfit = jnp.sum(residual**2, axis=-1) / recording.counts
        posterior = SourcePosterior(
            mean, power, misfit + spread / recording.counts, Factors(energies, covariances, misfit)
        )
        entropy = (sum(log_determinants) + sum(z.size for z in mean) * (1 + np.log(2 * np.pi))) / 2
        return posterior, expected_log_joint(problem, posterior) + entropy

    def _solve(
        self, problem: Problem, variances: Coefficients, energies: tuple[Array, ...], start: Coefficients
    ) -> Coefficients:
        # Atoms that the recording's end cuts short are nearly parallel, and their own covariances would stall the
        # solver. So precondition with those of a whole atom.
        seen = problem.recording.counts.mean() / problem.mixer.period
        covariances = tuple(
            _covariance(variance, energy.mean(-1, keepdims=True) / seen, problem.noise_variance)[0]
            for variance, energy in zip(variances, energies, strict=True)
        )

        def precondition(residual: Coefficients) -> Coefficients:
            return jax.tree.map(lambda c, r: add_up(c[:, k] * r[k] for k in range(len(r))), covariances, residual)

        return solve_mean(problem, variances, start, precondition, self.conjugate_gradient_steps)

    def gradient_parts(self, program: Program, params: Values, state: ConvolutiveState) -> tuple[PyTree, PyTree]:
        """For Gaussian sources the covariances can follow the variances, so bins below the noise brake no update."""
        problem = self.problem(program, params, state.recording)
        if not all(isinstance(law, Normal) for law in problem.priors):
            return super().gradient_parts(program, params, state)

        def positive(variance: Array, energies: Array) -> Array:
            each_part = jnp.broadcast_to(variance, energies.shape[2:])
            covariance = _covariance(each_part, energies, problem.noise_variance)[0]
            return jnp.sum(covariance * _data_precision(energies, problem.noise_variance), axis=(0, 1)) / (2 * variance)

        variances = self.variances(program, params)[0]
        negative = jax.tree.map(lambda v, mean: add_up((mean / v) ** 2) / 2, variances, state.posterior.mean)
        return negative, jax.tree.map(positive, variances, state.posterior.memory.energies)

    def noise_variance(self, state: ConvolutiveState) -> Float[Array, " channels"]:
        if self.annealing is None:
            return super().noise_variance(state)
        first, last = self.annealing
        scheduled = first * (last / first) ** (state.steps / self.annealing_steps) * state.recording.power
        scheduled = jnp.maximum(scheduled, state.posterior.memory.misfit)
        return jnp.where(state.steps <= self.annealing_steps, scheduled, super().noise_variance(state))

    def guide(self, state: ConvolutiveState) -> None:
        """The fitted factors as a NumPyro guide. Its parameters start at the driver's values, so SVI can go on."""
        groups = zip(self.found.coefficients, state.posterior.mean, state.posterior.memory.covariances, strict=True)
        for name, mean, covariance in groups:
            centre = numpyro.param(f"{name}/mean", jnp.moveaxis(mean, 0, -1))
            root = jnp.linalg.cholesky(jnp.moveaxis(covariance, (0, 1), (-2, -1)))
            root = numpyro.param(f"{name}/scale_tril", root, constraint=constraints.lower_cholesky)
            factors = MultivariateNormal(centre, scale_tril=root).to_event()
            order = np.moveaxis(np.arange(centre.size).reshape(centre.shape), -1, 0).ravel()
            parts_first = [
                transforms.ReshapeTransform((mean.size,), centre.shape),
                transforms.PermuteTransform(order),
                transforms.ReshapeTransform(mean.shape, (mean.size,)),
            ]
            numpyro.sample(name, TransformedDistribution(factors, parts_first))


def atom_energies(
    transform: LappedTransform, filters: Float[Array, "sources taps channels"], observed: Bool[Array, "channels period"]
) -> Float[Array, "channels parts parts sources frequencies frames"]:
    """Inner products between the parts of each filtered atom, over the observed samples only."""
    parts, hop, period = transform.parts, transform.hop, observed.shape[-1]
    span = min(hop * next_fast_len(-(-(filters.shape[1] + transform.window_length) // hop), real=True), period)
    responses = jnp.fft.rfft(filters.transpose(2, 0, 1), span)
    places = (hop * jnp.arange(period // hop) + jnp.arange(span)[:, None]) % period
    seen = observed[:, places].astype(float)  # (channels, span, frames)

    def at(frequency: Scalar) -> Array:
        unit = jnp.zeros((parts, parts, *transform.shape(transform.window_length * 3)))
        atoms = transform.synthesise(unit.at[:, :, frequency, 0].set(jnp.eye(parts)))[:, : transform.window_length]
        heard = jnp.fft.irfft(responses[:, None] * jnp.fft.rfft(atoms, span)[:, None], span)
        return jnp.einsum("ipqjt,itn->ipqjn", heard[:, :, None] * heard[:, None], seen)

    return jnp.moveaxis(jax.lax.map(at, jnp.arange(transform.frequencies), batch_size=16), 0, -2)


def _data_precision(energies: Array, noise_variance: Array) -> Array:
    return add_up(e / noise for e, noise in zip(energies, noise_variance, strict=True))


def _covariance(variance: Array, energies: Array, noise_variance: Array) -> tuple[Blocks, Scalar]:
    """The inverse of each bin's 1 x 1 or 2 x 2 precision, and the sum of the log determinants."""
    heard = _data_precision(energies, noise_variance)
    first = heard[0, 0] + 1 / variance[0]
    if len(variance) == 1:
        return 1 / first[None, None], -jnp.log(first).sum()
    slope = heard[0, 1] / first
    rest = jnp.maximum(heard[1, 1] - slope * heard[0, 1], 0) + 1 / variance[1]
    covariance = jnp.array([[1 / first + slope**2 / rest, -slope / rest], [-slope / rest, 1 / rest]])
    return covariance, -jnp.sum(jnp.log(first) + jnp.log(rest))
