"""One sweep of operator splitting (ADMM, in Douglas and Rachford's form) for a convolutive mixture.

The prior is diagonal in the lapped transform and the likelihood is diagonal in one long FFT. Each is easy alone, so
the sweep alternates between them. Its fixed point is the exact posterior mode, whatever the penalty.

With `z` the prior's denoising of `y`, and `p` the penalty, one sweep is

    d = argmin |x - A (2 z - y + d)|^2 / noise + |d|^2 / p,    y <- y + RELAXATION (z - y + d)
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Scalar

from audiobayes.audio.convolution import Coefficients
from audiobayes.audio.grids import smooth
from audiobayes.audio.ridge import multiply, ridge
from audiobayes.inference.convolutive.problem import Problem

RELAXATION = 1.6  # under 2 it converges; over 1 it does so faster

type Spectra = Complex[Array, "channels bins"]


class Split(NamedTuple):
    noisy: Coefficients  # denoising this under the prior, as if its noise variance were the penalty, gives the mode
    mixed: Spectra  # the mixture that `noisy` makes, kept up to date to save transforms
    error: Float[Array, " channels"]  # the squared residual

    @classmethod
    def start(cls, problem: Problem) -> "Split":
        zeros = tuple(jnp.zeros(shape) for shape in problem.mixer.shapes)
        return cls(zeros, jnp.zeros_like(problem.mixer.responses[0]), 0 * problem.recording.counts)


def common_spectrum(problem: Problem, bands: int) -> Float[Array, "sources bands"]:
    """The spectrum that, if every source had it, would add up to the mixture's."""
    recording = problem.recording
    heard = jnp.sum(jnp.abs(jnp.fft.rfft(recording.signals)) ** 2 / recording.counts[:, None], axis=0)
    gain = jnp.sum(jnp.abs(recording.responses) ** 2, axis=(0, 1))
    heard, gain = (values[:-1].reshape(bands, -1).mean(-1) for values in (heard, gain))
    spectrum = (heard + 1e-8 * recording.power) / (gain + 1e-4 * gain.mean())
    return jnp.tile(jnp.exp(smooth(jnp.log(spectrum), 0)), (len(recording.responses), 1))


def ease_noise(problem: Problem, progress: Scalar) -> Problem:
    """Noise that falls from the mixture's power to the model's as `progress` goes from 0 to 1.

    Without it the first sweeps bend the sources to fit a tail that has not been filled in yet.
    """
    early = jnp.maximum(1 - progress, 0)
    return problem._replace(noise_variance=problem.recording.power**early * problem.noise_variance ** (1 - early))


def nearest_level(problem: Problem, wanted: Float[Array, "sources bands"]) -> Float[Array, " sources"]:
    """The level of each source whose `penalties` come closest to those wanted."""
    colour = 1.0 if problem.mixer.colour is None else problem.mixer.colour
    return jnp.exp(jnp.log(wanted / colour**2).mean(-1))


def penalties(problem: Problem, level: Float[Array, " sources"]) -> Coefficients:
    """Each coefficient's penalty. The two domains agree on it exactly only if it follows the colour."""
    groups = zip(problem.mixer.groups(level), problem.mixer.coefficient_gains(), strict=True)
    return tuple(group[:, None, None] * gain**2 for group, gain in groups)


def sweep(problem: Problem, split: Split, denoised: Coefficients, level: Float[Array, " sources"]) -> Split:
    """Reflect through the denoised coefficients, pull the result towards the data, and move that way."""
    mixer, recording = problem.mixer, problem.recording
    reflected = mixer.mix_spectra(mixer.synthesise(jax.tree.map(lambda z, m: 2 * z - m, denoised, split.noisy)))
    predicted = (reflected + split.mixed) / 2
    # A mask would spoil the FFT's diagonal form. Filling the gaps with the prediction has the same fixed point.
    # That feedback can grow slowly over many hundreds of sweeps, so it is bounded.
    limit = 2 * jnp.abs(recording.signals).max()
    guess = jnp.clip(jnp.fft.irfft(predicted), -limit, limit)
    data = jnp.fft.rfft(jnp.where(recording.observed, recording.signals, guess))
    pull, residual = _pull(problem, data - reflected, level)
    noisy = jax.tree.map(lambda m, z, d: m + RELAXATION * (z - m + d), split.noisy, denoised, pull)
    error = jnp.sum(residual.real**2 + residual.imag**2, axis=-1) * 2 / mixer.period
    return Split(noisy, split.mixed + RELAXATION * (data - residual - predicted), error)


def _pull(problem: Problem, misfit: Spectra, level: Float[Array, " sources"]) -> tuple[Coefficients, Spectra]:
    """The change in the coefficients that best trades the misfit against the penalty, and the misfit that is left."""
    mixer, noise = problem.mixer, jnp.sqrt(problem.noise_variance)[:, None]
    deviation = jnp.sqrt(level)[:, None] * mixer.bin_gains()
    design = mixer.responses.swapaxes(0, 1) * (deviation / noise[:, None])
    white = ridge(design, (misfit * (1 / noise))[:, None])
    slope = mixer.analyse(white[:, 0] * (1 / deviation))
    return jax.tree.map(jnp.multiply, penalties(problem, level), slope), misfit - noise * multiply(design, white)[:, 0]
