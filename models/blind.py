"""Blind separation: sources whose spatial covariances share a diagonalising basis."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import numpyro
from jaxtyping import ArrayLike, Complex, Float
from numpyro.distributions import Distribution, constraints

from audiobayes.models.clip import heard_frames
from audiobayes.models.distributions.complex_gaussian import DiagonalisedGaussian
from audiobayes.models.impulses import gaussian, sample_impulse
from audiobayes.models.spectra import SpectralModel, nmf

NO_IMPULSES = gaussian()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BlindClip:
    """A mixture's spectrum, with first guesses at its sources. A model uses whichever of them it likes.

    Attributes:
        spectrum: (frequencies, frames, channels), complex, with each channel at unit power. None to draw one.
        shares: (sources, frequencies, frames): how much of each bin seems to come from each source.
        basis: (frequencies, channels, channels), complex: makes the mixture white, with unit power.
    """

    spectrum: Complex[ArrayLike, "frequencies frames channels"] | None
    shares: Float[ArrayLike, "sources frequencies frames"]
    basis: Complex[ArrayLike, "frequencies channels channels"]

    @property
    def heard(self) -> Any:
        """(frames,): false in padding and digital silence, which say nothing about the sources."""
        return heard_frames(self.spectrum)

    @property
    def gains(self) -> Float[np.ndarray, "sources frequencies channels"]:
        """A start that deals the channels of the basis out to the sources, in turn (Sekiguchi et al., 2020)."""
        (sources, frequencies, _), channels = np.shape(self.shares), np.shape(self.basis)[-1]
        dealt = (np.arange(sources)[:, None] - np.arange(channels)) % min(sources, channels) == 0
        return np.where(dealt, 1, 0.05)[:, None].repeat(frequencies, axis=1)

    @classmethod
    def plain(
        cls, sources: int, frequencies: int, frames: int, channels: int, spectrum: ArrayLike | None = None
    ) -> Self:
        """A clip that guesses nothing, for drawing from a model and for fitting its draws."""
        basis = np.tile(np.eye(channels, dtype=complex), (frequencies, 1, 1))
        return cls(spectrum, np.ones((sources, frequencies, frames)), basis)


def multichannel_nmf(clip: BlindClip, impulses: Distribution = NO_IMPULSES, spectrum: SpectralModel = nmf) -> None:
    """Jointly diagonalisable multichannel NMF (Sekiguchi et al., 2020), weighted by the first guess `s`.

    `Q[f] x[f, t] | phi ~ Nc(0, phi[f, t] diag(sum_j s[j, f, t] v[j, f, t] g[j, f]))`, with `v[j] = W[j] H[j]`.
    """
    sources, frequencies, frames = np.shape(clip.shares)
    powers = spectrum("sources", (sources, frequencies, frames)) * clip.shares
    gains = numpyro.param("gains", clip.gains, constraint=constraints.positive)
    basis = numpyro.param("basis", clip.basis, constraint=constraints.complex)
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("frequency", frequencies, dim=-2):
        impulse = sample_impulse("impulse", impulses)
        mixture = DiagonalisedGaussian([impulse * power for power in powers], list(gains), basis)
        numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)
