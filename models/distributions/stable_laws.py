"""The positive stable law, whose density has no closed form, and the elliptical stable law built on it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from audiobayes.models.distributions.log_grid import LOG_GRID, log_masses

# A table of the density has knots that are even in asinh(log x / PEAK_WIDTH), out to a `log x` of 90 either way.
KNOTS, PEAK_WIDTH = 1024, 0.02
REACH = float(np.arcsinh(90 / PEAK_WIDTH))
CEILING = 8.0  # above any log density of the logarithm


class PositiveStable(Distribution):
    """The law on the positive numbers with Laplace transform `E exp(-s x) = exp(-(scale s)**index)`.

    `index` is in (0, 1). The tail falls as `x**-index`; as `index` nears 1 the mass gathers at `scale`.
    Both methods rest on Kanter's form `x = (A(theta) / e)**((1 - a) / a)`, with `a` the index, `theta` uniform on
    (0, pi), `e` standard exponential, and `A**(1 - a) = sin(a theta)**a sin((1 - a) theta)**(1 - a) / sin(theta)`.
    """

    arg_constraints = {"index": constraints.open_interval(0, 1), "scale": constraints.positive}  # noqa: RUF012
    reparametrized_params = ["index", "scale"]  # noqa: RUF012
    support = constraints.positive

    def __init__(self, index: ArrayLike, scale: ArrayLike = 1.0, *, validate_args: bool | None = None) -> None:
        self.index, self.scale = index, scale
        super().__init__(jnp.broadcast_shapes(jnp.shape(index), jnp.shape(scale)), validate_args=validate_args)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        a = jnp.asarray(self.index)
        turn, uniform = jax.random.uniform(key, (2, *sample_shape, *self.batch_shape), minval=2e-8)
        log_ratio = _log_kanter(a, jnp.pi * (1 - turn), jnp.pi * turn) - jnp.log(-jnp.log(uniform))
        return jnp.exp(jnp.minimum(log_ratio * (1 - a) / a, 80)) * self.scale

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        log_value = jnp.log(value)
        if jnp.ndim(self.index) == 0 and jnp.size(value) > 2 * KNOTS:
            return read_table(density_table(self.index), log_value - jnp.log(self.scale)) - log_value
        return _log_density_of_log(*jnp.broadcast_arrays(self.index, log_value - jnp.log(self.scale))) - log_value


class EllipticalStable(Distribution):
    """A complex vector `x | phi ~ Nc(0, phi scatter)`, with `phi ~ PositiveStable(alpha / 2)` integrated out.

    Its characteristic function is `E exp(i Re(u^H x)) = exp(-(u^H scatter u / 4)**(alpha / 2))`, for `alpha` in (0, 2).
    """

    arg_constraints = {"alpha": constraints.open_interval(0, 2), "scatter": constraints.dependent}  # noqa: RUF012
    support = constraints.independent(constraints.complex, 1)

    def __init__(self, alpha: ArrayLike, scatter: Complex[Array, "*batch channels channels"]) -> None:
        self.alpha, self.scatter = alpha, scatter
        super().__init__(jnp.broadcast_shapes(jnp.shape(alpha), scatter.shape[:-2]), scatter.shape[-1:])

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        impulse_key, gaussian_key = jax.random.split(key)
        index = jnp.broadcast_to(self.alpha / 2, self.batch_shape)
        impulse = PositiveStable(index).sample(impulse_key, sample_shape)
        white = jax.random.normal(gaussian_key, self.shape(sample_shape), complex)
        return jnp.sqrt(impulse)[..., None] * jnp.matvec(jnp.linalg.cholesky(self.scatter), white)

    def log_prob(self, value: ArrayLike) -> Array:
        root = jnp.linalg.cholesky(self.scatter)
        energy = jnp.sum(jnp.abs(jnp.matvec(jnp.linalg.inv(root), value)) ** 2, axis=-1)
        log_determinant = 2 * jnp.log(jnp.linalg.diagonal(root).real).sum(-1)
        gaussian = -energy[..., None] * np.exp(-LOG_GRID) - self.event_shape[0] * (LOG_GRID + np.log(np.pi))
        prior = jnp.moveaxis(log_masses(PositiveStable(self.alpha / 2)), 0, -1)
        return jax.nn.logsumexp(prior + gaussian, axis=-1) - log_determinant


def density_table(index: ArrayLike) -> Float[Array, " knots"]:
    """The log density of `log x` falls exponentially below its peak, so the table holds a second logarithm."""
    knots = jnp.asarray(PEAK_WIDTH * np.sinh(np.linspace(-REACH, REACH, KNOTS)))
    return jnp.log(CEILING - _log_density_of_log(*jnp.broadcast_arrays(index, knots)))


def read_table(table: Float[Array, " knots"], log_value: Array) -> Array:
    """By the cubic through the four nearest knots."""
    place = (jnp.arcsinh(log_value / PEAK_WIDTH) / REACH + 1) * (KNOTS - 1) / 2
    knot = jnp.clip(place.astype(int), 1, KNOTS - 3)
    t, (a, b, c, d) = place - knot, (table[knot + step] for step in (-1, 0, 1, 2))
    curve = b + t * (c - b) + t * (t - 1) / 6 * ((2 - t) * (a - 2 * b + c) + (1 + t) * (b - 2 * c + d))
    return CEILING - jnp.exp(jnp.minimum(curve, 80))


@jax.jit
def _log_density_of_log(index: Array, log_value: Array) -> Array:
    """Zolotarev's integral: `log x` has density `a / (1 - a)` times the mean over `theta` of `g exp(-g)`.

    `g = A(theta) x**(-a / (1 - a))` rises with `theta`, and in the tails `g exp(-g)` is a spike. So the range is cut
    where `g` crosses fixed levels, in the variable `s = -log(1 - theta / pi)`, with Gauss-Legendre nodes on each piece.
    """

    def log_g(s: Array, a: Array = index, log_x: Array = log_value) -> Array:
        return _log_kanter(a, -jnp.pi * jnp.expm1(-s), jnp.pi * jnp.exp(-s)) - log_x * a / (1 - a)

    def column(values: ArrayLike) -> Array:
        return jnp.reshape(values, (-1, *(1,) * index.ndim))

    def bisect(step: int, log_s: Array) -> Array:
        return log_s + jnp.where(log_g(jnp.exp(log_s), *fixed) < levels, 5, -5) * 0.5**step

    fixed = jax.lax.stop_gradient((index, log_value))  # where the cuts fall does not change the integral
    levels = jnp.logaddexp(log_g(jnp.array(1e-7), *fixed), column(np.array([-11, -3.5, 0.5, 3.3])))
    cuts = jnp.exp(jax.lax.fori_loop(0, 20, bisect, jnp.full_like(levels, -5.6)))
    widths = jnp.diff(cuts, axis=0, prepend=0)[:, None]
    nodes, weights = np.polynomial.legendre.leggauss(12)
    s = cuts[:, None] - widths * column((1 - nodes) / 2)
    exponent = jnp.minimum(log_g(s), 80)
    terms = exponent - jnp.exp(exponent) - s + jnp.log(jnp.maximum(widths, 1e-30) * column(weights / 2))
    return jnp.log(index / (1 - index)) + jax.nn.logsumexp(terms, axis=(0, 1))


def _log_kanter(a: Array, theta: Array, remainder: Array) -> Float[Array, "..."]:
    """`log A(theta)`. The `remainder`, `pi - theta`, keeps the precision that the far tail needs."""
    first = _sine(jnp.minimum(a * theta, (1 - a) * jnp.pi + a * remainder))
    second = _sine(jnp.minimum((1 - a) * theta, a * jnp.pi + (1 - a) * remainder))
    return jnp.log(first / _sine(jnp.minimum(theta, remainder))) / (1 - a) + jnp.log(second / first)


def _sine(angle: Array) -> Array:
    """Taylor's series on [0, pi / 2]: on a CPU it is vectorised, and `jnp.sin` is not."""
    total = jnp.zeros(())
    for degree in range(17 if angle.dtype == jnp.float64 else 11, 0, -2):
        total = 1 / math.factorial(degree) - angle * angle * total
    return angle * total
