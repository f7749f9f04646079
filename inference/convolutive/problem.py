"""A convolutive model at given parameters, in the form that its engines work on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Complex, Float, Scalar
from numpyro.distributions import Distribution

from audiobayes.audio.convolution import Coefficients, Mixer, Signals
from audiobayes.audio.grids import pool
from audiobayes.inference.convolutive.sites import log_prior


class Recording(NamedTuple):
    """What no iteration changes, over one whole period."""

    signals: Signals  # zero where unobserved
    observed: Bool[Array, "channels period"]
    responses: Complex[Array, "sources channels bins"]
    counts: Float[Array, " channels"]  # of observed samples
    power: Scalar


class Problem(NamedTuple):
    """The model at the current parameters."""

    recording: Recording
    mixer: Mixer
    priors: list[Distribution]
    noise_variance: Float[Array, " channels"]


class SourcePosterior(NamedTuple):
    mean: Coefficients
    power: Coefficients  # E[s^2]
    noise_power: Float[Array, " channels"]  # the noise variance that the residual calls for
    memory: Any  # the engine's own
    colour: Float[Array, "sources bands"] | None = None  # that `mean` goes with: see `Mixer`


class ConvolutiveState(NamedTuple):
    recording: Recording
    posterior: SourcePosterior
    target: tuple[Float[Array, "sources frequencies frames"], ...]  # what the spectral model should fit
    steps: Scalar  # taken so far
    colour: Float[Array, "sources bands"] | None  # for the next step
    change: Scalar  # in the last step, relative, of the source whose mean moved most; infinite while the noise falls


def expected_log_joint(problem: Problem, posterior: SourcePosterior) -> Scalar:
    """`E[log p(x, s)]`: exact for Gaussian sources, and a lower bound for heavy-tailed ones."""
    noise = jnp.log(2 * jnp.pi * problem.noise_variance) + posterior.noise_power / problem.noise_variance
    roots = jax.tree.map(jnp.sqrt, posterior.power)
    return log_prior(problem.priors, roots) - jnp.sum(problem.recording.counts * noise) / 2


def solve_mean(
    problem: Problem,
    variances: Coefficients,
    start: Coefficients,
    precondition: Callable[[Coefficients], Coefficients],
    steps: int,
) -> Coefficients:
    """`(A^T A / noise + 1 / v) s = A^T x / noise`, by conjugate gradients. Every step raises the posterior density."""
    mixer, weight = problem.mixer, problem.recording.observed / problem.noise_variance[:, None]

    def precision(s: Coefficients) -> Coefficients:
        return jax.tree.map(lambda heard, s, v: heard + s / v, mixer.adjoint(weight * mixer.mix(s)), s, variances)

    target = mixer.adjoint(weight * problem.recording.signals)
    return cg(precision, target, start, tol=1e-12, maxiter=steps, M=precondition)[0]


def preconditioner(problem: Problem, variances: Coefficients) -> Callable[[Coefficients], Coefficients]:
    """About the variance of each coefficient given all the others."""
    mixer = problem.mixer
    heard = jnp.sum(jnp.abs(mixer.responses[..., :-1]) ** 2 / problem.noise_variance[:, None], axis=1)[..., None]
    groups = zip(variances, mixer.groups(heard), mixer.transforms, strict=True)
    diagonal = tuple(1 / (1 / v + pool(h, (each.frequencies, 1)) / each.redundancy) for v, h, each in groups)
    return lambda residual: jax.tree.map(jnp.multiply, diagonal, residual)
