"""Scores of an estimate against the truth. Signals are one channel, (samples,). An undefined score is NaN.

Long signals are scored piece by piece, in flat memory.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from audiobayes.audio.blocks import Recording


@dataclass(frozen=True)
class Channel:
    """One channel of a recording, to score without reading it whole."""

    recording: Recording
    index: int

    @property
    def shape(self) -> tuple[int]:
        return (self.recording.shape[0],)

    def __getitem__(self, span: slice) -> Float[np.ndarray, " samples"]:
        return self.recording[span][:, self.index].copy()


type Signal = Float[np.ndarray, " samples"] | Channel
type Stack = Float[np.ndarray, "signals samples"]

STEP = 2**16  # samples read at a time
LONGEST = 2**19  # samples scored at a time
# ANSI S3.5-1997: the centres of the one-third octave bands in Hz, and their shares of intelligibility.
BAND_IMPORTANCE = {
    160: 0.0083, 200: 0.0095, 250: 0.0150, 315: 0.0289, 400: 0.0440, 500: 0.0578,
    630: 0.0653, 800: 0.0711, 1000: 0.0818, 1250: 0.0844, 1600: 0.0882, 2000: 0.0898,
    2500: 0.0868, 3150: 0.0844, 4000: 0.0771, 5000: 0.0527, 6300: 0.0364, 8000: 0.0185,
}  # fmt: skip
SPECTRUM_SECONDS = 0.128  # puts four frequencies in the narrowest band
STOI_MIN_SECONDS = 0.4
STOI_RATE, STOI_FRAME, STOI_HOP, STOI_RANGE = 10_000, 256, 128, 40  # frames this many dB under the loudest are silent
STOI_CONTEXT = 32 * STOI_HOP  # samples that a stretch of speech needs beyond a hop for each of its correlations


def si_sdr(estimate: Signal, reference: Signal) -> float:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al., 2019); undefined if a signal is silent."""
    products = sum(piece @ piece[1] for piece in _pieces(estimate, reference)) + np.zeros(2)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = products[0] / products[1]
        error = sum(np.sum((piece[0] - gain * piece[1]) ** 2) for piece in _pieces(estimate, reference))
        return float(_decibels(gain**2 * products[1] / error))


def stoi(estimate: Signal, reference: Signal, rate: int) -> float:
    """Short-time objective intelligibility, up to 1 (Taal et al., 2011); undefined for under 0.4 s of speech."""
    if _length(estimate, reference) < STOI_MIN_SECONDS * rate:
        return np.nan
    if _length(reference) <= LONGEST:
        return _stoi_at_once(np.hstack(list(_pieces(estimate, reference))), rate)
    # STOI is a mean over time once the silences are cut out, so stretches of what is left can be averaged.
    stretches = _regrouped(_without_silences(estimate, reference, rate), LONGEST // 4, STOI_CONTEXT)
    scored = [(_stoi_at_once(each, STOI_RATE), each.shape[1] - STOI_CONTEXT + STOI_HOP) for each in stretches]
    scored = [(score, weight) for score, weight in scored if not math.isnan(score)]
    return sum(score * weight for score, weight in scored) / sum(weight for _, weight in scored) if scored else np.nan


def siw_snr_gain(speech: Signal, noise: Signal, filtered_speech: Signal, filtered_noise: Signal, rate: int) -> float:
    """Speech-intelligibility-weighted gain in SNR, in dB; higher is better (Fontaine et al., 2018, eq. 22).

    The filtered parts are the true speech and noise, each passed through the filter fitted to their sum.
    A band that crosses the Nyquist frequency is cut there. Bands above it are left out, and the weights rescaled.
    """
    frequencies, spectra = _power_spectra(rate, speech, noise, filtered_speech, filtered_noise)
    bands, weights = _bands(frequencies)
    with np.errstate(divide="ignore", invalid="ignore"):
        speech_in, noise_in, speech_out, noise_out = _decibels(spectra @ bands)
        return float(((speech_out - noise_out) - (speech_in - noise_in)) @ weights)


def siw_sd(speech: Signal, filtered_speech: Signal, rate: int) -> float:
    """Speech-intelligibility-weighted spectral distortion, in dB; lower is better (Fontaine et al., eq. 19 to 21).

    The bands are those of `siw_snr_gain`.
    """
    frequencies, (before, after) = _power_spectra(rate, speech, filtered_speech)
    bands, weights = _bands(frequencies)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.abs(_decibels(before / after)) @ bands @ weights)


