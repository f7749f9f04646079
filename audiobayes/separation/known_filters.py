"""Separation with known filters as a task for the pipeline, and the recipes behind its `method=`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

from audiobayes.analysis import Parts, Prepared
from audiobayes.audio.blocks import Block
from audiobayes.audio.channels import Audio
from audiobayes.audio.framing import Framing
from audiobayes.audio.lapped import MDCT, OFSTFT
from audiobayes.audio.stft import STFT
from audiobayes.inference.convolutive.expectation_propagation import ExpectationPropagation
from audiobayes.inference.convolutive.mean_field import ConvolutiveMeanField
from audiobayes.inference.convolutive.narrowband import Narrowband
from audiobayes.inference.convolutive.sparse_mode import SparseMode
from audiobayes.inference.driver import Fit
from audiobayes.inference.e_step import EStep
from audiobayes.models.convolutive import gaussian_sources, sparse_sources, student_sources
from audiobayes.models.narrowband import narrowband_sources
from audiobayes.pieces import Group, Piece
from audiobayes.pipeline import Task
from audiobayes.recipes import Recipe
from audiobayes.separation import faults
from audiobayes.separation.scene import FromFilters, Scene

TRANSFORMS = {"mdct": MDCT, "ofstft": OFSTFT}
OVERLAP_SECONDS = 1  # and the filters' length


class Method(NamedTuple):
    recipe: Recipe
    window: float  # seconds
    transform: str | None  # None for the STFT


METHODS = {
    "expectation-propagation": Method(
        Recipe(student_sources, 100, ExpectationPropagation(coloured=True)), 0.064, "mdct"
    ),
    "mean-field": Method(Recipe(gaussian_sources, 100, ConvolutiveMeanField()), 0.064, "mdct"),
    "narrowband": Method(Recipe(narrowband_sources, 100, Narrowband()), 0.128, None),
    "sparse": Method(Recipe(sparse_sources, 300, SparseMode(coloured=True)), 0.128, "ofstft"),
}


@dataclass(frozen=True)
class FilteredSeparation(Task):
    """The fields are the options of `separate`, checked."""

    shortest_block = 8.1

    rate: int
    filters: Sequence[Float[np.ndarray, "taps channels"]]
    method: str | None = None
    model: Callable[..., Any] | None = None
    transform: str | None = None
    frame_overlap: float = 0.5
    window: float | Sequence[float] | None = None
    e_step: EStep | None = None
    iterations: int | None = None
    seed: int = 0

    @property
    def taps(self) -> int:
        return max(map(len, self.filters))

    @property
    def overlap(self) -> int:
        return self.taps + round(OVERLAP_SECONDS * self.rate)

    def values(self, samples: int, channels: int) -> float:
        redundancy = 1 if (self.transform or self._method.transform) == "mdct" else 1 / (1 - self.frame_overlap)
        return (samples + 2 * self.taps) * (
            channels * (channels + 6) + 2 * len(self.filters) * (channels + 3 * redundancy)
        )

    def silence(self, audio: Audio) -> Parts | None:
        shape = len(self.filters), len(audio), audio.shape[1] + 1
        return None if np.ptp(audio, axis=0).any() else np.zeros(shape, audio.dtype)

    def groups(self, audio: Audio) -> list[list[Group]]:
        broken = faults.broken_for(self.filters, audio[self._sounding(audio)], self.rate)
        return [[Group.without(muted) for muted in faults.one_of_each_copy(audio, broken, self.filters)]]

    def prepare(self, audio: Audio, group: Group, block: Block, carried: Any) -> Prepared:
        """Each block starts in the reverberation of earlier sounds, which the block before has heard to their end."""
        sounding = self._sounding(audio)
        kept = faults.outside_cuts(audio, sounding, self.rate)
        mixture = (audio - faults.offset(audio[sounding]) * sounding[:, None])[kept]
        tails = np.zeros((1, 0, 1), audio.dtype) if carried is None else carried[:, : len(mixture)] * group.live
        mixture[: tails.shape[1]] -= tails.sum(0)
        scene, name = Scene.normalise(mixture, self.filters), self.transform or self._method.transform
        windows = _window_lengths(self._method.window if self.window is None else self.window, self.rate)
        transforms = tuple(TRANSFORMS[name or "mdct"](length, self.frame_overlap) for length in windows)
        padded, recorded = scene.padded(transforms)
        if name is not None:
            return Prepared(
                (padded, scene.filters, transforms),
                recorded,
                FromFilters(*scene[1:], transforms, sounding, kept, tails),
            )
        stft = STFT(self.rate, windows[0] / self.rate)
        spectrum = stft.analyse(padded)
        responses = fft.rfft(scene.filters, stft.length, axis=1)  # what lasts longer than a window is lost
        return Prepared(
            (spectrum, responses), spectrum.any((0, 2)), FromFilters(*scene[1:], stft, sounding, kept, tails)
        )

    def fit(self, prepared: Prepared) -> Fit:
        """To name a method is to name its engine."""
        recipe = self._method.recipe.serving(self.model, [each.recipe for each in METHODS.values()])
        named = self.e_step or (recipe.e_step if self.method else None)
        return recipe.fit(prepared.bind(recipe.model), named, self.iterations, self.seed)

    def link(self, piece: Piece, block: Block, carried: Any) -> tuple[Piece, Any]:
        return piece, tails_of(piece.parts[:, : block.step, -1], self.filters)

    @property
    def _method(self) -> Method:
        return METHODS[self.method or "expectation-propagation"]

    def _sounding(self, audio: Audio) -> np.ndarray:
        return Framing.of(audio, STFT(self.rate)).sounding


def tails_of(sources: Float[np.ndarray, "sources samples"], filters: Sequence[np.ndarray]) -> np.ndarray:
    """What the microphones go on hearing after `sources` stop."""
    taps = max(map(len, filters))
    responses = np.stack([fft.rfft(each, 2 * taps, axis=0) for each in filters])
    return fft.irfft(fft.rfft(sources[:, -taps:], 2 * taps)[..., None] * responses, axis=1)[:, taps:]


def _window_lengths(window: float | Sequence[float], rate: int) -> list[int]:
    """In samples. The shortest is rounded to suit the FFT, and the others to powers of two times it."""
    seconds = np.atleast_1d(np.asarray(window, float))
    shortest = 16 * fft.next_fast_len(max(1, round(seconds.min() * rate / 16)), real=True)
    return [shortest << round(math.log2(each / seconds.min())) for each in seconds]
