"""Gaussian sources, each of which reaches the microphones through one complex gain per frequency."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from numpyro.distributions import constraints

from audiobayes.audio.arrays import add_up
from audiobayes.audio.ridge import log_determinant, multiply, ridge
from audiobayes.models.distributions.complex_gaussian import Bins, Spectrum
from audiobayes.models.distributions.sources import Mixture, Sources

type Responses = Complex[Array, "*batch sources frequencies channels"]


class NarrowbandMixture(Mixture):
    """`x[f, n] ~ Nc(0, sum_j variances[j, f, n] a[j, f] a[j, f]^H + noise_variance[f, n] I)`, for `responses` a."""

    support = constraints.independent(constraints.complex, 1)
    pytree_data_fields = ("variances", "responses", "noise_variance")

    def __init__(
        self, variances: Float[Array, "*batch sources f n"], responses: Responses, noise_variance: ArrayLike
    ) -> None:
        self.variances, self.responses = variances, responses
        own = (*variances.shape[:-3], *variances.shape[-2:]), (*responses.shape[:-3], 1, 1), jnp.shape(noise_variance)
        self.noise_variance = jnp.broadcast_to(noise_variance, jnp.broadcast_shapes(*own))
        super().__init__(self.noise_variance.shape, responses.shape[-1:])

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return self._simulate(key, self.shape(sample_shape))[1]

    def log_prob(self, value: ArrayLike) -> Array:
        return -self.misfit(jnp.asarray(value)) - self.log_normaliser

    def misfit(self, value: Spectrum) -> Bins:
        """`x^H C^-1 x`, which falls as any variance grows."""
        (gains, deviations), x = self._leading(value.shape[:-1]), jnp.moveaxis(self._broadcast(value), -1, 0)
        # The minimiser's own slope adds nothing to the slope of a minimum.
        sources = jax.lax.stop_gradient(self.source_means(value))
        residual = x - multiply(gains, sources[:, None])[:, 0]
        return add_up(_power(sources) / deviations**2) + add_up(_power(residual)) / self.noise_variance

    @property
    def log_normaliser(self) -> Bins:
        """`log det(pi C)`, which rises as any variance grows."""
        return log_determinant(self._design(())) + self.event_shape[0] * jnp.log(np.pi * self.noise_variance)

    def source_means(self, value: Spectrum) -> Complex[Array, "sources *batch frequencies frames"]:
        """The Wiener filter."""
        white = jnp.moveaxis(self._broadcast(value), -1, 0) / jnp.sqrt(self.noise_variance)
        return self._leading(value.shape[:-1])[1] * ridge(self._design(value.shape[:-1]), white[:, None])[:, 0]

    def sources(self, value: Array, observed: Array, key: PRNGKeyArray | None = None, white: Any = None) -> Sources:
        """A draw from the prior, plus the Wiener filter of what it misses of the mixture."""
        prior, simulated = (0, 0) if key is None else self._simulate(key, value.shape, white)
        dry = prior + self.source_means(jnp.where(observed[..., None], value - simulated, 0))
        return Sources(dry[..., None] * self.responses[:, :, None], dry)

    def _simulate(self, key: PRNGKeyArray, shape: tuple[int, ...], white: Any = None) -> tuple[Array, Spectrum]:
        gains, deviations = self._leading(shape[:-1])
        white = jax.random.normal(key, (len(deviations) + 1, *shape), complex) if white is None else white
        sources = deviations * white[: len(deviations), ..., 0]
        mixed = jnp.moveaxis(multiply(gains, sources[:, None])[:, 0], 0, -1)
        return sources, mixed + jnp.sqrt(self.noise_variance)[..., None] * white[len(deviations)]

    def _broadcast(self, value: Spectrum) -> Spectrum:
        return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.shape()))

    def _leading(self, bins: tuple[int, ...]) -> tuple[Array, Array]:
        """The gains (channels, sources, ...) and the deviations (sources, ...), ready to broadcast against `bins`."""
        axes = max(len(bins), len(self.batch_shape)) + 1
        responses, variances = (jnp.array(each, ndmin=axes) for each in (self.responses, self.variances))
        return jnp.moveaxis(responses, (-1, -3), (0, 1))[..., None], jnp.sqrt(jnp.moveaxis(variances, -3, 0))

    def _design(self, bins: tuple[int, ...]) -> Complex[Array, "channels sources *batch frequencies frames"]:
        gains, deviations = self._leading(bins)
        return gains * (deviations * jax.lax.rsqrt(self.noise_variance))


def _power(values: Array) -> Array:
    return values.real**2 + values.imag**2
