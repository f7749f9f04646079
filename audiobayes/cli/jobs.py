"""From files to files, in flat memory: what the `denoise` and `separate` commands do."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from audiobayes import inputs
from audiobayes.audio import files
from audiobayes.audio.files import AudioFile
from audiobayes.audio.files.publishing import located
from audiobayes.cli import fitting, outputs


@dataclass(frozen=True)
class DenoisingJob:
    source: Path
    target: Path
    options: dict[str, Any]  # for `denoise`
    noise: Path | None = None
    report: Path | None = None
    overwrite: bool = False
    command: str = ""  # for the report

    @property
    def finished(self) -> bool:
        """Writes are atomic, so an output that exists is whole."""
        return located(self.target).is_file() and not self.overwrite

    def anchored(self) -> Self:
        """The same job for a process with another working folder."""
        noise, report = (path and path.absolute() for path in (self.noise, self.report))
        return replace(self, source=self.source.absolute(), target=self.target.absolute(), noise=noise, report=report)

    def run(self, warn: files.Warn = warnings.warn) -> None:
        outputs.check([self.target, self.report], [self.source, self.noise], self.overwrite)
        recording = _open_recording(self.source, warn)
        noise = _open_beside(self.noise, recording, warn) if self.noise else None
        inputs.as_spans(self.options.get("speech_spans"), len(recording) / recording.rate)
        with files.writing({self.target: recording.description}, self.overwrite, warn) as (append,):
            work = fitting.denoising(recording, noise, self.options)
            for (speech,) in _with_progress(work.pieces, recording):
                append(speech)
        if self.report:
            work.write_report(self.report, self.command, self.overwrite)


@dataclass(frozen=True)
class SeparationJob:
    source: Path
    folder: Path
    options: dict[str, Any]  # for `separate`
    filters: list[Path]
    report: Path | None = None
    overwrite: bool = False
    command: str = ""

    def run(self) -> None:
        names = self._names()
        dry = [self.folder / "dry" / f"{name}.wav" for name in names if self.filters]
        heard = [self.folder / f"{name}.wav" for name in (*names, "residual")]
        outputs.check([*dry, *heard, self.report], [self.source, *self.filters], self.overwrite)
        recording = _open_recording(self.source)
        filters = self._read_filters(recording)
        left_over = outputs.earlier_sources(self.folder, [*dry, *heard, self.source, *self.filters])
        # A dry source's level depends on its filter's, and could be too low for integers.
        mono = files.Description(recording.rate, 1, "FLOAT", tags=recording.description.tags)
        # Every run has a residual and publishes it first, so of two runs at once, one publishes nothing.
        formats = dict.fromkeys(dry, mono) | dict.fromkeys(heard, recording.description)
        with files.writing(formats, self.overwrite) as appends:
            work = fitting.separation(recording, filters, self.options)
            for signals in _with_progress(work.pieces, recording):
                for append, signal in zip(appends, signals, strict=True):
                    append(signal)
        if left_over:
            warnings.warn(f"not from this run, and left as they were: {', '.join(map(str, left_over))}", stacklevel=1)
        if self.report:
            work.write_report(self.report, self.command, self.overwrite)

    def _names(self) -> list[str]:
        """After the filter files, with numbers in front if that would give two outputs one name."""
        count = len(self.filters) or self.options["sources"]
        names = [path.stem for path in self.filters] or [f"source_{number}" for number in range(1, count + 1)]
        distinct = len({name.casefold() for name in (*names, "residual")}) > count
        return names if distinct else [f"{number}_{name}" for number, name in enumerate(names, 1)]

    def _read_filters(self, recording: AudioFile) -> list[np.ndarray] | None:
        opened = [_open_beside(path, recording) for path in self.filters]
        for file in opened:
            inputs.check_filter_length(len(file), file.rate)
        filters = [file[:] for file in opened]
        for file, taps in zip(opened, filters, strict=True):
            if not taps.any():
                raise ValueError(f"the source of {file.path} cannot be heard: its filter is all zeros")
        return filters or None


def _open_recording(path: Path, warn: files.Warn = warnings.warn) -> AudioFile:
    recording = AudioFile(path, warn)
    inputs.check_rate(recording.rate)
    inputs.check_channels(recording.channels)
    return recording


def _open_beside(path: Path, recording: AudioFile, warn: files.Warn = warnings.warn) -> AudioFile:
    file = AudioFile(path, warn)
    if file.rate != recording.rate:
        raise ValueError(f"{path} is at {file.rate} Hz but {recording.path} is at {recording.rate} Hz")
    if file.channels != recording.channels:
        raise ValueError(f"{path} has {file.channels} channels but {recording.path} has {recording.channels}")
    return file


def _with_progress(pieces: Iterable[fitting.Signals], recording: AudioFile) -> Iterator[fitting.Signals]:
    """The bar counts seconds of audio, and shows only on a terminal."""
    layout = "{l_bar}{bar}| {n:.0f} of {total:.0f} s [{elapsed}<{remaining}]"
    seconds = len(recording) / recording.rate
    with tqdm(desc=recording.path.name, total=seconds, bar_format=layout, leave=False, disable=None) as bar:
        for piece in pieces:
            bar.update(min(len(piece[0]) / recording.rate, seconds - bar.n))
            yield piece
