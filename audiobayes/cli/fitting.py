"""The jobs' only calls into the fitting code. JAX loads here, once the options and the files have passed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from audiobayes.audio.blocks import Block
from audiobayes.audio.files import AudioFile

type Signals = list[Float[np.ndarray, "samples channels"]]  # the next samples of each output


@dataclass(frozen=True)
class Work:
    """A fit that runs as its `pieces` are taken."""

    recording: AudioFile
    pieces: Iterator[Signals]
    run: Any  # the pipeline's
    view: Any  # the class of its result

    def write_report(self, path: Path, command: str, overwrite: bool) -> None:
        """Call it once every piece is taken."""
        from audiobayes.display.report import write_report

        piece, block, rate = self.run.piece, self.run.block, self.recording.rate
        result = self.view(piece.audio, rate, piece.parts, piece, Block(0, block.length, 0), settings=command)
        name, seconds = self.recording.path.name, len(self.recording) / rate
        write_report(result, path, name, overwrite, start=block.start / rate, seconds=seconds)


def denoising(recording: AudioFile, noise: AudioFile | None, options: dict[str, Any]) -> Work:
    """Its one output is the speech."""
    from audiobayes.denoising import api
    from audiobayes.pipeline import Run

    clip = noise[: api.NOISE_SECONDS * recording.rate] if noise else None
    run = Run(api.denoising(recording.shape, recording.rate, noise=clip, **options), recording)
    return Work(recording, (list(parts) for parts in run), run, api.Denoised)


def separation(recording: AudioFile, filters: list[np.ndarray] | None, options: dict[str, Any]) -> Work:
    """Its outputs are the dry sources if there are filters, then the images, then the residual."""
    from audiobayes.pipeline import Run
    from audiobayes.separation import api

    run = Run(api.separation(recording.shape, recording.rate, filters, **options), recording)

    def pieces() -> Iterator[Signals]:
        mixture, start = recording.reopened(), 0
        for parts in run:
            images, sources = np.split(parts, [recording.channels], axis=-1)
            residual = mixture[start : (start := start + images.shape[1])] - images.sum(0)
            yield [*(sources if filters else []), *images, residual]

    return Work(recording, pieces(), run, api.Separated)
