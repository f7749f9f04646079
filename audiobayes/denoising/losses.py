"""What training lowers: how far the one-channel model's posterior is from the true speech."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Scalar

from audiobayes.audio.stft import STFT
from audiobayes.models.networks.features import LOW_BINS, SPACING
from audiobayes.models.networks.speech import Guess, offset

type Spectrum = Complex[Array, "frames bins"]

WEIGHTS = {"error": 0.7, "early": 0.15, "loudness": 1.0, "envelopes": 1.5, "surprise": 0.05}
LEVELLING = 0.7  # each moment is divided by this power of its level, so that a quiet talker counts too
COMPRESSION = 0.3  # of magnitudes, about as the ear does


def losses(guess: Guess, parts: Float[Array, "3 samples"], rate: int) -> dict[str, Scalar]:
    """`parts` are a recording, its speech and that speech's early part."""
    stft, short = STFT(rate), STFT(rate, 0.032)
    mixture, speech, early = (stft.analyse(part).T for part in parts)
    mean, power = guess.share * mixture + offset(guess.taps, mixture), _power(mixture)
    level = jnp.convolve(power.mean(1), np.hanning(95) / 47, "same") + 1e-4 * power.mean()
    weight = level[:, None] ** -LEVELLING
    total = jnp.sum(weight * power)

    # Below 8 kHz the mean is judged as audio, in shorter windows, which show echoes around an onset.
    ours, true = (
        short.analyse(each).T[:, : LOW_BINS // 2] * jnp.sqrt(weight.repeat(2, axis=0)[1:-2])
        for each in (stft.synthesise(mean.T, parts.shape[1]), parts[1])
    )
    high = jnp.sum(weight * _power(mean - speech)[:, LOW_BINS:])
    tiny, loud = 1e-6 * total / power.size, jnp.sum((weight * power[:, :LOW_BINS]) ** COMPRESSION)
    loudness = _compressed_error(ours, true, tiny)
    if rate > 16_000:
        wide, true_wide = (jnp.sqrt(weight) * each[:, LOW_BINS:] for each in (mean, speech))
        loudness += _compressed_error(wide, true_wide, tiny) / 4
    spoken = parts[1].any()  # without higher floors, examples of noise alone would outweigh the rest
    floor = jnp.where(spoken, 3e-5, 2e-3)
    return {
        "error": jnp.log((_power(ours - true).sum() + high) / total + floor),
        "early": jnp.log(jnp.sum(weight * _power(guess.early * mean - early)) / total + 10 * floor),
        "loudness": jnp.log(loudness / loud + jnp.where(spoken, 3e-3, 2e-2)),
        "envelopes": -jnp.sum(_envelopes(_power(ours)) * _envelopes(_power(true)), axis=1).mean(),
        "surprise": _surprise(guess, _power(mean - speech) + 1e-5 * power),
    }


def _surprise(guess: Guess, error: Float[Array, "frames bins"]) -> Scalar:
    """Minus the log density of the posterior, a complex Student's t, at the true speech."""
    spread = guess.variance * (guess.share * (1 - guess.share) + 1e-4)
    return jnp.mean(jnp.log(spread) + (guess.confidence + 1) * jnp.log1p(error / (spread * guess.confidence)))


def _compressed_error(ours: Spectrum, true: Spectrum, tiny: Scalar) -> Scalar:
    """The squared error of compressed spectra: seven tenths of it in magnitude, and the rest with the phase."""
    (size, gain), (true_size, true_gain) = (
        (jnp.exp(COMPRESSION / 2 * log), jnp.exp((COMPRESSION - 1) / 2 * log))
        for log in (jnp.log(_power(ours) + tiny), jnp.log(_power(true) + tiny))
    )
    with_phase = (gain * ours.real - true_gain * true.real) ** 2 + (gain * ours.imag - true_gain * true.imag) ** 2
    return jnp.sum(0.7 * (size - true_size) ** 2 + 0.3 * with_phase)


def _envelopes(power: Float[Array, "frames bins"]) -> Float[Array, "stretches frames bands"]:
    """Third-octave envelopes over 0.4 s, centred and scaled: their correlation is close to what STOI measures."""
    band = np.floor(3 * np.log2((np.arange(power.shape[1]) + 0.01) * 2 * SPACING / 134))
    envelopes = jnp.sqrt(power @ (band[:, None] == np.arange(15)).astype(np.float32) + 1e-6)
    stretches = envelopes[: len(power) // 48 * 48].reshape(-1, 48, 15)
    centred = stretches - stretches.mean(1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.sum(centred**2, axis=1, keepdims=True) + 1e-3)


def _power(spectrum: Spectrum) -> Float[Array, "frames bins"]:
    return spectrum.real**2 + spectrum.imag**2
