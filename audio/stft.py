"""The short-time Fourier transform, with perfect reconstruction and no delay."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

OVERLAP = 4  # frames that cover each sample


@dataclass(frozen=True)
class STFT:
    """Hann-windowed frames at 75 % overlap, scaled so that white noise of unit variance has unit power."""

    rate: int
    seconds: float = 0.064

    def __post_init__(self) -> None:
        if not 0.001 <= self.seconds <= 4:
            raise ValueError(f"the window must be from 0.001 to 4 seconds long, not {self.seconds}")

    @property
    def hop(self) -> int:
        return fft.next_fast_len(max(1, round(self.seconds * self.rate / OVERLAP)), real=True)

    @property
    def length(self) -> int:
        return OVERLAP * self.hop

    @property
    def window(self) -> Float[np.ndarray, " length"]:
        hann = np.sin(np.pi * np.arange(self.length) / self.length) ** 2
        return (hann / np.linalg.norm(hann)).astype(np.float32)

    @property
    def frequencies(self) -> Float[np.ndarray, " frequencies"]:
        """Centre of each bin, in hertz."""
        return fft.rfftfreq(self.length, 1 / self.rate)

    def times(self, frames: int) -> Float[np.ndarray, " frames"]:
        """Centre of each frame, in seconds. The first frames start before the audio does."""
        return (np.arange(frames) + 1 - OVERLAP / 2) * self.hop / self.rate

    def analyse(self, audio: Float[Any, "samples *channels"]) -> Complex[Any, "frequencies frames *channels"]:
        """Of a NumPy or a JAX array, and of the same kind."""
        xp, transforms = _libraries(audio)
        lead = self.length - self.hop
        padding = [(0, 0)] * (audio.ndim - 1) + [(lead, lead + -len(audio) % self.hop)]
        hops = xp.pad(audio.T, padding).reshape(*audio.shape[:0:-1], -1, self.hop)
        count = hops.shape[-2] - OVERLAP + 1
        frames = xp.concatenate([hops[..., k : k + count, :] for k in range(OVERLAP)], axis=-1)
        frames *= self.window
        return transforms.rfft(frames).T

    def synthesise(
        self, spectrum: Complex[Any, "frequencies frames *channels"], samples: int
    ) -> Float[Any, "samples *channels"]:
        xp, transforms = _libraries(spectrum)
        frames = transforms.irfft(spectrum.T, self.length) * (self.window * self.hop)
        quarters = frames.reshape(*frames.shape[:-1], OVERLAP, self.hop)
        hops = quarters.shape[-3] - OVERLAP + 1
        audio = sum(quarters[..., OVERLAP - 1 - k :, k, :][..., :hops, :] for k in range(OVERLAP))
        return xp.reshape(audio, (*frames.shape[:-2], -1))[..., :samples].T


def _libraries(array: Any) -> tuple[Any, Any]:
    """Training differentiates through the transform. For NumPy's arrays, SciPy's is the faster one."""
    xp = array.__array_namespace__()
    return xp, fft if xp is np else xp.fft
