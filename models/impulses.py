"""Priors on the impulse. Multiplying a Gaussian's variance by it gives the residual that each is named after."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from audiobayes.models.distributions.stable_laws import PositiveStable


def sample_impulse(name: str, prior: Distribution) -> ArrayLike:
    """`numpyro.sample`, but `gaussian()` makes no site: NumPyro's samplers cannot start on one that cannot move."""
    return prior.v if isinstance(prior, distributions.Delta) else numpyro.sample(name, prior)


def over_bands(values: ArrayLike, frequencies: int) -> Array:
    """From (..., bands, frames) to (..., frequencies, frames), for bands of equal width."""
    rows = jnp.atleast_2d(values)
    return rows[..., np.arange(frequencies) * rows.shape[-2] // frequencies, :]


def gaussian() -> Distribution:
    """No impulses: the variance is multiplied by 1."""
    return distributions.Delta(1.0)


def stable(alpha: float) -> Distribution:
    """An elliptically contoured stable residual. The smaller `alpha`, the heavier the tails; 2 is Gaussian."""
    if not 0 < alpha <= 2:
        raise ValueError(f"alpha must be above 0 and at most 2, not {alpha}")
    return gaussian() if alpha == 2 else PositiveStable(alpha / 2)


def student_t(df: float) -> Distribution:
    """A Student's t residual with `df` degrees of freedom. 1 is Cauchy, and a large `df` is Gaussian."""
    if not 0 < df < math.inf:
        raise ValueError(f"the degrees of freedom must be above 0 and finite, not {df}")
    return distributions.InverseGamma(df / 2, df / 2)


def normal_inverse_gaussian(concentration: float) -> Distribution:
    """Heavy tails with a finite variance (Fontaine et al., 2022), Gaussian as `concentration` grows."""
    if not 0 < concentration < math.inf:
        raise ValueError(f"the concentration must be above 0 and finite, not {concentration}")
    return InverseGaussian(float(concentration))


class InverseGaussian(Distribution):
    """The law of mean 1 and variance `1 / c`, with density `sqrt(c / (2 pi x**3)) exp(-c (x - 1)**2 / (2 x))`."""

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012
    support = constraints.positive

    def __init__(self, concentration: ArrayLike) -> None:
        self.concentration = concentration
        super().__init__(jnp.shape(concentration))

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        """`c (x - 1)**2 / x` is chi-squared: draw that, and pick one of the two roots, which are reciprocals."""
        assert key is not None
        size_key, root_key = jax.random.split(key)
        half = jax.random.normal(size_key, self.shape(sample_shape)) ** 2 / (2 * self.concentration)
        larger = 1 + half + jnp.sqrt(half * (half + 2))
        return jnp.where(jax.random.bernoulli(root_key, 1 / (1 + larger)), larger, 1 / larger)

    def log_prob(self, value: ArrayLike) -> Array:
        x, c = jnp.asarray(value), self.concentration
        return (jnp.log(c / (2 * jnp.pi)) - 3 * jnp.log(x) - c * (x - 1) * (1 - 1 / x)) / 2