def _stoi_at_once(signals: Stack, rate: int) -> float:
    import pystoi

    estimate, reference = signals
    if not reference.any() or len(reference) < STOI_MIN_SECONDS * rate:
        return np.nan
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # pystoi would go on to return 1e-5
        try:
            return float(pystoi.stoi(reference, estimate, rate))
        except RuntimeWarning:
            return np.nan


def _without_silences(estimate: Signal, reference: Signal, rate: int) -> Iterator[Stack]:
    """Both signals at STOI's rate, without the frames in which the reference is far below its loudest."""
    loudest = max(np.linalg.norm(frames[0], axis=-1).max(initial=0) for frames in _stoi_frames(rate, reference))
    tail = np.zeros((2, 1, STOI_HOP))
    for frames in _stoi_frames(rate, estimate, reference):
        kept = frames[:, np.linalg.norm(frames[1], axis=-1) > loudest * 10 ** (-STOI_RANGE / 20)]
        tails = np.hstack([tail, kept[..., STOI_HOP:]])  # overlap and add
        yield (kept[..., :STOI_HOP] + tails[:, :-1]).reshape(2, -1)
        tail = tails[:, -1:]
    yield tail[:, 0]


def _stoi_frames(rate: int, *signals: Signal) -> Iterator[Float[np.ndarray, "signals frames samples"]]:
    from pystoi.utils import resample_oct

    window = np.hanning(STOI_FRAME + 2)[1:-1]
    # Whole seconds resample to whole samples. The filter's edge spoils only a few of them in every eight seconds.
    stretches = _regrouped(_pieces(*signals), 8 * rate)
    resampled = (each if rate == STOI_RATE else resample_oct(each.T, STOI_RATE, rate).T for each in stretches)
    for piece in _regrouped(resampled, STEP, STOI_FRAME - STOI_HOP):
        if piece.shape[1] >= STOI_FRAME:
            yield window * np.lib.stride_tricks.sliding_window_view(piece, STOI_FRAME, axis=1)[:, ::STOI_HOP]


def _length(*signals: Signal) -> int:
    shapes = [np.shape(signal) if not isinstance(signal, Channel) else signal.shape for signal in signals]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise ValueError(f"scores need single channels of one length, not shapes {' and '.join(map(str, shapes))}")
    return shapes[0][0]


def _pieces(*signals: Signal) -> Iterator[Stack]:
    for start in range(0, _length(*signals), STEP):
        yield np.array([signal[start : start + STEP] for signal in signals], float)


def _regrouped(pieces: Iterable[Stack], length: int, overlap: int = 0) -> Iterator[Stack]:
    """The same samples in pieces of `length`, but for the last, each starting `overlap` before the one before ends."""
    held = None
    for piece in pieces:
        held = piece if held is None else np.hstack([held, piece])
        while held.shape[1] > length:
            yield held[:, :length]
            held = held[:, length - overlap :]
    if held is not None:
        yield held


def _power_spectra(rate: int, *signals: Signal) -> tuple[np.ndarray, Float[np.ndarray, "signals frequencies"]]:
    """Welch's, but summed over its segments and not averaged: only ratios are used."""
    from scipy.signal import welch

    size = round(SPECTRUM_SECONDS * rate)
    window = min(size, _length(*signals))
    overlap, hop = window // 2, window - window // 2
    total = np.zeros((len(signals), size // 2 + 1))
    for piece in _regrouped(_pieces(*signals), overlap + 64 * hop, overlap):
        if segments := (piece.shape[1] - overlap) // hop:
            total += segments * welch(piece, rate, nperseg=window, nfft=size)[1]
    return np.fft.rfftfreq(size, 1 / rate), total


def _bands(frequencies: np.ndarray) -> tuple[Float[np.ndarray, "frequencies bands"], Float[np.ndarray, " bands"]]:
    """A matrix that averages a spectrum over each band that has a frequency, and those bands' weights."""
    centres, importance = np.array(list(BAND_IMPORTANCE.items())).T
    ratio = frequencies[:, None] / centres
    inside = (ratio >= 2 ** (-1 / 6)) & (ratio < 2 ** (1 / 6))
    present = inside.any(axis=0)
    return inside[:, present] / inside[:, present].sum(axis=0), importance[present] / importance[present].sum()


def _decibels(power: np.ndarray | np.floating) -> np.ndarray:
    return 10 * np.log10(power)
