"""Check what callers pass in, and state the limits. Imports no JAX, so a refusal is quick."""

import numbers
import os
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from audiobayes.audio.labels import Span, merged, read_spans
from audiobayes.options import BOUNDS

MIN_RATE, MAX_RATE = 1_000, 384_000
MAX_CHANNELS = 32
MAX_FILTER_SECONDS = 20


def as_audio(audio: ArrayLike, rate: float, name: str = "the audio") -> Float[np.ndarray, "samples channels"]:
    """Return a checked floating-point copy of `audio`, shaped (samples, channels).

    Integers of 8, 16 and 32 bits are scaled so that full scale is 1, as in an audio file: int16 is divided by 32768,
    and uint8 is centred on 128 first. Floats, and 64-bit integers such as a list of Python's, keep their values.
    The result is float32 where that loses nothing, and float64 otherwise. Errors call the array `name`.
    """
    check_rate(rate)
    array = np.asarray(audio)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be an array of real numbers, not of {array.dtype}")
    _check_shape(array.shape, name)
    samples = _scaled(array).reshape(len(array), -1)
    if not np.isfinite(samples).all():
        raise ValueError(f"{name} has samples that are not finite (NaN or infinity)")
    return samples


def as_filters(filters: Sequence[ArrayLike], rate: float, channels: int) -> list[Float[np.ndarray, "taps channels"]]:
    """Return one checked filter per source, for a mixture of `channels` channels. Sources count from 1 in errors."""
    check_sources(len(filters))
    checked = [as_audio(taps, rate, f"the filter of source {number}") for number, taps in enumerate(filters, 1)]
    for number, taps in enumerate(checked, 1):
        if taps.shape[1] != channels:
            raise ValueError(f"the filter of source {number} has {taps.shape[1]} channels but the audio has {channels}")
        if not taps.any():
            raise ValueError(f"source {number} cannot be heard: its filter is all zeros")
        check_filter_length(len(taps), rate)
    return checked


def as_spans(spans: Sequence[Span] | str | os.PathLike[str] | None, seconds: float) -> list[Span] | None:
    """Return checked and merged speech spans, from pairs or a label file, for audio that lasts `seconds`."""
    if spans is None:
        return None
    pairs = np.array(read_spans(spans) if isinstance(spans, str | os.PathLike) else spans, float)
    if pairs.size and not (pairs.ndim == 2 and pairs.shape[1] == 2 and np.all(pairs[:, 0] <= pairs[:, 1])):
        raise ValueError("speech_spans must be a list of (start, end) pairs in seconds, with start before end")
    if pairs.size and pairs[:, 0].min() >= seconds:
        raise ValueError(f"every speech span starts after the audio's {seconds:.2f} s: they must be in seconds")
    return merged((start, min(end, seconds)) for start, end in pairs.reshape(-1, 2).tolist())


def check_rate(rate: float) -> None:
    if not (isinstance(rate, numbers.Real) and MIN_RATE <= float(rate) <= MAX_RATE):
        raise ValueError(f"the sample rate must be a number from {MIN_RATE} to {MAX_RATE} Hz, not {rate!r}")


def check_channels(channels: int) -> None:
    if channels > MAX_CHANNELS:
        raise ValueError(f"{channels} channels are more than the limit of {MAX_CHANNELS}")


def check_sources(sources: int) -> None:
    BOUNDS["sources"].check(sources)


def check_filter_length(taps: int, rate: float) -> None:
    if taps > MAX_FILTER_SECONDS * rate:
        raise ValueError(f"a filter of {taps / rate:.1f} s is longer than the limit of {MAX_FILTER_SECONDS} s")


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must be shaped (samples,) or (samples, channels), not {shape}")
    if 0 in shape:
        raise ValueError(f"{name} is empty")
    if len(shape) == 2:
        if shape[1] > max(shape[0], MAX_CHANNELS):
            raise ValueError(f"{name} is shaped {shape} but must be (samples, channels): transpose it with .T")
        check_channels(shape[1])


def _scaled(array: np.ndarray) -> np.ndarray:
    samples = array.astype(np.promote_types(array.dtype, np.float32))
    if array.dtype.kind != "f" and array.itemsize <= 4:
        samples /= 2 ** (8 * array.itemsize - 1)
        if array.dtype.kind == "u":
            samples -= 1
    return samples
