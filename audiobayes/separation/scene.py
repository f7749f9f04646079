"""A recording and its filters in the units that the models expect, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import ndimage

from audiobayes.analysis import Parts, Rendering
from audiobayes.audio.convolution import Coefficients, Mixer, period_for
from audiobayes.audio.lapped import LappedTransform
from audiobayes.audio.stft import STFT
from audiobayes.inference.diagnostics.export import Axes
from audiobayes.inference.program import Program
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.distributions.sources import Sources


class Scene(NamedTuple):
    """The channels have unit power, and the filters unit energy."""

    mixture: Float[np.ndarray, "samples channels"]
    filters: Float[np.ndarray, "sources taps channels"]
    channel_gains: Float[np.ndarray, " channels"]  # zero for a dead channel
    source_gains: Float[np.ndarray, " sources"]

    @classmethod
    def normalise(cls, audio: np.ndarray, filters: Sequence[np.ndarray]) -> "Scene":
        mixture = audio.astype(float)
        channel_gains = np.sqrt(np.mean(mixture**2, axis=0))
        taps = max(256, 1 << (max(map(len, filters)) - 1).bit_length())
        stacked = np.stack([np.pad(each, ((0, taps - len(each)), (0, 0))) for each in filters])
        stacked = stacked * (_reciprocal(channel_gains) if channel_gains.any() else 1.0)
        source_gains = _reciprocal(np.sqrt(np.sum(stacked**2, axis=1).mean(-1)))
        mixture, stacked = mixture * _reciprocal(channel_gains), stacked * source_gains[:, None, None]
        return cls(mixture, stacked, channel_gains, source_gains)

    def padded(self, transforms: Sequence[LappedTransform]) -> tuple[np.ndarray, Bool[np.ndarray, "samples 1"]]:
        """The mixture at the longest length that shares its compilation, and which of those samples were recorded."""
        recorded, taps = len(self.mixture), self.filters.shape[1]
        samples = period_for(recorded + taps, transforms) - taps
        return np.pad(self.mixture, ((0, samples - recorded), (0, 0))), np.arange(samples)[:, None] < recorded


@dataclass(frozen=True)
class FromFilters(Rendering):
    filters: Float[np.ndarray, "sources taps channels"]  # those of the `Scene`, as are the gains
    channel_gains: Float[np.ndarray, " channels"]
    source_gains: Float[np.ndarray, " sources"]
    transforms: tuple[LappedTransform, ...] | STFT
    sounding: Bool[np.ndarray, " samples"]  # false in digital silence
    kept: Bool[np.ndarray, " samples"]  # false in the gaps that the model did not see
    tails: Float[np.ndarray, "sources samples channels"]  # the reverberation of what was played before

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.filters)

    @property
    def axes(self) -> Axes | None:
        return Axes.of(self.transforms, int(self.kept.sum())) if isinstance(self.transforms, STFT) else None

    def audio(self, sources: Sources) -> Parts:
        samples, (images, dry, coefficients) = int(self.kept.sum()), jax.device_get(sources)
        if isinstance(stft := self.transforms, STFT):
            images, dry = (np.stack([stft.synthesise(each, samples) for each in part]) for part in (images, dry))
        elif images is None:
            images, dry = jax.device_get(_signals(stft, self.filters, coefficients))
        parts = np.zeros((self.count, len(self.kept), len(self.channel_gains) + 1))
        parts[:, self.kept, :-1] = images[:, :samples] * self.channel_gains
        parts[:, self.kept, -1] = dry[:, :samples] * self.source_gains[:, None]
        parts[:, np.flatnonzero(self.kept)[: self.tails.shape[1]], :-1] += self.tails
        if not self.sounding.all():
            # A source is silent where the recording is, unless its filter could delay it until after the gap.
            taps = int(np.flatnonzero(self.filters.any((0, 2))).max()) + 1
            parts[..., :-1] *= self.sounding[:, None]
            parts[..., -1] *= ndimage.maximum_filter1d(self.sounding, taps, origin=-(taps // 2), mode="nearest")
        return parts

    def white(self, program: Program, rng: np.random.Generator) -> Any:
        if not isinstance(self.transforms, STFT):
            return None
        _, frames, channels = program.outline[program.observed[0]]["value"].shape
        noise = rng.standard_normal((frames * self.transforms.hop, channels, self.count + 1), np.float32)
        return np.moveaxis(self.transforms.analyse(noise)[:, :frames], -1, 0)


@compiled(0)
def _signals(
    transforms: tuple[LappedTransform, ...], filters: Array, coefficients: Coefficients
) -> tuple[Array, Array]:
    mixer = Mixer.of(filters, transforms, [group.shape for group in coefficients])
    return mixer.images(coefficients).mT, mixer.sources(coefficients)


def _reciprocal(gains: np.ndarray) -> np.ndarray:
    return np.divide(1, gains, out=np.zeros_like(gains), where=gains > 0)
