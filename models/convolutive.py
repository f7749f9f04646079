"""Sources with time-frequency priors, heard through known filters in the time domain.

Each model takes a `mixture` of about unit power, `filters` of about unit energy, and `transforms`: one for all
sources, or one for each. See docs/convolutive.md for the equations.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal, constraints
from numpyro.primitives import Messenger
from numpyro.util import identity

from audiobayes.audio.lapped import LappedTransform
from audiobayes.models.distributions.convolutive_mixture import ConvolutiveMixture, Filters, coefficient_shapes
from audiobayes.models.distributions.source_priors import PatchStudentT, RadialLaplace
from audiobayes.models.spectra import SpectralModel, nmf

type Mixture = Float[Array, "samples channels"]
type Transforms = Sequence[LappedTransform]

FLOOR = 1e-10  # keeps silent bands' variances positive
LOUD_START = 1e3  # mean-field switches off a source that starts below the noise
source_nmf = functools.partial(nmf, rank=10)


def gaussian_sources(
    mixture: Mixture, filters: Filters, transforms: Transforms, spectrum: SpectralModel = source_nmf
) -> None:
    """`s[j, f, n] ~ N(0, v[j, f, n])`: Leglaive, Badeau and Richard, WASPAA 2017, where `v` is an NMF."""

    def prior(name: str, shape: tuple[int, ...]) -> Distribution:
        return Normal(0, jnp.sqrt(LOUD_START * source_variances(spectrum, name, shape[1:]))).expand(shape).to_event()

    convolutive_model(mixture, filters, transforms, prior)


def student_sources(
    mixture: Mixture,
    filters: Filters,
    transforms: Transforms,
    spectrum: SpectralModel = source_nmf,
    df: float = 8.0,
    patch: tuple[int, int] = (4, 2),
) -> None:
    """`s[j, f, n] ~ N(0, phi v[j, f, n])`, with an inverse-gamma `phi` for each patch of frequencies and frames."""

    def prior(name: str, shape: tuple[int, ...]) -> Distribution:
        return PatchStudentT(df, jnp.sqrt(source_variances(spectrum, name, shape[1:])), shape, patch)

    convolutive_model(mixture, filters, transforms, prior)


def sparse_sources(mixture: Mixture, filters: Filters, transforms: Transforms) -> None:
    """The posterior mode is Kowalski, Vincent and Gribonval's (2010) wideband l1 estimate."""
    convolutive_model(mixture, filters, transforms, lambda _, shape: RadialLaplace(1.0, shape), noise_variance=1e-4)


def convolutive_model(
    mixture: Mixture,
    filters: Filters,
    transforms: Transforms,
    prior: Callable[[str, tuple[int, ...]], Distribution],
    noise_variance: float | Array | None = None,
) -> None:
    """Draw coefficients from `prior(name, shape)`, mix them, and add white noise, of fitted variance by default."""
    samples, channels = mixture.shape
    shapes = coefficient_shapes(samples, filters, transforms)
    names = ["sources"] if len(shapes) == 1 else [f"source{index}" for index in range(len(shapes))]
    coefficients = [numpyro.sample(name, prior(name, shape)) for name, shape in zip(names, shapes, strict=True)]
    if noise_variance is None:
        noise_variance = numpyro.param("noise_variance", jnp.ones(channels), constraint=constraints.positive)
    law = ConvolutiveMixture(coefficients, transforms, filters, noise_variance, samples)
    numpyro.sample("mixture", law, obs=mixture)


def source_variances(spectrum: SpectralModel, name: str, shape: tuple[int, ...]) -> Float[Array, "sources f n"]:
    """`spectrum(name, shape)`, with the same random start for every source, so that their order does not matter."""
    with _SameStart(sources=shape[0]):
        return spectrum(name, shape) + FLOOR


class _SameStart(Messenger):
    def __init__(self, sources: int) -> None:
        super().__init__()
        self.sources = sources

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "param" and msg["fn"] is not identity:  # its start is a function of a random key
            msg["fn"] = self._copying_first(msg["fn"])
        elif msg["type"] == "sample" and callable(msg["infer"].get("start")):
            msg["infer"] = msg["infer"] | {"start": self._copying_first(msg["infer"]["start"])}

    def _copying_first(self, start: Callable[..., Array]) -> Callable[..., Array]:
        def shared(*args: Any, **kwargs: Any) -> Array:
            value = start(*args, **kwargs)
            return jnp.broadcast_to(value[0], value.shape) if value.shape[:1] == (self.sources,) else value

        return shared
