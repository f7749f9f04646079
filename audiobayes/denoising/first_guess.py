"""Find where the noise is alone, and from that build the `Clip` that a denoising model starts from."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float
from numpyro.distributions import Distribution
from scipy import special

from audiobayes.audio.framing import Framing
from audiobayes.audio.grids import smooth
from audiobayes.audio.labels import Span
from audiobayes.audio.stft import STFT
from audiobayes.denoising.priors import SpeechPrior, shipped_prior
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.clip import Clip
from audiobayes.models.distributions.log_grid import LOG_GRID, log_masses
from audiobayes.models.distributions.outer_products import OuterProducts
from audiobayes.models.impulses import stable
from audiobayes.models.spatial import speech_basis

type Spectrum = Complex[np.ndarray, "frequencies frames channels"]
type Share = Float[np.ndarray, "frequencies frames"]

QUIETEST = 0.1  # this part of the frames stands in for pauses where there are fewer
LEAST_SHARE = 0.1  # of a bin inside a span that the user marked as speech
MARKED_PAUSE = 20  # how much more a marked pause says about the noise than any other frame


def first_guess(
    audio: Float[np.ndarray, "samples channels"],
    framing: Framing,
    prior: SpeechPrior | None,
    spans: Sequence[Span] | None,
    alpha: float,
) -> Clip:
    """Outside `spans` there is no speech."""
    spectrum = framing.analyse(audio)
    power = _power(spectrum)
    share = _speech_share(audio, framing, spectrum, prior or shipped_prior())
    fraction = np.sum(share * power, axis=0) / (power.sum(0) + 1e-30)
    heard = power.any(0)
    if spans is None:
        activity, noise_weight = fraction > 0.05, np.ones(len(heard))
        confidence = np.sum(share**2 * power) / (np.sum(share * power) + 1e-30)  # low where there may be no talker
    else:
        activity = _overlapping(spans, framing.stft, len(heard))
        noise_weight, confidence = np.where(activity, 1.0, MARKED_PAUSE), 1.0
        # Where the prior takes the marked pauses for speech, as with other voices, its word counts for less.
        fooled = (share * power) @ ~activity[:, None] / (power @ ~activity[:, None] + 1e-30)
        share = (np.maximum(share * (1 - 0.8 * fooled**2), LEAST_SHARE) * activity).astype(np.float32)
    pauses = heard & ~activity
    if pauses.sum() < QUIETEST * heard.sum() and (spans is None or pauses.sum() < 2 * audio.shape[1]):
        pauses = heard & (fraction * activity <= np.quantile((fraction * activity)[heard], QUIETEST))
    basis, gains, speech_power = _spatial_guess(
        spectrum, share, np.stack([heard, heard * noise_weight]), float(confidence)
    )
    scale = noise_scale(power[:, pauses], alpha, audio.shape[1])
    spacing, pauses = framing.stft.frequencies[1].item(), (pauses * noise_weight).astype(np.float32)
    return Clip(spectrum, activity.astype(np.float32), scale, basis, gains, speech_power, spacing, pauses)


def noise_scale(
    power: Float[np.ndarray, "frequencies frames"], alpha: float, channels: int
) -> Float[np.ndarray, "frequencies 1"]:
    """Fontaine et al.'s eq. 17, made consistent: the median power, over that of stable noise of unit scale."""
    median = np.median(power, axis=1, keepdims=True) if power.size else np.ones((len(power), 1), np.float32)
    return (median + 1e-9 * median.mean() + 1e-12) / _unit_median(alpha, channels)


@functools.cache
def _unit_median(alpha: float, channels: int) -> float:
    """Given the impulse, the summed power has a gamma law. Average its distribution function over the impulse."""
    masses = np.exp(_log_masses(stable(alpha))) if alpha < 2 else np.eye(len(LOG_GRID))[np.abs(LOG_GRID).argmin()]
    powers = np.geomspace(0.05, 500, 100)
    below = special.gammainc(channels, channels * powers[:, None] * np.exp(-LOG_GRID)) @ masses / masses.sum()
    return float(np.interp(0.5, below, powers))


@jax.jit
def _log_masses(prior: Distribution) -> Array:
    return log_masses(prior)


def _speech_share(audio: np.ndarray, framing: Framing, spectrum: Spectrum, prior: SpeechPrior) -> Share:
    """Ask the prior at its own window length, and carry the answer over to the model's as audio."""
    own = STFT(framing.stft.rate)
    if own == framing.stft:
        return prior.share(_power(spectrum))
    short = replace(framing, stft=own).analyse(audio)
    speech = framing.stft.analyse(own.synthesise(short * prior.share(_power(short))[..., None], framing.padded_length))
    speech_size, noise_size = np.sqrt(_power(speech)), np.sqrt(_power(spectrum - speech))
    return speech_size / (speech_size + noise_size + 1e-30)


@compiled()
def _spatial_guess(
    spectrum: Array, share: Array, frame_weights: Float[Array, "2 frames"], confidence: float
) -> tuple[Array, Array, Array]:
    """Diagonalise the covariances of the bins that are surely speech and of those that are surely noise."""
    basis, gains = speech_basis(
        spectrum, *((each**4 + 1e-12) * frames for each, frames in zip((share, 1 - share), frame_weights))
    )
    products = OuterProducts.of(spectrum)
    power = jnp.sum(products.power(basis) * gains[..., None], axis=1) / (
        jnp.sum(gains**2, axis=1, keepdims=True) + 1e-30
    )
    # Discount the bins that the prior doubts. Inflate those it is sure of, so that clean speech is left alone.
    trusted = confidence * share**1.3 * (1 + 0.05 * share / (1.00001 - share))
    return basis, gains, trusted * smooth(power, axis=-1)


def _overlapping(spans: Sequence[Span], stft: STFT, frames: int) -> Bool[np.ndarray, " frames"]:
    """Frames whose central half meets a span."""
    starts, ends = np.reshape(spans, (-1, 2, 1)).swapaxes(0, 1)
    times, reach = stft.times(frames), stft.hop / stft.rate
    return np.any((times + reach > starts) & (times - reach < ends), axis=0)


def _power(spectrum: Spectrum) -> Share:
    """The mean over channels."""
    return np.mean(spectrum.real**2 + spectrum.imag**2, axis=-1)
