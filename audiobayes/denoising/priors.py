"""The learned prior on speech."""

import functools
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from numpy.typing import ArrayLike

from audiobayes.audio.files import atomic
from audiobayes.audio.framing import Framing
from audiobayes.audio.stft import STFT
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.inputs import as_audio
from audiobayes.models.networks import speech, speech_version_1
from audiobayes.models.networks.layers import Weights

SHIPPED = Path(__file__).parents[1] / "data" / "speech_prior.npz"
NETWORKS = {1: speech_version_1.listen, 2: speech.listen}  # by format


class Opinion(NamedTuple):
    """What a prior makes of a spectrum. Each array is shaped like it; a plain function gives only the first."""

    speech: Complex[Any, "frequencies frames channels"]
    share: Any = None  # of the variance that is the speech's
    early: Any = None  # of that, the part that is not late reverberation
    variance: Any = None
    confidence: Any = None  # the shape of a gamma factor on the variance


@dataclass(frozen=True)
class SpeechPrior:
    """The weights of a speech network. `learn_speech_prior` makes new ones."""

    weights: Weights

    @classmethod
    def load(cls, path: str | os.PathLike[str] = SHIPPED) -> "SpeechPrior":
        try:
            with np.load(path) as file:
                arrays = dict(file)
            version = arrays.pop("format_version")
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a saved speech prior, or is damaged") from error
        if version > max(NETWORKS):
            raise ValueError(f"{path} was saved by a newer audiobayes (format {version}): upgrade to open it")
        return cls(jax.device_put({name: array.astype(np.float32) for name, array in arrays.items()}))

    @property
    def version(self) -> int:
        """Of the network, and so of its file's format."""
        return 2 if "read_taps" in self.weights else 1

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a NumPy archive, in half precision."""
        arrays = {name: np.asarray(value, np.float16) for name, value in self.weights.items()}
        with atomic(Path(path), overwrite) as temporary, open(temporary, "wb") as file:
            np.savez(file, allow_pickle=False, format_version=self.version, **arrays)

    def __call__(self, audio: ArrayLike, rate: int) -> Float[np.ndarray, "samples *channels"]:
        """The network's own answer: the speech in each channel, with no model behind it."""
        samples = as_audio(audio, rate)
        framing = Framing.of(samples, STFT(rate))
        return framing.synthesise(np.asarray(self.listen(framing.analyse(samples)).speech)).reshape(np.shape(audio))

    def listen(self, spectrum: Complex[np.ndarray, "frequencies frames channels"], fully: bool = False) -> Opinion:
        """To each channel on its own, in 64 ms windows at any sample rate. Without `fully`, for the speech alone."""
        return _listen(self.version, fully, self.weights, spectrum)

    def share(self, power: Float[np.ndarray, "frequencies frames"]) -> Float[np.ndarray, "frequencies frames"]:
        """The share of each bin that is speech, judged without the phase."""
        return np.asarray(self.listen(np.sqrt(power)[..., None], fully=True).share)[..., 0]


@functools.cache
def shipped_prior() -> SpeechPrior:
    return SpeechPrior.load()


@compiled(0, 1)
def _listen(version: int, fully: bool, weights: Weights, spectrum: Array) -> Opinion:
    def one(channel: Complex[Array, "frames bins"]) -> Opinion:
        guess = NETWORKS[version](weights, channel, channel.any(1))
        mean = guess.share * channel + speech.offset(guess.taps, channel.astype(jnp.complex64))
        return Opinion(mean, *guess[:4]) if fully else Opinion(mean)

    return jax.tree.map(jnp.transpose, jax.lax.map(one, spectrum.T))
