"""What a file says about its audio, apart from the samples."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float

type Pieces = Iterator[Float[np.ndarray, "samples channels"]]
type Warn = Callable[[str], None]

PIECE = 2**15  # samples; libsndfile's Vorbis encoder overflows its stack on long pieces
# In the order of the bits of WAV's channel mask, which is also the order of the channels.
SPEAKERS = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR".split()  # noqa: SIM905


@dataclass(frozen=True)
class Description:
    rate: int
    channels: int
    subtype: str = "PCM_16"  # the sample format or the codec, by soundfile's name where it has one
    speakers: tuple[str, ...] = ()  # one for each channel, or none if the file does not say
    tags: dict[str, str] = field(default_factory=dict)  # by FFmpeg's names
    bit_rate: int = 0  # of a lossy codec; 0 for the others
    origin: Path | None = None  # the file to copy the rest from: markers, chapters, cover art


def mask_of(speakers: Iterable[str]) -> int:
    return sum(1 << SPEAKERS.index(name) for name in speakers)


def speakers_of(mask: int, channels: int) -> tuple[str, ...]:
    """None for plain mono and stereo, which need no label, and for a mask that does not fit the channels."""
    speakers = tuple(name for bit, name in enumerate(SPEAKERS) if mask >> bit & 1)
    return speakers if len(speakers) == channels and speakers not in (("FC",), ("FL", "FR")) else ()


def unreadable(path: Path, reason: str, ffmpeg_flags: str = "") -> ValueError:
    advice = f'convert it to WAV, for example with: ffmpeg {ffmpeg_flags}-i "{path}" -c:a pcm_s24le converted.wav'
    return ValueError(f"cannot read {path} ({reason.rstrip('.')}); if it is audio, {advice}")


def count_samples(path: Path, pieces: Pieces) -> int:
    samples = 0
    for piece in pieces:
        if not np.isfinite(piece).all():
            raise ValueError(f"{path} has samples that are not finite (NaN or infinity)")
        samples += len(piece)
    return samples
