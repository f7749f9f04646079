"""Complex covariance matrices as a constraint, so that gradient steps, ours or NumPyro's, keep them valid."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import ParameterFreeTransform


class _Covariances(constraints.ParameterFreeConstraint):
    event_dim = 2

    def __call__(self, x: Any) -> Array:
        return jnp.isclose(x, jnp.conj(x).mT, atol=1e-6).all((-2, -1)) & (jnp.linalg.eigvalsh(x)[..., 0] > 0)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.broadcast_to(jnp.eye(prototype.shape[-1], dtype=prototype.dtype), prototype.shape)


covariances = _Covariances()  # Hermitian and positive definite


class CholeskyProduct(ParameterFreeTransform):
    """`L L^H`. A real square matrix holds `L`: log diagonal, real parts below, and imaginary parts above."""

    domain = constraints.real_matrix
    codomain = covariances

    def __call__(self, x: Float[Array, "*batch rows rows"]) -> Complex[Array, "*batch rows rows"]:  # type: ignore[override]
        root = jnp.tril(x + 1j * x.mT, -1) + jnp.exp(x * np.eye(x.shape[-1])) * np.eye(x.shape[-1])
        return root @ root.conj().mT

    def _inverse(self, y: Complex[Array, "*batch rows rows"]) -> Float[Array, "*batch rows rows"]:  # type: ignore[override]
        root = jnp.linalg.cholesky(y)
        logs = jnp.log(jnp.linalg.diagonal(root).real)[..., None] * np.eye(y.shape[-1])
        return jnp.tril(root.real, -1) + root.imag.mT + logs


biject_to.register(_Covariances, lambda _: CholeskyProduct())
