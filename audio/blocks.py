"""Cut a long recording into overlapping blocks, and join what is made of them without a seam."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
from jaxtyping import Float


class Recording(Protocol):
    """An array shaped (samples, channels), or an `AudioFile`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, span: slice, /) -> Float[np.ndarray, "samples channels"]: ...


@dataclass(frozen=True)
class Block:
    """Samples `start` to `stop` of a recording. The next block shares the last `overlap` of them."""

    start: int
    stop: int
    overlap: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def step(self) -> int:
        """Samples from this block's start to the next one's."""
        return self.length - self.overlap


def cut(samples: int, longest: int, overlap: int) -> list[Block]:
    """The fewest blocks of at most `longest` samples. They are equally long, so that none is too short to fit."""
    if samples <= longest:
        return [Block(0, samples, 0)]
    count = math.ceil((samples - overlap) / (longest - overlap))
    starts = [(samples - overlap) * index // count for index in range(count)]
    shared = [Block(start, following + overlap, overlap) for start, following in pairwise(starts)]
    return [*shared, Block(starts[-1], samples, 0)]


def join(
    parts: Iterable[tuple[Block, Float[np.ndarray, "*parts samples channels"]]],
) -> Iterator[Float[np.ndarray, "*parts step channels"]]:
    """Yield consecutive pieces of the whole, fading from each block into the next over their overlap.

    The two weights sum to 1, so parts that sum to the recording in each block still do.
    """
    ending = None
    for block, part in parts:
        piece = part[..., : block.step, :].copy()
        if ending is not None:
            overlap = ending.shape[-2]
            fading = np.cos(np.pi / 2 * (np.arange(overlap)[:, None] + 0.5) / overlap) ** 2
            piece[..., :overlap, :] += fading * (ending - piece[..., :overlap, :])
        ending = part[..., block.step : block.length, :]
        yield piece


def gather(pieces: Iterable[np.ndarray], samples: int) -> Float[np.ndarray, "*parts samples channels"]:
    """Concatenate what `join` yields, without holding it twice."""
    whole, start = np.empty(0), 0
    for piece in pieces:
        if start == 0:
            whole = np.empty_like(piece, shape=(*piece.shape[:-2], samples, piece.shape[-1]), order="C")
        whole[..., start : start + piece.shape[-2], :] = piece
        start += piece.shape[-2]
    return whole
