"""Blind separation as a task for the pipeline."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from audiobayes.analysis import FromSpectrum, Parts, Prepared
from audiobayes.audio import channels
from audiobayes.audio.blocks import Block
from audiobayes.audio.channels import Audio
from audiobayes.audio.framing import Framing
from audiobayes.audio.stft import STFT
from audiobayes.inference.driver import Fit
from audiobayes.inference.e_step import EStep
from audiobayes.models.blind import multichannel_nmf
from audiobayes.models.impulses import stable
from audiobayes.models.spectra import nmf
from audiobayes.pieces import Group, Piece
from audiobayes.pipeline import Task
from audiobayes.recipes import Recipe
from audiobayes.separation import matching
from audiobayes.separation.blind_guess import blind_guess, strongest_directions

RECIPE, ONE_MICROPHONE = Recipe(multichannel_nmf, 15), Recipe(multichannel_nmf, 60)
MOST_DIRECTIONS = 6  # kept from a larger array, unless there are more sources; the cost grows with their square
CLIPPED_SHARE = 0.02  # clustering by direction suffers sooner than a fit with known filters
SHORTEST, OVERLAP_SECONDS = 0.5, 2  # seconds


@dataclass(frozen=True)
class BlindSeparation(Task):
    """The fields are the options of `separate`, checked."""

    shortest_block = 8.1

    rate: int
    sources: int
    model: Callable[..., Any] | None = None
    alpha: float | None = None
    e_step: EStep | None = None
    iterations: int | None = None
    window: float | None = None
    seed: int = 0

    @property
    def overlap(self) -> int:
        return round(OVERLAP_SECONDS * self.rate)

    def values(self, samples: int, channels: int) -> float:
        directions = min(channels, max(MOST_DIRECTIONS, self.sources))
        return samples * (directions**2 + 6 * channels + 2 * self.sources * (channels + 3))

    def blocks(self, samples: int, channels: int) -> list[Block]:
        if samples < SHORTEST * self.rate:
            raise ValueError(f"blind separation needs at least {SHORTEST} s of audio, not {samples / self.rate:.3g} s")
        return super().blocks(samples, channels)

    def silence(self, audio: Audio) -> Parts | None:
        is_blip = np.sum(audio.any(1)) < SHORTEST / 2 * self.rate  # which has too few frames to cluster
        return np.zeros((self.sources, *audio.shape), audio.dtype) if is_blip else None

    def groups(self, audio: Audio) -> list[list[Group]]:
        dead = channels.dead(audio, self.rate)
        broken = channels.broken(dead, channels.clipped(audio, CLIPPED_SHARE))
        # A clipped second channel still tells directions apart.
        return [[Group.without(broken if np.sum(~broken) >= 2 else channels.broken(dead))]]

    def prepare(self, audio: Audio, group: Group, block: Block, carried: Any) -> Prepared:
        window = _default_window(len(audio) / self.rate) if self.window is None else self.window
        framing = Framing.of(audio, STFT(self.rate, window))
        count = min(channels.distinct(audio, 1e-7), max(MOST_DIRECTIONS, self.sources))
        spectrum, directions = strongest_directions(framing.analyse(audio), count)
        clip = blind_guess(spectrum, framing.stft.frequencies, self.sources, self.seed)
        return Prepared((clip,), clip.heard, FromSpectrum(framing, self.sources, len(audio), directions))

    def fit(self, prepared: Prepared) -> Fit:
        is_mono = prepared.clip.spectrum.shape[-1] == 1
        recipe = (shipped := ONE_MICROPHONE if is_mono else RECIPE).serving(self.model, [shipped])
        if is_mono and recipe.model is shipped.model:  # with a richer spectrum, each source could explain it all
            recipe = recipe.with_parts(spectrum=functools.partial(nmf, rank=1))
        recipe = recipe.with_parts(impulses=self.alpha and stable(self.alpha))
        return recipe.fit(prepared.bind(recipe.model), self.e_step, self.iterations, self.seed)

    def link(self, piece: Piece, block: Block, carried: Any) -> tuple[Piece, Any]:
        heard = matching.covariances(piece.parts, self.rate)
        if carried is not None:
            known, ending = carried
            routes = matching.routes(known, heard, ending, piece.parts[:, : ending.shape[1]])
            piece, heard = piece.routed(routes), known + np.tensordot(routes, heard, 1)
        return piece, (heard, piece.parts[:, block.step :])


def _default_window(seconds: float) -> float:
    """As much of the room's response as leaves enough frames to cluster."""
    return 0.064 if seconds < 1 else 0.128 if seconds < 3 else 0.256
