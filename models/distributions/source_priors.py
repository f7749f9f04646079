"""Heavy-tailed priors on time-frequency coefficients, shaped (parts, sources, frequencies, frames)."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from audiobayes.audio.arrays import add_up
from audiobayes.audio.grids import pool, spread


class PatchStudentT(Distribution):
    """`s = scale * sqrt(phi) * N(0, 1)`, with one `phi ~ InverseGamma(df/2, df/2)` for each patch of bins.

    A `patch` is so many frequencies by so many frames, with all their parts. Sounds that depart from a spectral
    model do so over several neighbouring bins, which together say far more about `phi` than one bin could.
    """

    support = constraints.independent(constraints.real, 4)
    pytree_data_fields = ("df", "scale")
    pytree_aux_fields = ("patch",)

    def __init__(self, df: ArrayLike, scale: ArrayLike, shape: tuple[int, ...], patch: tuple[int, int] = (1, 1)):
        if shape[-2] % patch[0] or shape[-1] % patch[1]:
            raise ValueError(f"patches of {patch} do not tile {shape[-2]} frequencies by {shape[-1]} frames")
        batch = jnp.broadcast_shapes(jnp.shape(df), jnp.shape(scale)[:-3])
        self.df, self.scale, self.patch = df, jnp.broadcast_to(scale, (*batch, *shape[1:])), patch
        super().__init__(batch, shape)

    @property
    def _size(self) -> int:
        return self.event_shape[0] * math.prod(self.patch)

    @property
    def _patches(self) -> tuple[int, ...]:
        _, sources, frequencies, frames = self.event_shape
        return sources, frequencies // self.patch[0], frames // self.patch[1]

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        first, second = jax.random.split(key)
        df = jnp.expand_dims(self.df, range(-4, 0))
        impulse = df / jax.random.chisquare(first, df, (*sample_shape, *self.batch_shape, 1, *self._patches))
        white = jax.random.normal(second, self.shape(sample_shape))
        return self.scale[..., None, :, :, :] * jnp.sqrt(spread(jnp.asarray(impulse), self.event_shape)) * white

    def log_prob(self, value: ArrayLike) -> Array:
        size, df = self._size, jnp.expand_dims(self.df, range(-3, 0))
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * jnp.log(df * jnp.pi)
        patches = constant - (df + size) / 2 * jnp.log1p(self._energy(jnp.square(value)) / df)
        return patches.sum((-3, -2, -1)) - self.event_shape[0] * jnp.log(self.scale).sum((-3, -2, -1))

    def matched_variance(self, power: Array) -> Array:
        """`scale^2 / E[1/phi]`, given the coefficients' squares."""
        return self.scale**2 * spread((self.df + self._energy(power)) / (self.df + self._size), self.event_shape)

    def _energy(self, power: Array) -> Array:
        return math.prod(self.patch) * pool(add_up(jnp.unstack(power, axis=-4)) / self.scale**2, self._patches)


class RadialLaplace(Distribution):
    """A density proportional to `exp(-|s| / scale)` in each bin, where `|s|` is the modulus over its parts."""

    support = constraints.independent(constraints.real, 4)
    pytree_data_fields = ("scale",)

    def __init__(self, scale: ArrayLike, shape: tuple[int, ...]) -> None:
        self.scale = jnp.broadcast_to(scale, (*jnp.shape(scale)[:-3], *shape[1:]))
        super().__init__(jnp.shape(scale)[:-3], shape)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        first, second = jax.random.split(key)
        modulus = self.scale * jax.random.gamma(first, self.event_shape[0], (*sample_shape, *self.scale.shape))
        direction = jax.random.normal(second, self.shape(sample_shape))
        return modulus[..., None, :, :, :] * direction / jnp.linalg.norm(direction, axis=-4, keepdims=True)

    def log_prob(self, value: ArrayLike) -> Array:
        parts = self.event_shape[0]
        log_normaliser = parts * jnp.log(self.scale) + parts / 2 * math.log(math.pi)
        log_normaliser += math.lgamma(parts + 1) - math.lgamma(parts / 2 + 1)
        modulus = jnp.sqrt(jnp.sum(jnp.square(value), axis=-4) + 1e-30)  # with a slope at zero
        return -(modulus / self.scale + log_normaliser).sum((-3, -2, -1))
