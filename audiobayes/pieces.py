"""One block of a recording once it is fitted: which channels each fit served, and how the rest are rebuilt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from audiobayes.analysis import Parts, Rendering
from audiobayes.audio import channels
from audiobayes.audio.channels import Audio
from audiobayes.audio.stft import STFT
from audiobayes.inference.driver import Fit

REBUILDING_WINDOW = 0.256  # seconds


class Group(NamedTuple):
    """Channels that are fitted together."""

    taken: Int[np.ndarray, " taken"]
    live: Bool[np.ndarray, " taken"]  # the others are muted
    served: Bool[np.ndarray, " taken"]  # whose output comes from this fit

    @classmethod
    def without(cls, broken: Bool[np.ndarray, " channels"]) -> "Group":
        return cls(np.arange(len(broken)), ~broken, ~broken)

    def of(self, audio: Audio) -> Audio:
        return audio if self.live.all() and len(self.taken) == audio.shape[1] else audio[:, self.taken] * self.live


class Fitted(NamedTuple):
    group: Group
    rendering: Rendering
    fit: Fit

    def mean(self, other: Audio | None = None) -> Parts:
        data = None if other is None else self.rendering.spectrum(self.group.of(other))  # type: ignore[attr-defined]
        return self.rendering.audio(self.fit.inferred.means(self.rendering.count, data))

    def draw(self, seed: int, index: int) -> Parts:
        white = self.rendering.white(self.fit.program, np.random.default_rng([seed, index]))
        return self.rendering.audio(self.fit.inferred.draw(seed, index, white))


class Repair(NamedTuple):
    """A channel that no fit served: the images at a sound microphone, filtered so that their sum is closest to it."""

    channel: int
    nearest: int
    stft: STFT
    gains: Complex[np.ndarray, "frequencies sources 1"]

    @classmethod
    def of(cls, channel: int, sound: np.ndarray, audio: Audio, parts: Parts, rate: int) -> "Repair":
        nearest, stft = (
            sound[np.abs(channels.correlations(audio)[channel, sound]).argmax()],
            STFT(rate, REBUILDING_WINDOW),
        )
        known = stft.analyse(parts[..., nearest].T.astype(float))
        target = stft.analyse(audio[:, [channel]] - audio[:, channel].mean())
        return cls(int(channel), int(nearest), stft, np.linalg.pinv(known, rtol=1e-4) @ target)

    def images(self, parts: Parts) -> Float[np.ndarray, "sources samples"]:
        return self.stft.synthesise(self.stft.analyse(parts[..., self.nearest].T) * self.gains.mT, parts.shape[1]).T


@dataclass(frozen=True, repr=False)
class Piece:
    audio: Audio
    parts: Parts  # the posterior mean
    fits: tuple[Fitted, ...] = ()  # none for silence
    repairs: tuple[Repair, ...] = ()
    kept_noise: float = 0.0  # the share of the residual that an attenuation limit leaves in the speech
    routes: Float[np.ndarray, "outputs sources"] | None = None  # that match its sources with earlier blocks'

    @classmethod
    def of(cls, audio: Audio, rate: int, fits: Sequence[Fitted], kept_noise: float) -> "Piece":
        piece = cls(audio, np.empty(0), tuple(fits), (), kept_noise)
        parts = piece.combine(Fitted.mean)
        served = np.concatenate([each.group.taken[each.group.served] for each in fits])
        missing = [channel for channel in range(audio.shape[1]) if channel not in served and np.ptp(audio[:, channel])]
        repairs = tuple(Repair.of(channel, served, audio, parts, rate) for channel in missing)
        piece = replace(piece, repairs=repairs)
        return replace(piece, parts=piece._repaired(parts))

    def routed(self, routes: Float[np.ndarray, "outputs sources"]) -> "Piece":
        return replace(self, parts=np.tensordot(routes.astype(self.parts.dtype), self.parts, 1), routes=routes)

    def combine(self, render: Callable[[Fitted], Parts], audio: Audio | None = None) -> Parts:
        """Put together what `render` makes of each fit, just as the means were."""
        if not self.fits:
            return np.zeros_like(self.parts)
        audio = self.audio if audio is None else audio
        for number, fitted in enumerate(self.fits):
            own, (taken, _, served) = render(fitted).astype(self.audio.dtype, copy=False), fitted.group
            if len(taken) == audio.shape[1] and number == 0:
                parts = own
                parts[..., np.flatnonzero(~served)] = 0
                continue
            parts = np.zeros((len(own), *audio.shape), own.dtype) if number == 0 else parts
            parts[..., taken[served]] = own[..., served]
        parts = self._repaired(parts + self.kept_noise * (audio - parts) if self.kept_noise else parts)
        return parts if self.routes is None else np.tensordot(self.routes.astype(parts.dtype), parts, 1)

    def _repaired(self, parts: Parts) -> Parts:
        for repair in self.repairs:
            parts[..., repair.channel] = repair.images(parts) * self.audio.any(1)
        return parts
