"""Find a convolutive model's sites, check that the engines can serve it, and read its priors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Scalar
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from audiobayes.audio.convolution import Coefficients
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.readings import only_fills
from audiobayes.inference.tracing.sites import unwrap
from audiobayes.models.distributions.convolutive_mixture import ConvolutiveMixture
from audiobayes.models.distributions.source_priors import PatchStudentT, RadialLaplace

SCALE_MIXTURES = (
    distributions.Normal,
    distributions.StudentT,
    distributions.Cauchy,
    distributions.Laplace,
    PatchStudentT,
    RadialLaplace,
)


class ConvolutiveSites(NamedTuple):
    """The names of the observed site, of the coefficients, and of the noise variance if it has a closed form."""

    observed: str
    coefficients: tuple[str, ...]
    noise_variance: str | None

    @classmethod
    def find(cls, program: Program) -> "ConvolutiveSites":
        """Raises `UnsupportedModel` unless the mixture is linear in sites of Gaussian scale mixtures."""
        observed = program.observing(ConvolutiveMixture)
        site, latents = program.outline[observed], {program.outline[name]["value"]: name for name in program.latents}
        mixture = unwrap(site)
        if len(mixture.shape()) != 2 or site["value"].shape != mixture.shape():
            raise _unserved(observed, f"must be observed once, with shape {mixture.shape()[-2:]}")
        if not set(mixture.coefficients) <= set(latents) or len(set(mixture.coefficients)) < len(mixture.coefficients):
            raise _unserved(observed, "must take each group of coefficients straight from a site, so that it is linear")
        names = tuple(latents[group] for group in mixture.coefficients)
        for name in names:
            law, allowed = unwrap(program.outline[name]), ", ".join(kind.__name__ for kind in SCALE_MIXTURES)
            if type(law) not in SCALE_MIXTURES:
                raise _unserved(name, f"must be one of {allowed}, not {type(law).__name__}")
            if getattr(law.scale, "shape", ())[:-3] not in ((), (1,)):
                raise _unserved(name, "must give the real and imaginary parts the same scale")
        free = constraints.real, constraints.positive, constraints.nonnegative, constraints.softplus_positive
        return cls(observed, names, only_fills(program, mixture.noise_variance, observed, *free) or None)

    def mixture(self, program: Program, values: Values) -> ConvolutiveMixture:
        return unwrap(program.site(self.observed, values))

    def priors(self, program: Program, values: Values) -> list[Distribution]:
        return [unwrap(program.site(name, values)) for name in self.coefficients]


def log_prior(priors: list[Distribution], coefficients: Coefficients) -> Scalar:
    return jnp.sum(jnp.stack([law.log_prob(group).sum() for law, group in zip(priors, coefficients, strict=True)]))


def matched_variances(priors: list[Distribution], power: Coefficients) -> Coefficients:
    """The variances of the Gaussians that touch the priors from below where `s^2 = power`.

    The log density of a Gaussian scale mixture is convex in `s^2`, so its tangent there is a lower bound: the best one
    for a posterior with that second moment. A Gaussian prior gets its own variance back.
    """

    def match(law: Distribution, power: Array) -> Array:
        if isinstance(law, distributions.Normal):
            return law.variance
        if isinstance(law, PatchStudentT):  # the same, but faster
            return law.matched_variance(power)
        root = jnp.sqrt(power + 1e-20)
        return -root / jax.grad(lambda value: law.log_prob(value).sum())(root)

    return tuple(jnp.broadcast_to(match(law, group), group.shape) for law, group in zip(priors, power, strict=True))


def _unserved(name: str, reason: str) -> UnsupportedModel:
    return UnsupportedModel(f"site '{name}' {reason}")
