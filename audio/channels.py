"""Find the channels of a recording that cannot be trusted."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

type Audio = Float[np.ndarray, "samples channels"]
type Flags = Bool[np.ndarray, " channels"]

CLIPPED_SHARE = 0.08  # with fewer samples at the rails, a channel still helps more than it harms
HISS_GAP, STEADY_SPREAD = 30, 1.0  # dB: under the loudest channel, and between frames
FRAME_SECONDS = 0.05
COPY_ERROR = 1e-6  # of a channel's power; rounding a scaled copy to 16 bits leaves about this much
GAIN_MARGIN = 20  # dB that a room's colour might add to the level differences of its filters


def dead(audio: Audio, rate: int) -> Flags:
    """Constant, or a faint steady hiss beside a channel whose level moves."""
    frame = min(len(audio), round(FRAME_SECONDS * rate))
    powers = np.stack([row[: len(row) // frame * frame].reshape(-1, frame).var(1, dtype=float) for row in audio.T])
    constant = np.array([np.ptp(row) == 0 for row in audio.T])
    if not (heard := powers.any(0)).any():
        return constant
    levels, spreads = _decibels(powers.mean(1)), _decibels(powers[:, heard]).std(1)
    steady = spreads < min(STEADY_SPREAD, spreads[levels.argmax()] / 2)
    return constant | (steady & (levels < levels.max() - HISS_GAP))


def clipped(audio: Audio, share: float = CLIPPED_SHARE) -> Flags:
    """At its highest or its lowest value for more than `share` of the samples."""
    rows = [row[row != 0] for row in audio.T]
    return np.array([row.size > 0 and np.mean((row == row.max()) | (row == row.min())) > share for row in rows])


def correlations(audio: Audio) -> Float[np.ndarray, "channels channels"]:
    """The cosine between each two channels. A silent one correlates with itself alone."""
    products = audio.T.astype(float) @ audio
    norms = np.sqrt(products.diagonal() + np.finfo(float).tiny ** 0.5)
    return np.where(np.eye(len(norms)), 1, products / norms / norms[:, None])


def originals(audio: Audio) -> Int[np.ndarray, " channels"]:
    """For each channel, the first one that is the same but for gain."""
    return np.argmax(correlations(audio) ** 2 > 1 - COPY_ERROR, axis=1)


def distinct(audio: Audio, least: float) -> int:
    """How many channels there are, but for dead ones and those that differ by under `least` of the power."""
    if audio.shape[1] == 1:
        return 1
    live = audio[:, np.ptp(audio, axis=0) > 0]
    return (
        max(1, int(np.linalg.matrix_rank(correlations(live - live.mean(0)), rtol=least, hermitian=True)))
        if live.size
        else 1
    )


def wrong_gain(audio: Audio, filters: Sequence[Float[np.ndarray, "taps channels"]]) -> Flags:
    """Much louder or quieter, beside a typical channel, than any source's filter could make it."""
    levels = _decibels(audio.var(0, dtype=float))
    gains = _decibels(np.stack([np.sum(taps.astype(float) ** 2, axis=0) for taps in filters]))
    typical = np.argsort(levels - gains.max(0))[(len(levels) - 1) // 2]
    excess = (levels - levels[typical]) - (gains - gains[:, [typical]])
    return (excess.min(0) > GAIN_MARGIN) | (excess.max(0) < -GAIN_MARGIN)


def broken(*faults: Flags) -> Flags:
    """The channels with any of these faults. A fault that would leave no channel is put up with."""
    flags = np.zeros_like(faults[0])
    for fault in faults:
        if not (flags | fault).all():
            flags |= fault
    return flags


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + np.finfo(float).tiny)
