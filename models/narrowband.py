"""The narrowband approximation: each filter acts as one complex gain per frequency of the STFT."""

import jax.numpy as jnp
import numpyro
from numpyro.distributions import constraints

from audiobayes.models.convolutive import source_nmf, source_variances
from audiobayes.models.distributions.complex_gaussian import Spectrum
from audiobayes.models.distributions.narrowband_mixture import NarrowbandMixture, Responses
from audiobayes.models.spectra import SpectralModel


def narrowband_sources(mixture: Spectrum, responses: Responses, spectrum: SpectralModel = source_nmf) -> None:
    """Ozerov and Fevotte's (2010) multichannel NMF, with the mixing known and a noise variance per frequency."""
    frequencies, frames, _ = mixture.shape
    variances = source_variances(spectrum, "sources", (len(responses), frequencies, frames))
    noise = numpyro.param("noise_variance", jnp.full((frequencies, 1), 0.1), constraint=constraints.positive)
    numpyro.sample("mixture", NarrowbandMixture(variances, responses, noise + 1e-6), obs=mixture)
