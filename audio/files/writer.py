"""Write audio in pieces, without clipping it."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO

import numpy as np
import soundfile
from jaxtyping import Float

from audiobayes.audio.files import surround
from audiobayes.audio.files.description import PIECE, Description, Pieces, Warn
from audiobayes.audio.files.formats import BITS, FLOATS, output_format
from audiobayes.audio.files.publishing import atomic, check_free, located, naming_failure

type Append = Callable[[Float[np.ndarray, "samples channels"]], None]

WAV_LIMIT = 2**32 - 2**24  # bytes of samples that a 32-bit header can count, with room for other chunks


def write(
    path: str | os.PathLike[str],
    audio: Float[np.ndarray, "samples *channels"],
    rate: int,
    subtype: str = "PCM_16",
    overwrite: bool = False,
) -> None:
    """Write (samples,) or (samples, channels). The file appears only when it is whole.

    The suffix names the container. The sample format is `subtype`, or the nearest that the container has. Audio
    that peaks above full scale is stored as floats or, where the container has none, turned down, with a warning.
    """
    audio = audio.reshape(len(audio), -1)
    if rate != int(rate):
        raise ValueError(f"a file's sample rate must be a whole number, not {rate}")
    with writing({Path(path): Description(int(rate), audio.shape[1], subtype)}, overwrite) as (append,):
        append(audio)


@contextmanager
def writing(
    outputs: Mapping[Path, Description], overwrite: bool = False, warn: Warn = warnings.warn
) -> Iterator[list[Append]]:
    """Yield a function for each output that appends to it, in a format as `write` chooses it.

    A format that cannot hold its audio is refused on entry. The files appear, last first, once all are whole.
    """
    formats = {path: _checked_format(path, like) for path, like in outputs.items()}
    with ExitStack() as stack:
        spools = []
        for path, (container, like) in formats.items():
            check_free(path, overwrite)
            (folder := located(path).parent).mkdir(parents=True, exist_ok=True)
            waiting = stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))
            spools.append(_Spool(path, waiting, container, like))
        yield [spool.append for spool in spools]
        for spool in spools:  # drafts are made only now, so that a run killed at its work leaves nothing
            spool.encode(stack.enter_context(atomic(spool.path, overwrite)), warn)


class _Spool:
    """The peak decides the format and is known only at the end, so samples wait in a nameless file."""

    def __init__(self, path: Path, waiting: IO[bytes], container: str, like: Description) -> None:
        self.path, self.waiting, self.container, self.like = path, waiting, container, like
        self.dtype = np.dtype(np.float64 if like.subtype in ("DOUBLE", "PCM_32") else np.float32)
        self.peak = 0.0

    def append(self, audio: Float[np.ndarray, "samples channels"]) -> None:
        if not np.isfinite(audio).all():
            raise ValueError(f"the audio for {self.path} is not finite")
        self.peak = max(self.peak, float(np.abs(audio).max(initial=0)))
        data = memoryview(audio.astype(self.dtype).tobytes())
        with naming_failure(self.path):
            while data:  # unbuffered, so that a full disk shows here and not on closing
                data = data[self.waiting.write(data) :]

    def encode(self, draft: Path, warn: Warn) -> None:
        subtype, gain = self._headroom(warn)
        container = "RF64" if self.container == "WAV" and self.waiting.tell() > WAV_LIMIT else self.container
        stored = self.waiting.tell() // self.dtype.itemsize * BITS.get(subtype, 8 * self.dtype.itemsize) // 8
        if container == "AIFF" and stored > WAV_LIMIT:
            raise ValueError(f"cannot write {self.path}: AIFF holds at most 4 GB, so write a .wav file")
        like = replace(self.like, subtype=subtype)
        with naming_failure(self.path):
            _library(container, subtype).write(draft, container, like, self._pieces(gain, subtype))
        self.waiting.truncate(0)

    def _headroom(self, warn: Warn) -> tuple[str, float]:
        """A sample format and a gain under which the peak is not clipped."""
        if self.peak <= 1 or self.like.subtype in FLOATS:
            return self.like.subtype, 1.0
        excess = f"{self.path} peaks {20 * np.log10(self.peak):.2f} dB above full scale"
        if soundfile.check_format(self.container, "FLOAT"):
            warn(f"{excess}, so it is stored as 32-bit float")
            return "FLOAT", 1.0
        warn(f"{excess}, so it is turned down by that much")
        return self.like.subtype, 1 / self.peak

    def _pieces(self, gain: float, subtype: str) -> Pieces:
        self.waiting.seek(0)
        while data := self.waiting.read(PIECE * self.like.channels * self.dtype.itemsize):
            yield _rounded(gain * np.frombuffer(data, self.dtype).reshape(-1, self.like.channels), subtype)


def _checked_format(path: Path, original: Description) -> tuple[str, Description]:
    container, subtype = output_format(path, original)
    like = replace(original, subtype=subtype)
    try:
        surround.check_channels_survive(like)
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from None
    if not _library(container, subtype).can_hold(container, like):
        raise ValueError(f"{path.suffix} cannot hold {like.channels} channels at {like.rate} Hz: write a .wav file")
    return container, like


def _library(container: str, subtype: str) -> ModuleType:
    """libsndfile has no M4A, and its Opus takes no layout. PyAV has no good Vorbis, and its MP3 can start late."""
    name = "ffmpeg" if container == "M4A" or subtype == "OPUS" else "libsndfile"
    return import_module(f"audiobayes.audio.files.{name}_writer")


def _rounded(audio: np.ndarray, subtype: str) -> np.ndarray:
    """Round to the nearest step: libsndfile rounds down, which turns near-silence into a buzz."""
    if subtype not in BITS:
        return audio
    steps = 2.0 ** (BITS[subtype] - 1)
    return np.round(audio * steps) / steps
