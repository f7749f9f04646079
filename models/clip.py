"""What a denoising model is given."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Complex, Float


def heard_frames(spectrum: Any) -> Any:
    return True if spectrum is None else (spectrum != 0).any((0, 2))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clip:
    """A noisy spectrum, with first guesses at its speech and noise. A model uses whichever of them it likes.

    Attributes:
        spectrum: (frequencies, frames, channels), complex, with each channel at unit power. None to draw one.
        activity: (frames,): 1 where the talker may be speaking, and 0 where not.
        noise_scale: (frequencies, 1): the noise's power per channel, before any impulse.
        basis: (frequencies, channels, channels), complex: makes the noise white and the speech diagonal.
        speech_gains: (frequencies, channels): the speech's usual power over the noise's, in that basis.
        speech_power: (frequencies, frames): what the speech prior expects, as a multiple of those gains.
        spacing: Hertz between frequencies.
        pauses: (frames,): how much each frame says about the noise alone; 0 where there is speech.
        noise_power: (frequencies, frames): what the prior expects of the noise, as a multiple of its usual power.
        doubt: (frequencies, frames), from 0 to 1: the part of that which the prior leaves for the data to decide.
        correction: (frequencies, frames, channels), complex: the gains behind `offset`.
    """

    spectrum: Complex[ArrayLike, "frequencies frames channels"] | None
    activity: Float[ArrayLike, " frames"]
    noise_scale: Float[ArrayLike, "frequencies 1"]
    basis: Complex[ArrayLike, "frequencies channels channels"]
    speech_gains: Float[ArrayLike, "frequencies channels"]
    speech_power: Float[ArrayLike, "frequencies frames"]
    spacing: float = field(metadata={"static": True})
    pauses: Float[ArrayLike, " frames"] | None = None
    noise_power: Float[ArrayLike, "#frequencies #frames"] = 1.0
    doubt: Float[ArrayLike, "#frequencies #frames"] = 1.0
    correction: Complex[ArrayLike, "frequencies frames channels"] | None = None

    @property
    def offset(self) -> Any:
        """Shaped like the spectrum, or 0: what the prior moves from the noise to the speech, which no variance could.

        It mends the phase, and keeps detail that is finer in time than the frames.
        """
        return 0 if self.correction is None or self.spectrum is None else self.correction * self.spectrum

    @property
    def heard(self) -> Any:
        """(frames,): false in padding and digital silence, which say nothing about the sources."""
        return heard_frames(self.spectrum)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(frequencies, frames, channels)"""
        frequencies, frames = np.shape(self.speech_power)
        return frequencies, frames, np.shape(self.basis)[-1]

    @classmethod
    def plain(cls, frequencies: int, frames: int, channels: int, spectrum: ArrayLike | None = None) -> Self:
        """A clip up to 8 kHz whose guesses are all 1, for drawing from a model and for fitting its draws."""
        basis = np.tile(np.eye(channels, dtype=complex), (frequencies, 1, 1))
        noise_scale, gains, power = (np.ones((frequencies, size)) for size in (1, channels, frames))
        return cls(spectrum, np.ones(frames), noise_scale, basis, gains, power, 8000 / max(frequencies - 1, 1))
