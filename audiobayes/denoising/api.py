"""`denoise`: from a noisy recording to a fitted model of its speech and noise."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from audiobayes.audio.labels import Span
from audiobayes.denoising.priors import SpeechPrior
from audiobayes.denoising.recipes import NOISE_SECONDS, Denoising
from audiobayes.display.report import call_text
from audiobayes.inference.e_step import EStep
from audiobayes.inputs import as_audio, as_spans
from audiobayes.models.clip import Clip
from audiobayes.options import check_denoise_options
from audiobayes.results import Denoised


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
    e_step: EStep | None = None,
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
        e_step: The engine. By default, the fastest that is right for the model.
        iterations: Of EM; by default the method's own number. A model of your own runs until it converges.
        warm_up: Iterations with the impulses off that come first, for a model that starts at random.
        window: The STFT's, in seconds; by default it follows the number of channels and the length.
    """
    options = {name: value for name, value in locals().items() if name not in ("audio", "rate")}
    check_denoise_options(options)
    samples = as_audio(audio, rate)
    settings = call_text("denoise", rate, options | {"warm_up": None if warm_up == Denoising.warm_up else warm_up})
    return Denoised.of(denoising(samples.shape, rate, **options), samples, np.ndim(audio) == 1, settings)


def denoising(
    shape: tuple[int, ...], rate: int, speech_spans: Any = None, noise: Any = None, **options: Any
) -> Denoising:
    """The task for a recording of this shape."""
    if noise is not None:
        noise = as_audio(noise, rate, "the noise clip")[: round(NOISE_SECONDS * rate)]
        if noise.shape[1] != shape[1]:
            raise ValueError(f"the noise clip has {noise.shape[1]} channels but the audio has {shape[1]}")
        if not np.ptp(noise, axis=0).any():
            raise ValueError("the noise clip is silent, so it says nothing about the noise")
    return Denoising(rate, speech_spans=as_spans(speech_spans, shape[0] / rate), noise=noise, **options)
