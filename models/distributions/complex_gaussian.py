"""Sums of multichannel complex Gaussian sources. One basis per frequency makes every covariance diagonal."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from numpyro.distributions import constraints

from audiobayes.audio.arrays import add_up
from audiobayes.models.distributions.outer_products import OuterProducts, adjoint, regularise, transform
from audiobayes.models.distributions.sources import Mixture, Sources

type Bins = Float[Array, "frequencies frames"]
type ChannelBins = Float[Array, "frequencies channels frames"]  # frames come last inside, where they vectorise
type Matrices = Complex[Array, "frequencies channels channels"]
type Spectrum = Complex[Array, "frequencies frames channels"]
# The posterior mean of a function of the distribution, whose powers may depend on a latent impulse.
type Expectation = Callable[[Callable[["DiagonalisedGaussian"], Any]], Any]


def log_density(power: Array, variance: Array) -> Array:
    """Of a complex Gaussian number whose squared modulus is `power`, up to a constant."""
    return -power / variance - jnp.log(variance)


class DiagonalisedGaussian(Mixture):
    """`basis[f] (x[f, t] - m[f, t]) ~ Nc(0, diag(sum_j powers[j][f, t] gains[j][f]))`, for any number of sources `j`.

    Each power broadcasts to (..., frequencies, frames) and each gain to (..., frequencies, channels). `m` is the sum of
    the sources' `means`, each of which is 0 or is shaped like `x`. Where `basis` is a `numpyro.param`, the driver
    learns it by iterative projection.
    """

    support = constraints.independent(constraints.complex, 1)
    pytree_data_fields: tuple[str, ...] = ("powers", "gains", "basis", "means")

    def __init__(
        self, powers: Sequence[ArrayLike], gains: Sequence[ArrayLike], basis: ArrayLike, means: Sequence[Any] = ()
    ) -> None:
        *_, frequencies, channels, _ = jnp.shape(basis)
        self.gains = tuple(gain * jnp.ones((frequencies, channels)) for gain in gains)
        self.basis = jnp.asarray(basis)
        self._set(powers, means, [(*gain.shape[:-1], 1) for gain in self.gains], jnp.shape(basis))

    def _set(self, powers: Sequence[Any], means: Sequence[Any], each: list[Any], matrices: tuple[int, ...]) -> None:
        if len(powers) != len(each) or len(means) not in (0, len(each)):
            counts = f"{len(powers)} and {len(each)}" + f" and {len(means)} means" * bool(means)
            raise ValueError(f"each source needs a power and a gain, but there are {counts}")
        shape = jnp.broadcast_shapes((1, 1), (*matrices[:-2], 1), *each, *map(jnp.shape, powers))
        self.powers, self.means = tuple(jnp.broadcast_to(power, shape) for power in powers), tuple(means)
        super().__init__(jnp.broadcast_shapes(shape, *(jnp.shape(mean)[:-1] for mean in means)), matrices[-1:])

    def diagonalised(self) -> "DiagonalisedGaussian":
        return self

    def with_powers(self, powers: Sequence[Bins]) -> Self:
        changed = copy.copy(self)
        changed.powers = tuple(powers)
        return changed

    def hearing(self, other: Self) -> Self:
        changed = copy.copy(self)
        changed.means = other.means
        return changed

    @property
    def source_variances(self) -> list[ChannelBins]:
        return [power[..., None, :] * gain[..., None] for power, gain in zip(self.powers, self.gains, strict=True)]

    @property
    def total_variance(self) -> ChannelBins:
        return add_up(self.source_variances)

    @property
    def log_normaliser(self) -> Float[Array, "frequencies 1"]:
        return 2 * jnp.linalg.slogdet(self.basis)[1][..., None] - self.event_shape[0] * np.log(np.pi)

    def centred(self, value: ArrayLike) -> Spectrum:
        return jnp.asarray(value) - sum(self.means) if self.means else jnp.asarray(value)

    def power_of(self, value: ArrayLike) -> ChannelBins:
        """`|basis (x - m)|**2`"""
        z = transform(self.basis, self.centred(value).mT)
        return z.real**2 + z.imag**2

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        law = self.diagonalised()
        white = jax.random.normal(key, self.shape(sample_shape), complex).mT
        return transform(jnp.linalg.inv(law.basis), jnp.sqrt(law.total_variance) * white).mT + sum(self.means)

    def log_prob(self, value: ArrayLike) -> Array:
        return self.log_density_of(self.power_of(value), self.total_variance)

    def log_density_of(self, power: ChannelBins, variance: ChannelBins) -> Bins:
        return add_up(jnp.unstack(log_density(power, variance), axis=-2)) + self.log_normaliser

    def sources(self, value: Array, observed: Array, key: PRNGKeyArray | None = None, white: Any = None) -> Sources:
        """Draw each source from its prior, then share out what they miss of the mixture by the Wiener gains."""
        law = self.diagonalised()
        variances, mixing = jnp.stack(law.source_variances), jnp.linalg.inv(law.basis)
        prior = jnp.zeros((len(variances), 1, 1, 1))
        if key is not None:
            white = jax.random.normal(key, (len(variances), *value.shape), complex) if white is None else white
            # The basis has any phase and order at each frequency. Undoing them keeps `white` coherent across bins.
            left, _, right = jnp.linalg.svd(mixing)
            prior = jnp.sqrt(variances) * transform(adjoint(left @ right), white[: len(variances)].mT)
        missed = jnp.where(observed[..., None, :], transform(law.basis, law.centred(value).mT) - add_up(prior), 0)
        images = transform(mixing, prior + variances / law.total_variance * missed).mT
        return Sources(
            jnp.stack([each + mean for each, mean in zip(images, law.means, strict=True)]) if law.means else images
        )

    def source_mean(self, source: int, value: Spectrum, expect: Expectation) -> Spectrum:
        """The marginal Wiener filter, `m_j + E[C_j C^-1] (x - m)`: a gain on each channel of the diagonal basis."""
        share = expect(lambda given: given.source_variances[source] / given.total_variance)
        filtered = transform(jnp.linalg.inv(self.basis), share * transform(self.basis, self.centred(value).mT)).mT
        return filtered + self.means[source] if self.means else filtered

    def source_covariance(
        self, source: int, value: Spectrum, weight: Bins, expect: Expectation, weighted: bool
    ) -> Matrices:
        """The mean over frames of `E[y y^H / v]`, for source `y` of power `v`; `weighted` weights frames by `v`."""
        gain = self.gains[source][..., None]
        z = transform(self.basis, self.centred(value).mT)

        def moments(given: DiagonalisedGaussian) -> tuple[Array, Array, Array]:
            power = given.powers[source][:, None]
            frame_weight = weight[:, None] * (power if weighted else 1)
            root = jnp.sqrt(frame_weight * power) * gain / given.total_variance
            unexplained = jnp.maximum(1 - power * gain / given.total_variance, 0)
            return root[:, :, None] * root[:, None], frame_weight * gain * unexplained, frame_weight

        filters, spread, frame_weight = expect(moments)
        moment = jnp.sum(filters * z[:, :, None] * z[:, None].conj(), axis=-1)
        moment += spread.sum(-1, keepdims=True) * np.eye(self.event_shape[0])
        mixing = jnp.linalg.inv(self.basis)
        return regularise(mixing @ moment @ adjoint(mixing) / (frame_weight.sum(-1, keepdims=True) + 1e-30))

    def projected_basis(self, products: OuterProducts, weight: Bins, expect: Expectation) -> Matrices:
        """Iterative projection: row `k` solves `Q V q = e_k` and `q^H V q = 1`, for `V` = mean `x x^H E[1/d_k]`."""
        total = weight.sum(-1)[:, None, None]
        precision = expect(lambda given: 1 / given.total_variance) * weight[:, None] / (total + 1e-30)
        identity = jnp.eye(self.event_shape[0])

        def project(basis: Matrices, row: tuple[Array, Matrices]) -> tuple[Matrices, None]:
            unit, covariance = row
            q = jnp.linalg.solve(transform(basis, covariance), unit.astype(basis.dtype)[None, :, None])
            q /= jnp.sqrt(transform(adjoint(q), transform(covariance, q)).real)
            return jnp.where((unit[:, None] == 1) & jnp.isfinite(q).all(1, keepdims=True), adjoint(q), basis), None

        covariances = products.weighted_sums(precision).swapaxes(0, 1)
        return jax.lax.scan(project, self.basis @ products.colourer, (identity, covariances))[0] @ products.whitener


class ComplexGaussian(DiagonalisedGaussian):
    """`x[f, t] ~ Nc(m[f, t], sum_j powers[j][f, t] covariances[j][f])`, for one source or two.

    One generalised eigendecomposition per frequency diagonalises both, so no matrix is inverted per bin. The last
    covariance must be positive definite. A covariance that is a `numpyro.param` takes its EM update.
    """

    pytree_data_fields = ("covariances",)

    def __init__(
        self,
        powers: Sequence[ArrayLike],
        covariances: Sequence[Complex[Array, "*frequencies channels channels"]],
        means: Sequence[Any] = (),
    ) -> None:
        if len(covariances) not in (1, 2):
            raise ValueError("only two full covariances share a basis: use DiagonalisedGaussian for more sources")
        self.covariances = tuple(map(jnp.asarray, covariances))
        self._set(powers, means, [(*each.shape[:-2], 1) for each in self.covariances], self.covariances[-1].shape)

    def diagonalised(self) -> DiagonalisedGaussian:
        return _diagonalised(self.powers, self.covariances, self.means)

    def __getattr__(self, name: str) -> Any:
        """`basis` and `gains` are worked out when they are wanted."""
        return getattr(self.diagonalised(), name) if name in ("basis", "gains") else object.__getattribute__(self, name)

    def log_prob(self, value: ArrayLike) -> Array:
        return _log_prob(self.powers, self.covariances, self.centred(value).astype(complex))


def _diagonalised(powers: Sequence[Array], covariances: Sequence[Array], means: Any = ()) -> DiagonalisedGaussian:
    basis, gain = diagonalise(covariances[0], covariances[-1])
    shape = jnp.broadcast_shapes((powers[0].shape[-2], 1, 1), basis.shape)
    return DiagonalisedGaussian(powers, (gain, 1.0)[-len(covariances) :], jnp.broadcast_to(basis, shape), means)


@jax.custom_jvp
def _log_prob(powers: Sequence[Array], covariances: Sequence[Array], value: Spectrum) -> Bins:
    return _diagonalised(powers, covariances).log_prob(value)


@_log_prob.defjvp
def _log_prob_slope(primals: Any, tangents: Any) -> tuple[Bins, Bins]:
    """Eigenvectors have no slope where two gains are equal, but the density has: `tr((y y^H - C^-1) dC) - 2 y^H dx`.

    Here `y = C^-1 x`, and `C^-1 = Q^H diag(1 / d) Q`.
    """
    (powers, covariances, value), (power_steps, covariance_steps, value_step) = primals, tangents
    law = _diagonalised(powers, covariances)
    basis, precision = law.basis, 1 / law.total_variance
    y = transform(adjoint(basis), precision * transform(basis, value.mT))

    def along(matrix: Array) -> Bins:
        hermitian = (matrix + adjoint(matrix)) / 2
        diagonal = jnp.sum((basis @ hermitian) * basis.conj(), axis=-1).real
        return jnp.sum((y.conj() * transform(hermitian, y)).real - diagonal[..., None] * precision, axis=-2)

    sources = zip(powers, covariances, power_steps, covariance_steps, strict=True)
    slope = add_up(step * along(matrix) + power * along(change) for power, matrix, step, change in sources)
    return law.log_prob(value), slope - 2 * jnp.sum((y.conj() * value_step.mT).real, axis=-2)


def diagonalise(first: Matrices, second: Matrices) -> tuple[Matrices, Float[Array, "frequencies channels"]]:
    """`Q` and `gains` with `Q first Q^H = diag(gains)` and `Q second Q^H = I`. Gains rise along the channels."""
    whitener = jnp.linalg.inv(jnp.linalg.cholesky(jnp.asarray(second, complex)))
    gains, vectors = jnp.linalg.eigh(whitener @ first @ adjoint(whitener))
    return adjoint(vectors) @ whitener, jnp.maximum(gains, 1e-7 * gains[..., -1:])
