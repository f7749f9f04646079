"""Denoising as a task for the pipeline, and the recipes behind its `method=`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from audiobayes.analysis import FromSpectrum, Prepared
from audiobayes.audio import channels
from audiobayes.audio.blocks import Block
from audiobayes.audio.channels import Audio
from audiobayes.audio.framing import Framing
from audiobayes.audio.labels import Span
from audiobayes.audio.stft import STFT
from audiobayes.denoising.first_guess import first_guess
from audiobayes.inference.driver import Fit
from audiobayes.inference.e_step import EStep
from audiobayes.models.denoising import ARC_ALPHA, arc, gevd, guided, mwf
from audiobayes.models.impulses import stable
from audiobayes.pieces import Group
from audiobayes.pipeline import Task
from audiobayes.recipes import Recipe

RECIPES = {None: Recipe(guided, 2), "arc": Recipe(arc, 10), "mwf": Recipe(mwf, 2), "gevd": Recipe(gevd, 2)}
NOISE_SECONDS = 10  # of a noise clip are used
OVERLAP_SECONDS = 1
LEAST_DIFFERENCE = 1e-3  # of their power, for channels to say anything about direction
MOST_TOGETHER = 12  # channels in one fit, whose cost grows with their square


@dataclass(frozen=True)
class Denoising(Task):
    """The fields are the options of `denoise`, checked."""

    shortest_block = 2.0

    rate: int
    method: str | None = None
    model: Callable[..., Any] | None = None
    speech_spans: list[Span] | None = None
    noise: Audio | None = None
    attenuation_limit: float | None = None
    alpha: float | None = None
    prior: Any = None
    e_step: EStep | None = None
    iterations: int | None = None
    warm_up: int = 40
    window: float | None = None
    seed: int = 0

    @property
    def kept_noise(self) -> float:  # type: ignore[override]
        return 0.0 if self.attenuation_limit is None else 10 ** (-float(self.attenuation_limit) / 20)

    @property
    def overlap(self) -> int:
        return round(OVERLAP_SECONDS * self.rate)

    def values(self, samples: int, channels: int) -> float:
        together, extra = len(_shares(channels)[0]), 0 if self.noise is None else len(self.noise)
        return (samples + extra) * (together * (together + 6) + 4 * channels + 12)

    def silence(self, audio: Audio) -> None:
        return None

    def groups(self, audio: Audio) -> list[list[Group]]:
        """A clipped or hissing channel would spoil the others, so they are fitted without it, and it with them."""
        found = []
        for taken in _shares(audio.shape[1]):
            own = audio[:, taken]
            broken = channels.broken(channels.dead(own, self.rate), channels.clipped(own))
            if np.ptp(own[:, broken], axis=0).any():
                found += [[Group(taken, ~broken, ~broken)], [Group(taken, broken | ~broken, broken)]]
            else:  # the models themselves cope with silent channels
                found += [[Group(taken, *[np.ones(len(taken), bool)] * 2)]]
        return found

    def prepare(self, audio: Audio, group: Group, block: Block, carried: Any) -> Prepared:
        seconds, spans, joined = len(audio) / self.rate, _within(self.speech_spans, block, self.rate), audio
        stft = STFT(self.rate, _default_window(audio, seconds) if self.window is None else self.window)
        if self.noise is not None:  # a noise clip is one more stretch of the recording, known to hold no speech
            gap = np.zeros((stft.length, audio.shape[1]))
            joined = np.concatenate([audio, gap, group.of(self.noise)], dtype=audio.dtype)
            spans = [(0, seconds)] if spans is None else spans
        framing = Framing.of(joined, stft)
        clip = first_guess(joined, framing, self.prior, spans, self.alpha or ARC_ALPHA, len(audio))
        return Prepared((clip,), clip.heard, FromSpectrum(framing, 1, len(audio)))

    def fit(self, prepared: Prepared) -> Fit:
        recipe = RECIPES[self.method].serving(self.model, RECIPES.values())._replace(warm_up=self.warm_up)
        recipe = recipe.with_parts(impulses=self.alpha and stable(self.alpha))
        return recipe.fit(prepared.bind(recipe.model), self.e_step, self.iterations, self.seed)


def _shares(channels: int) -> list[np.ndarray]:
    return np.array_split(np.arange(channels), -(-channels // MOST_TOGETHER))


def _default_window(audio: Audio, seconds: float) -> float:
    """A long window holds more of a room's response, which helps a spatial model, given enough frames."""
    if seconds < 1.5 or channels.distinct(audio, LEAST_DIFFERENCE) == 1:
        return 0.064
    return 0.128 if seconds < 3 else 0.256 if seconds < 6 else 0.512


def _within(spans: list[Span] | None, block: Block, rate: int) -> list[Span] | None:
    if spans is None:
        return None
    first, last = block.start / rate, block.stop / rate
    return [(max(start - first, 0), min(end, last) - first) for start, end in spans if start < last and end > first]
