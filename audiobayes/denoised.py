"""The result of `denoise`."""

import os
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Complex, Float
from numpy.typing import ArrayLike

from audiobayes.audio.framing import Framing
from audiobayes.audio_draws import AudioSampler, check_count, credible_band
from audiobayes.inference.driver import Fit
from audiobayes.inference.diagnostics.export import Axes
from audiobayes.inference.impulses.e_step import ImpulseEStep
from audiobayes.inputs import as_audio
from audiobayes.notebook_view import players
from audiobayes.report import TITLE, write_report

if TYPE_CHECKING:
    from xarray import DataTree


@dataclass(frozen=True, repr=False)
class Denoised:
    """`speech` and `residual` are shaped like the input, and sum to it."""

    audio: Float[np.ndarray, "samples *channels"]  # the input, as floating point
    framing: Framing  # whose samples go on into the noise clip, if one was given
    fit: Fit
    kept_noise: float  # the share of the residual that the attenuation limit leaves in the speech
    settings: str = field(default="", kw_only=True)  # the call that gave this result

    @property
    def rate(self) -> int:
        return self.framing.stft.rate

    @cached_property
    def speech(self) -> Float[np.ndarray, "samples *channels"]:
        return self.apply(self.audio)

    @cached_property
    def residual(self) -> Float[np.ndarray, "samples *channels"]:
        return self.audio - self.speech

    @cached_property
    def mono(self) -> Float[np.ndarray, " samples"]:
        """The speech in one channel, along its strongest direction, with the first live microphone's phase and gain."""
        return self.apply(self.audio, mono=True)

    def apply(self, other: ArrayLike, mono: bool = False) -> Float[np.ndarray, "samples *channels"]:
        """Pass another signal of the input's shape through the filter that was fitted to the input."""
        audio = as_audio(other, self.rate)
        if audio.shape != self.audio.reshape(len(self.audio), -1).shape:
            raise ValueError(f"the filter was fitted to audio shaped {self.audio.shape}, not {np.shape(other)}")
        spectrum = self.framing.analyse(np.pad(audio, ((0, len(self.framing.sounding) - len(audio)), (0, 0))))
        speech = np.asarray(self._engine.source_mean(self.fit.program, self.fit.params, self.fit.state, 0, spectrum))
        speech = self.framing.synthesise(self._beamform(speech) if mono else speech)[: len(audio)]
        speech = speech + self.kept_noise * (audio - speech)
        return speech[:, self._first_live] if mono else speech.reshape(self.audio.shape)

    @property
    def axes(self) -> Axes:
        """The time and frequency of each bin that the model saw."""
        return self._sampler.axes

    def posterior(self, chains: int = 4, draws: int = 1000, **options: Any) -> "DataTree":
        """Chains of the impulses for ArviZ, in seconds and hertz. The options are those of `inference.posterior`."""
        return self.fit.posterior(chains, draws, axes=self.axes, **options)

    def draws(self, count: int = 20, *, seed: int = 0) -> Float[np.ndarray, "draws samples *channels"]:
        """Independent posterior draws of the speech at the fitted parameters. They average to `speech`."""
        check_count(count)
        draws = np.stack([self._sampler(seed, index)[0][0] for index in range(count)])
        return draws + self.kept_noise * (self.audio - draws)

    def credible_band(
        self, probability: float = 0.9, count: int = 20, *, seed: int = 0
    ) -> tuple[Float[np.ndarray, "samples *channels"], Float[np.ndarray, "samples *channels"]]:
        """Lower and upper signals, between which each sample of the speech lies with that posterior probability."""
        return credible_band(partial(self.draws, seed=seed), probability, count)

    def report(self, path: str | os.PathLike[str], title: str = TITLE, overwrite: bool = False) -> None:
        """Write one HTML page with players, spectrograms, diagnostics and the settings."""
        write_report(self, path, title, overwrite)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a netCDF file that `audiobayes.load` opens."""
        from audiobayes.storage import save

        save(self, path, overwrite)

    def __repr__(self) -> str:
        seconds, channels = len(self.audio) / self.rate, self.audio[0].size
        return f"Denoised {seconds:.3g} s of {channels}-channel audio at {self.rate:g} Hz. {self.fit!r}"

    def _repr_html_(self) -> str:
        return players(repr(self), {"Input": self.audio, "Speech": self.speech, "Residual": self.residual}, self.rate)

    @cached_property
    def _sampler(self) -> AudioSampler:
        return AudioSampler(self.fit, self.framing, (1, *self.audio.shape))

    def _beamform(self, speech: Complex[np.ndarray, "frequencies frames channels"]) -> np.ndarray:
        covariance = self._engine.source_covariance(self.fit.program, self.fit.params, self.fit.state, 0)
        direction = np.linalg.eigh(covariance).eigenvectors[..., -1:]
        return speech @ direction.conj() * direction.mT

    @property
    def _first_live(self) -> int:
        return int(np.argmax(np.ptp(self.audio.reshape(len(self.audio), -1), axis=0) > 0))

    @property
    def _engine(self) -> ImpulseEStep:
        assert isinstance(self.fit.e_step, ImpulseEStep)
        return self.fit.e_step
