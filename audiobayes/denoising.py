"""`denoise`: from a noisy recording to a fitted model of its speech and noise."""

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from audiobayes.audio.framing import Framing
from audiobayes.audio.labels import Span
from audiobayes.audio.stft import STFT
from audiobayes.block_denoising import in_blocks
from audiobayes.denoised import Denoised
from audiobayes.first_guess import first_guess
from audiobayes.inference.driver import fit, starts_at_random
from audiobayes.inference.impulses.e_step import ImpulseEStep
from audiobayes.inference.impulses.warm_up import NoImpulses
from audiobayes.inputs import as_audio, as_spans
from audiobayes.models.clip import Clip
from audiobayes.models.denoising import ARC_ALPHA, arc, gevd, guided, mwf
from audiobayes.models.impulses import stable
from audiobayes.options import check_denoise_options
from audiobayes.speech_prior import SpeechPrior, shipped_prior

MODELS: dict[str | None, Callable[..., None]] = {None: guided, "arc": arc, "mwf": mwf, "gevd": gevd}
NOISE_SECONDS = 10  # of a noise clip are used


@in_blocks
def denoise(
    audio: ArrayLike,
    rate: int,
    *,
    method: str | None = None,
    model: Callable[[Clip], None] | None = None,
    speech_spans: Sequence[Span] | str | os.PathLike[str] | None = None,
    noise: ArrayLike | None = None,
    attenuation_limit: float | None = None,
    alpha: float | None = None,
    prior: SpeechPrior | None = None,
    e_step: ImpulseEStep | None = None,
    iterations: int | None = None,
    warm_up: int = 40,
    window: float | None = None,
    seed: int = 0,
) -> Denoised:
    """Split `audio`, shaped (samples,) or (samples, channels), into speech and residual.

    Args:
        method: `"arc"`, `"mwf"` or `"gevd"`, in place of the default model.
        model: Your own function of a `Clip`, whose first source is the speech.
        speech_spans: (start, end) in seconds, or an Audacity label file. There is no speech outside them.
        noise: A recording of the noise alone, with the same rate and channels.
        attenuation_limit: Lower the noise by at most this many dB.
        alpha: The residual's tail index, in (0, 2]; 2 is Gaussian.
        prior: From `learn_speech_prior`, in place of the shipped one.
        e_step: The engine: `Quadrature()` by default, or `MetropolisHastings()`.
        iterations: Of EM; by default 2, or 10 for a model that starts at random.
        warm_up: Iterations with the impulses off that come first, for a model that starts at random.
        window: The STFT's, in seconds; by default it follows the number of channels and the length.
    """
    check_denoise_options(locals())
    samples = as_audio(audio, rate)
    chosen = _choose_model(method, model, alpha)
    kept_noise = _kept_noise(attenuation_limit)
    spans = as_spans(speech_spans, len(samples) / rate)
    stft = STFT(rate, _default_window(len(samples) / rate, samples.shape[1]) if window is None else window)
    joined = samples
    if noise is not None:  # a noise clip is one more stretch of the recording, known to hold no speech
        joined = _append_noise(samples, as_audio(noise, rate, "the noise clip")[: round(NOISE_SECONDS * rate)], stft)
        spans = [(0, len(samples) / rate)] if spans is None else spans

    framing = Framing.of(joined, stft)
    by_frame = method in ("mwf", "gevd")
    # Only ARC and its variants read the noise scale, and its stable constant is slow to work out.
    scale_alpha = (alpha or ARC_ALPHA) if method == "arc" or model else 2
    clip = first_guess(joined, framing, prior or shipped_prior(), spans, scale_alpha, by_frame)
    run = functools.partial(fit, chosen, clip, mask=np.asarray(clip.spectrum).any((0, 2)), seed=seed)
    random = starts_at_random(chosen, clip)
    start = run(e_step=NoImpulses(), iterations=warm_up).params if random and warm_up else None
    fitted = run(e_step=e_step, iterations=(10 if random else 2) if iterations is None else iterations, params=start)
    result = Denoised(samples.reshape(np.shape(audio)), framing, fitted, kept_noise)
    if model:  # compile its filter now, before a notebook changes something that the model reads
        result.apply(result.audio)
    return result


def _choose_model(method: str | None, model: Callable[..., None] | None, alpha: float | None) -> Callable[..., None]:
    if alpha is None:
        return model or MODELS[method]
    return functools.partial(MODELS[method], impulses=stable(alpha))


def _kept_noise(attenuation_limit: float | None) -> float:
    return 0.0 if attenuation_limit is None else 10 ** (-attenuation_limit / 20)


def _default_window(seconds: float, channels: int) -> float:
    """A long window holds more of a room's response, which helps a spatial model, given enough frames."""
    if channels == 1 or seconds < 1.5:
        return 0.064
    return 0.128 if seconds < 4 else 0.256


def _append_noise(audio: Float[np.ndarray, "samples channels"], noise: np.ndarray, stft: STFT) -> np.ndarray:
    if noise.shape[1] != audio.shape[1]:
        raise ValueError(f"the noise clip has {noise.shape[1]} channels but the audio has {audio.shape[1]}")
    return np.concatenate([audio, np.zeros((stft.length, audio.shape[1])), noise], dtype=audio.dtype)
