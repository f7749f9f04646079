"""Distributions and NumPyro model functions. Knows nothing of inference."""

# ArviZ imports NumPyro lazily. Importing a submodule before the package has loaded would break `numpyro.factor`.
from numpyro import __version__ as _numpyro_version  # noqa: F401

from audiobayes.models.blind import BlindClip as BlindClip
from audiobayes.models.blind import multichannel_nmf as multichannel_nmf
from audiobayes.models.clip import Clip as Clip
from audiobayes.models.convolutive import convolutive_model as convolutive_model
from audiobayes.models.convolutive import gaussian_sources as gaussian_sources
from audiobayes.models.convolutive import source_variances as source_variances
from audiobayes.models.convolutive import sparse_sources as sparse_sources
from audiobayes.models.convolutive import student_sources as student_sources
from audiobayes.models.denoising import arc as arc
from audiobayes.models.denoising import gevd as gevd
from audiobayes.models.denoising import guided as guided
from audiobayes.models.denoising import mwf as mwf
from audiobayes.models.distributions.complex_gaussian import ComplexGaussian as ComplexGaussian
from audiobayes.models.distributions.complex_gaussian import DiagonalisedGaussian as DiagonalisedGaussian
from audiobayes.models.distributions.convolutive_mixture import ConvolutiveMixture as ConvolutiveMixture
from audiobayes.models.distributions.convolutive_mixture import coefficient_shapes as coefficient_shapes
from audiobayes.models.distributions.covariances import covariances as covariances
from audiobayes.models.distributions.narrowband_mixture import NarrowbandMixture as NarrowbandMixture
from audiobayes.models.distributions.source_priors import PatchStudentT as PatchStudentT
from audiobayes.models.distributions.source_priors import RadialLaplace as RadialLaplace
from audiobayes.models.distributions.stable_laws import EllipticalStable as EllipticalStable
from audiobayes.models.distributions.stable_laws import PositiveStable as PositiveStable
from audiobayes.models.impulses import gaussian as gaussian
from audiobayes.models.impulses import normal_inverse_gaussian as normal_inverse_gaussian
from audiobayes.models.impulses import over_bands as over_bands
from audiobayes.models.impulses import sample_impulse as sample_impulse
from audiobayes.models.impulses import stable as stable
from audiobayes.models.impulses import student_t as student_t
from audiobayes.models.narrowband import narrowband_sources as narrowband_sources
from audiobayes.models.spectra import convolutive_nmf as convolutive_nmf
from audiobayes.models.spectra import fixed_dictionary as fixed_dictionary
from audiobayes.models.spectra import gamma_process as gamma_process
from audiobayes.models.spectra import nmf as nmf
from audiobayes.models.spectra import positive as positive
from audiobayes.models.spectra import smooth_nmf as smooth_nmf
from audiobayes.models.variants import bayesian_nmf as bayesian_nmf
from audiobayes.models.variants import click_states as click_states
from audiobayes.models.variants import gamma_chain as gamma_chain
from audiobayes.models.variants import heavy_tails as heavy_tails
from audiobayes.models.variants import markov_states as markov_states
from audiobayes.models.variants import random_walk as random_walk
from audiobayes.models.variants import speech_in_noise as speech_in_noise
from audiobayes.models.variants import speech_presence as speech_presence
from audiobayes.models.variants import uncertain_tails as uncertain_tails
