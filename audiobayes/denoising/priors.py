"""The learned prior on speech: which bins of a noisy recording are likely to be the talker's."""

import functools
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from audiobayes.audio.files import atomic
from audiobayes.models.speech_network import BINS, Weights, speech_share

SHIPPED = Path(__file__).parents[1] / "data" / "speech_prior.npz"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class SpeechPrior:
    """The weights of the speech network. `learn_speech_prior` makes new ones."""

    weights: Weights

    @classmethod
    def load(cls, path: str | os.PathLike[str] = SHIPPED) -> "SpeechPrior":
        try:
            with np.load(path) as file:
                arrays = dict(file)
            version = arrays.pop("format_version")
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a saved speech prior, or is damaged") from error
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} was saved by a newer audiobayes (format {version}): upgrade to open it")
        return cls(jax.device_put({name: array.astype(np.float32) for name, array in arrays.items()}))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a NumPy archive, in half precision."""
        arrays = {name: np.asarray(value, np.float16) for name, value in self.weights.items()}
        with atomic(Path(path), overwrite) as temporary, open(temporary, "wb") as file:
            np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)

    def share(self, power: Float[np.ndarray, "frequencies frames"]) -> Float[np.ndarray, "frequencies frames"]:
        """The share of each bin that is speech, for a power spectrogram with 64 ms windows at any sample rate."""
        return np.asarray(_share(self.weights, power))


@functools.cache
def shipped_prior() -> SpeechPrior:
    return SpeechPrior.load()


@jax.jit
@jax.default_matmul_precision("highest")
def _share(weights: Weights, power: Float[Array, "frequencies frames"]) -> Float[Array, "frequencies frames"]:
    heard = power.any(0)
    low = jnp.pad(power[:BINS], ((0, max(BINS - len(power), 0)), (0, 0)))
    share = speech_share(weights, low, heard)
    # The network hears up to 8 kHz. A bin above is speech if the octave below is, and it stands out from the pauses.
    octave = jnp.sum((share * low)[BINS // 2 :], axis=0) / (low[BINS // 2 :].sum(0) + 1e-30)
    pauses = heard * (1 - jnp.sum(share * low, axis=0) / (low.sum(0) + 1e-30)) ** 4
    floor = power[BINS:] @ pauses / (pauses.sum() + 1)
    high = octave * power[BINS:] / (power[BINS:] + floor[:, None] + 1e-30)
    return jnp.concatenate([share[: len(power)], high])
