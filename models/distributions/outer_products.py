"""The sufficient statistic of a zero-mean complex Gaussian, laid out so that fitting is real matrix products."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from audiobayes.audio.arrays import add_up


class OuterProducts(NamedTuple):
    """`y y^H` in every bin, for the whitened observation `y = whitener x`.

    A Hermitian matrix is held as its real part plus its imaginary part: one is symmetric and the other antisymmetric,
    so nothing is lost. Whitening keeps close microphones within single precision.
    """

    packed: Float[Array, "frequencies pairs frames"]
    whitener: Complex[Array, "frequencies channels channels"]
    colourer: Complex[Array, "frequencies channels channels"]  # the whitener's inverse

    @classmethod
    def of(cls, spectrum: Complex[Array, "frequencies frames channels"]) -> "OuterProducts":
        frequencies, frames, channels = spectrum.shape
        x = spectrum.mT
        colourer = jnp.linalg.cholesky(
            regularise(x @ adjoint(x) / frames) + ~x.any() * np.eye(channels, dtype=np.float32)
        )
        whitener = jnp.linalg.inv(colourer)
        y = transform(whitener, x)
        packed = y.real[:, :, None] * (y.real - y.imag)[:, None] + y.imag[:, :, None] * (y.real + y.imag)[:, None]
        # A trace of noise bounds the likelihood where a band is empty or two channels are the same.
        floor = 1e-6 * add_up(y[:, k].real ** 2 + y[:, k].imag ** 2 for k in range(channels)) + 1e-8
        packed += np.eye(channels)[:, :, None] * floor[:, None, None]
        return cls(packed.reshape(frequencies, channels**2, frames), whitener, colourer)

    def power(
        self, basis: Complex[Array, "frequencies channels channels"]
    ) -> Float[Array, "frequencies channels frames"]:
        """`|basis x|**2`."""
        rows = basis @ self.colourer
        pairs = rows[..., :, None] * rows[..., None, :].conj()
        return (pairs.real - pairs.imag).reshape(*rows.shape[:2], -1) @ self.packed

    def weighted_sums(
        self, weights: Float[Array, "frequencies sums frames"]
    ) -> Complex[Array, "frequencies sums channels channels"]:
        """The sum over frames of `y y^H` times each row of `weights`."""
        packed = (weights @ self.packed.mT).reshape(*weights.shape[:2], *self.whitener.shape[1:])
        return (packed + packed.mT) / 2 + 1j * (packed - packed.mT) / 2


def adjoint(matrices: Complex[Array, "*batch rows columns"]) -> Complex[Array, "*batch columns rows"]:
    return matrices.conj().mT


def transform(
    matrices: Complex[Array, "frequencies rows channels"], vectors: Complex[Array, "*batch frequencies channels frames"]
) -> Complex[Array, "*batch frequencies rows frames"]:
    """`matrices @ vectors`, written out: for so few channels that is several times faster."""
    return add_up(matrices[..., k, None] * vectors[..., None, k, :] for k in range(matrices.shape[-1]))


def regularise(
    covariance: Complex[Array, "frequencies channels channels"],
) -> Complex[Array, "frequencies channels channels"]:
    """Raise the diagonal just enough to factorise in single precision."""
    diagonal = jnp.linalg.diagonal(covariance).real
    ridge = 1e-5 * diagonal + 1e-10 * diagonal.mean() + 1e-30
    return covariance + ridge[..., None] * np.eye(covariance.shape[-1])
