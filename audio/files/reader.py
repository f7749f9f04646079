"""An audio file that reads like an array."""

import copy
import os
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np
from jaxtyping import Float

from audiobayes.audio.files import chunks
from audiobayes.audio.files.description import Description, Pieces, Warn
from audiobayes.audio.files.formats import READERS


class AudioFile:
    """A file that reads like a (samples, channels) array, with `len` and slices, but is never in memory whole.

    Slices are quick when each starts at or after the start of the one before. A file that is cut short or has a hole
    is read as far as it goes, with a warning, or refused.
    """

    description: Description
    _held: np.ndarray

    def __init__(self, path: str | os.PathLike[str], warn: Warn = warnings.warn) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            reason = "it is not a file" if self.path.exists() else "there is no such file"
            raise ValueError(f"cannot read {path}: {reason}")
        self.path.open("rb").close()  # names a missing permission, which libsndfile calls "System error"
        # Headers misstate lengths, and damage should show now, not an hour into the work.
        self.description, samples, faults = _reader(self.path).survey(self.path)
        faults += chunks.size_faults(self.path, samples)
        self.rate, self.channels = self.description.rate, self.description.channels
        self.subtype, self.shape = self.description.subtype, (samples, self.channels)
        if samples == 0:
            raise ValueError(f"{path} is empty: it holds no samples")
        if faults:
            warn(f"{path}: {'; '.join(faults)}. {samples / self.rate:.2f} s could be read")
        self._rewind()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> Float[np.ndarray, "samples channels"]:
        start, stop, step = span.indices(len(self))
        if step < 0:
            raise ValueError("a file cannot be sliced backwards: read it with [:] first")
        if stop <= start:
            return np.empty((0, self.channels))
        if start < self._decoded - len(self._held):
            self._rewind()
        pieces = [self._held]
        while self._decoded < stop:
            if self._decoded <= start:
                pieces.clear()
            if (piece := next(self._pieces, None)) is None:
                raise ValueError(f"{self.path} became shorter while it was being read")
            pieces.append(piece)
            self._decoded += len(piece)
        held = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
        self._held = held[len(held) - (self._decoded - start) :]
        return self._held[: stop - start : step].copy()

    def reopened(self) -> Self:
        """The same file with a position of its own, without checking it again."""
        twin = copy.copy(self)
        twin._rewind()
        return twin

    def _rewind(self) -> None:
        self._pieces: Pieces = _reader(self.path).pieces(self.path)
        self._held = np.empty((0, self.channels))  # the last of the samples decoded so far
        self._decoded: int = 0


def read(path: str | os.PathLike[str]) -> tuple[Float[np.ndarray, "samples channels"], int]:
    """Return a whole file's samples, with full scale at 1, and its sample rate. Surround sound is in WAV's order."""
    file = AudioFile(path)
    return file[:], file.rate


def _reader(path: Path) -> ModuleType:
    """Imported on demand, so that a WAV does not wait for FFmpeg to load."""
    return import_module(f"audiobayes.audio.files.{READERS.get(path.suffix.lower(), 'libsndfile')}_reader")
