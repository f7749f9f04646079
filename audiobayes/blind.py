"""Blind separation: from a recording and a number of sources to a fitted model of each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from audiobayes.audio.framing import Framing
from audiobayes.audio.stft import STFT
from audiobayes.audio_draws import AudioSampler
from audiobayes.blind_guess import blind_guess, strongest_directions
from audiobayes.inference.driver import fit
from audiobayes.inference.impulses.e_step import ImpulseEStep, ImpulseState
from audiobayes.inference.program import Program, Values
from audiobayes.inputs import as_audio, check_sources
from audiobayes.models.blind import BlindClip, multichannel_nmf
from audiobayes.models.impulses import stable
from audiobayes.models.spectra import nmf
from audiobayes.separation import Separated

MOST_DIRECTIONS = 6  # kept from a larger array, unless there are more sources; the cost grows with their square


def separate_blind(
    audio: ArrayLike,
    rate: int,
    sources: int,
    model: Callable[[BlindClip], None] | None = None,
    seed: int = 0,
    *,
    alpha: float | None = None,
    e_step: ImpulseEStep | None = None,
    iterations: int | None = None,
    window: float | None = None,
) -> Separated:
    """Split `audio` into `sources` images, in no particular order, by one fit. `separate` cuts long audio first.

    Args:
        model: Your own function of a `BlindClip`. Any sources it has beyond the first `sources` go to the residual.
        alpha: Gives every bin an impulse, which makes the mixture stable with this tail index in (0, 2].
        e_step: The engine for the impulses: `Quadrature()` by default.
        iterations: Of EM; by default 15, or 60 for one microphone.
        window: The STFT's, in seconds; by default it follows the length.
    """
    samples = as_audio(audio, rate)
    check_sources(sources)
    if model is not None and alpha is not None:
        raise ValueError("a model of your own takes no alpha: set its impulse prior in the model")
    options = {} if alpha is None else {"impulses": stable(alpha)}
    framing = Framing.of(samples, STFT(rate, _default_window(len(samples) / rate) if window is None else window))
    directions = min(_distinct_channels(samples, framing), max(MOST_DIRECTIONS, sources))
    if model is None and directions == 1:  # with a richer spectrum, each source could explain the whole mixture
        options["spectrum"] = functools.partial(nmf, rank=1)

    spectrum, axes = strongest_directions(framing.analyse(samples), directions)
    clip = blind_guess(spectrum, framing.stft.frequencies, sources, seed)
    iterations = (60 if directions == 1 else 15) if iterations is None else iterations
    model = model or functools.partial(multichannel_nmf, **options)
    fitted = fit(model, clip, e_step=e_step, iterations=iterations, mask=spectrum.any((0, 2)), seed=seed)

    means = np.asarray(_source_means(fitted.e_step, sources, fitted.program, fitted.params, fitted.state))
    images = np.stack([framing.synthesise(mean if axes is None else mean @ axes.mT) for mean in means])
    images = images.reshape(sources, *np.shape(audio)).astype(samples.dtype)
    sampler = AudioSampler(fitted, framing, images.shape, axes)
    return Separated(images, samples.reshape(np.shape(audio)) - images.sum(0), None, fitted, rate, sampler=sampler)


def _default_window(seconds: float) -> float:
    """As much of the room's response as leaves enough frames to cluster."""
    return 0.064 if seconds < 1 else 0.128 if seconds < 3 else 0.256


def _distinct_channels(audio: Float[np.ndarray, "samples channels"], framing: Framing) -> int:
    """Dead channels, and copies of others, do not count."""
    scaled = audio / framing.levels.astype(float)
    return max(1, int(np.linalg.matrix_rank(np.atleast_2d(np.cov(scaled.T, bias=True)), rtol=1e-7, hermitian=True)))


@functools.partial(jax.jit, static_argnums=(0, 1))
@jax.default_matmul_precision("highest")
def _source_means(e_step: ImpulseEStep, sources: int, program: Program, params: Values, state: ImpulseState) -> Array:
    if (count := len(e_step.found.gaussian(program, params).powers)) < sources:
        raise ValueError(f"{sources} sources were asked for, but the model has {count}")
    value = e_step.found.observation(program, params)
    return jnp.stack([e_step.source_mean(program, params, state, source, value) for source in range(sources)])
