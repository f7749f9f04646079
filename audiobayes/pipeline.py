"""Cut a recording into blocks, mute broken channels, fit, rebuild and join: once, for every task, array and file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from audiobayes.analysis import Parts, Prepared
from audiobayes.audio.blocks import Block, Recording, cut, join
from audiobayes.audio.channels import Audio
from audiobayes.inference.driver import Fit
from audiobayes.pieces import Fitted, Group, Piece

BLOCK_SECONDS = (32.7, 24.5, 16.3, 12.2, 8.1, 4.0, 2.0)  # each just under a length that recordings are padded to
USUAL_VALUES, MOST_VALUES = 9e7, 1.3e8  # by a task's count; a fit then peaks at about 2 GB, or 3


class Task(ABC):
    """What to do with each block: settings only, as a frozen dataclass."""

    shortest_block: ClassVar[float]  # seconds
    rate: int
    kept_noise = 0.0

    @property
    @abstractmethod
    def overlap(self) -> int:
        """Samples that a block shares with the next."""

    @abstractmethod
    def values(self, samples: int, channels: int) -> float:
        """In proportion to the memory that a block takes."""

    @abstractmethod
    def silence(self, audio: Audio) -> Parts | None:
        """The parts of a block that has nothing to fit."""

    @abstractmethod
    def groups(self, audio: Audio) -> list[list[Group]]:
        """The fits to make. Where there are alternatives, the one with the highest objective is kept."""

    @abstractmethod
    def prepare(self, audio: Audio, group: Group, block: Block, carried: Any) -> Prepared:
        """The first guess for one group's channels."""

    @abstractmethod
    def fit(self, prepared: Prepared) -> Fit: ...

    def link(self, piece: Piece, block: Block, carried: Any) -> tuple[Piece, Any]:
        """Make a block agree with those before it, and say what to carry to the next."""
        return piece, None

    def blocks(self, samples: int, channels: int) -> list[Block]:
        """As long as memory allows. Raises `ValueError` if even the shortest would take too much."""
        least = max(int(self.shortest_block * self.rate), 2 * self.overlap)
        lengths = [int(self.rate * seconds) for seconds in BLOCK_SECONDS]
        roomy = (each for each in lengths if each > least and self.values(min(each, samples), channels) <= USUAL_VALUES)
        blocks = cut(samples, next(roomy, least), self.overlap)
        if (excess := self.values(blocks[0].length, channels) / MOST_VALUES) > 1:
            raise ValueError(
                f"this fit would pass the limit of 4 GB of memory, at about {4 * excess:.1f} GB: "
                "use fewer channels or sources, shorter filters or a lower sample rate"
            )
        return blocks


def fit_blocks(task: Task, recording: Recording) -> Iterator[tuple[Block, Piece]]:
    blocks, carried = task.blocks(*recording.shape), None
    for block in blocks:
        piece = _fit_block(task, recording[block.span], block, carried)
        if len(blocks) > 1:
            piece, carried = task.link(piece, block, carried)
        yield block, piece
        del piece  # or its arrays would stay in memory through the next fit


class Run:
    """Iterating yields the joined parts, stretch by stretch. Of the fits, which together would fill memory, it keeps
    the loudest to stand for them all."""

    block: Block
    piece: Piece

    def __init__(self, task: Task, recording: Recording) -> None:
        task.blocks(*recording.shape)  # so that a refusal comes before any work
        self.task, self.recording = task, recording

    def __iter__(self) -> Iterator[Parts]:
        return join(self._parts())

    def _parts(self) -> Iterator[tuple[Block, Parts]]:
        most = -1.0
        for block, piece in fit_blocks(self.task, self.recording):
            parts = piece.parts
            if (level := float(parts.std(dtype=float)) if block.length < self.recording.shape[0] else 0) > most:
                most, self.block, self.piece = level, block, piece
            del piece
            yield block, parts


def _fit_block(task: Task, audio: Audio, block: Block, carried: Any) -> Piece:
    if (silence := task.silence(audio)) is not None:
        return Piece(audio, silence)

    def fit(group: Group) -> Fitted:
        prepared = task.prepare(group.of(audio), group, block, carried)
        return Fitted(group, prepared.rendering, task.fit(prepared))

    fits = [max(map(fit, choices), key=lambda each: each.fit.objective[-1]) for choices in task.groups(audio)]
    return Piece.of(audio, task.rate, fits, task.kept_noise)


def prepare_whole(task: Task, audio: Audio) -> Prepared:
    if len(task.blocks(*audio.shape)) > 1:
        raise ValueError(
            f"{len(audio) / task.rate:.1f} s of this audio is more than one fit holds: prepare a shorter clip"
        )
    return task.prepare(audio, Group.without(np.zeros(audio.shape[1], bool)), Block(0, len(audio), 0), None)
