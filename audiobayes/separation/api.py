"""`separate`: split a recording into its sources."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from audiobayes.display.report import call_text
from audiobayes.inference.e_step import EStep
from audiobayes.inputs import as_audio, as_filters
from audiobayes.options import check_separate_options
from audiobayes.pipeline import Task
from audiobayes.results import Separated
from audiobayes.separation.blind import BlindSeparation
from audiobayes.separation.known_filters import FilteredSeparation


def separate(
    audio: ArrayLike,
    rate: int,
    *,
    filters: Sequence[ArrayLike] | None = None,
    sources: int | None = None,
    method: str | None = None,
    model: Callable[..., Any] | None = None,
    transform: str | None = None,
    overlap: float | None = None,
    alpha: float | None = None,
    e_step: EStep | None = None,
    iterations: int | None = None,
    window: float | Sequence[float] | None = None,
    seed: int = 0,
) -> Separated:
    """Separate `audio`, shaped (samples,) or (samples, channels), given either `filters` or a number of `sources`.

    Args:
        filters: Each source's impulse response, shaped (taps, channels), at the audio's rate.
        sources: How many to find, in no particular order, without filters.
        method: With filters: `"expectation-propagation"` (the default), `"mean-field"`, `"narrowband"` or `"sparse"`.
        model: Your own, called as `model(mixture, filters, transforms)` or, without filters, with a `BlindClip`. Any
            sources that a blind model has beyond the first `sources` go to the residual.
        transform: With filters: `"mdct"` or `"ofstft"`.
        overlap: Of the OFSTFT's frames: 0.25, 0.5 (the default) or 0.75.
        alpha: Without filters: gives every bin an impulse, which makes the mixture stable with this tail index.
        e_step: The engine. By default, the fastest that is right for the model.
        iterations: The most to run: by default the method's own number. A model of your own runs until it converges.
        window: Its length in seconds or, with filters, a length for each source.
        seed: The same input and seed give the same output.
    """
    options = {name: value for name, value in locals().items() if name not in ("audio", "rate")}
    check_separate_options(options)
    samples = as_audio(audio, rate)
    task = separation(samples.shape, rate, **options)
    return Separated.of(task, samples, np.ndim(audio) == 1, call_text("separate", rate, options))


def separation(shape: tuple[int, ...], rate: int, filters: Any = None, **options: Any) -> Task:
    """The task for a recording of this shape."""
    given = {"frame_overlap" if name == "overlap" else name: each for name, each in options.items() if each is not None}
    if filters is None:
        return BlindSeparation(rate, **given)
    return FilteredSeparation(rate, as_filters(filters, rate, shape[1]), **given)
