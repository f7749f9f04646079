"""The jobs' only calls into the fitting code. JAX loads here, once the options and the files have passed."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from audiobayes.audio.blocks import Loudest, join
from audiobayes.audio.files import AudioFile

type Signals = list[Float[np.ndarray, "samples channels"]]  # the next samples of each output


@dataclass(frozen=True)
class Work:
    """A fit that runs as its `pieces` are taken."""

    recording: AudioFile
    pieces: Iterator[Signals]
    loudest: Loudest[Any]

    def write_report(self, path: Path, command: str, overwrite: bool) -> None:
        """Call it once every piece is taken."""
        from audiobayes.report import write_report

        start, seconds = self.loudest.block.start / self.recording.rate, len(self.recording) / self.recording.rate
        result = replace(self.loudest.result, settings=command)
        write_report(result, path, self.recording.path.name, overwrite, start=start, seconds=seconds)


def denoising(recording: AudioFile, noise: AudioFile | None, options: dict[str, Any]) -> Work:
    """Its one output is the speech."""
    from audiobayes.block_denoising import denoised_blocks
    from audiobayes.denoising import NOISE_SECONDS, denoise

    clip = noise[: NOISE_SECONDS * recording.rate] if noise else None
    results = denoised_blocks(inspect.unwrap(denoise), recording, recording.rate, noise=clip, **options)
    loudest = Loudest(results, lambda result: result.speech)
    return Work(recording, ([speech] for speech in join(loudest)), loudest)


def separation(recording: AudioFile, filters: list[np.ndarray] | None, options: dict[str, Any]) -> Work:
    """Its outputs are the dry sources if there are filters, then the images, then the residual."""
    from audiobayes.block_separation import packed, separated_blocks, unpacked

    loudest = Loudest(separated_blocks(recording, recording.rate, filters, **options), packed)

    def pieces() -> Iterator[Signals]:
        mixture, start = recording.reopened(), 0
        for piece in join(loudest):
            images, sources = unpacked(piece, recording.channels)
            residual = mixture[start : (start := start + images.shape[1])] - images.sum(0)
            yield [*([] if sources is None else sources[..., None]), *images, residual]

    return Work(recording, pieces(), loudest)
