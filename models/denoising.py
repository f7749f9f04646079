"""Models of speech in noise. In each, the first source is the speech."""

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Distribution, constraints

from audiobayes.models.clip import Clip
from audiobayes.models.distributions.complex_gaussian import ComplexGaussian, DiagonalisedGaussian
from audiobayes.models.distributions.covariances import covariances
from audiobayes.models.impulses import over_bands, sample_impulse, stable
from audiobayes.models.spatial import speech_basis
from audiobayes.models.spectra import SpectralModel, nmf

ARC_ALPHA = 1.9
ARC_IMPULSES = stable(ARC_ALPHA)
GUIDED_IMPULSES = stable(1.7)


def arc(clip: Clip, impulses: Distribution = ARC_IMPULSES, spectrum: SpectralModel = nmf) -> None:
    """Gaussian NMF speech plus an alpha-stable residual (Fontaine et al., 2018).

    `x[f, t] | phi ~ Nc(0, v[f, t] R[f] + phi[f, t] sigma[f] I)`, with `v = W H` and `phi` drawn from `impulses`.
    """
    frequencies, frames, channels = clip.shape
    identity = jnp.eye(channels, dtype=complex)
    speech = spectrum("speech", (frequencies, frames)) * clip.noise_scale * clip.activity
    covariance = numpyro.param("speech_covariance", jnp.tile(identity, (frequencies, 1, 1)), constraint=covariances)
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("frequency", frequencies, dim=-2):
        impulse = sample_impulse("impulse", impulses)
        mixture = ComplexGaussian([speech, impulse * clip.noise_scale], [covariance, identity])
        numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)


def guided(clip: Clip, impulses: Distribution = GUIDED_IMPULSES, band_width: float = 1000.0) -> None:
    """The default: the learned prior gives the speech's mean `d` and variance `v`, the noise's `u`, and its doubt `c`.

    `Q[f] s[f, t] ~ Nc(Q d, v g[f])` and `Q[f] n[f, t] | phi ~ Nc(-Q d, u (1 - c + c phi[b(f), t] h[f]))`. A click is
    wide in frequency and a harmonic is not, so each band `b` of `band_width` hertz shares one impulse.
    """
    frequencies, frames, channels = clip.shape
    noise_gains = numpyro.param("noise_gains", jnp.ones((frequencies, channels)), constraint=constraints.positive)
    bands = max(1, round(frequencies * clip.spacing / band_width))
    with numpyro.plate("time", frames, dim=-1):
        with numpyro.plate("band", bands, dim=-2):
            impulse = sample_impulse("impulse", impulses)
        with numpyro.plate("frequency", frequencies, dim=-2):
            sure, unsure = clip.noise_power * (1 - clip.doubt), clip.noise_power * clip.doubt
            powers = [clip.speech_power, sure, unsure * over_bands(impulse, frequencies)]
            offset = clip.offset
            mixture = DiagonalisedGaussian(
                powers, [clip.speech_gains, 1.0, noise_gains], clip.basis, [offset, -offset, 0]
            )
            numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)


def mwf(clip: Clip, rank: int | None = None) -> None:
    """The multichannel Wiener filter's model: steady Gaussian speech and noise, measured during speech and pauses.

    `rank` keeps only the speech's strongest directions.
    """
    frequencies, frames, channels = clip.shape
    basis, gains = clip.basis, clip.speech_gains
    if clip.pauses is not None:
        basis, gains = speech_basis(clip.spectrum, clip.heard & (clip.pauses == 0), clip.pauses)
    gains = gains * (np.arange(channels)[::-1] < (rank or channels))
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("frequency", frequencies, dim=-2):
        mixture = DiagonalisedGaussian([1.0, 1.0], [gains, 1.0], basis)
        numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)


def gevd(clip: Clip) -> None:
    """The Wiener filter with a rank-one speech covariance, by generalised eigendecomposition (Serizel et al., 2014)."""
    mwf(clip, rank=1)
