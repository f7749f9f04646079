"""What the networks are built from. Time comes first in their arrays."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

type Weights = dict[str, Array]


def dense(values: Float[Array, "*batch inputs"], matrix: Float[Array, "inputs outputs"]) -> Array:
    return _product(values.reshape(-1, len(matrix)), matrix).reshape(*values.shape[:-1], -1)


def normalise(hidden: Array) -> Array:
    return hidden * jax.lax.rsqrt(jnp.mean(hidden**2, axis=-1, keepdims=True) + 1e-6)


def shift(values: Array, steps: int, axis: int = 0) -> Array:
    """Delay by `steps` along an axis, with zeros."""
    padding = [(steps, -steps, 0) if each == axis % values.ndim else (0, 0, 0) for each in range(values.ndim)]
    return jax.lax.pad(values, jnp.zeros((), values.dtype), padding)


def _einsum(pattern: str, first: Array, second: Array) -> Array:
    return jnp.einsum(pattern, first, second, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _product(values: Array, matrix: Array) -> Array:
    """In the matrix's precision, backwards too: training in bfloat16 is then twice as fast."""
    return _einsum("ni,io->no", values.astype(matrix.dtype), matrix)


def _forward(values: Array, matrix: Array) -> tuple[Array, tuple[Array, ...]]:
    return _product(values, matrix), (values.astype(matrix.dtype), matrix, values[:0])


def _backward(kept: tuple[Array, ...], slope: Array) -> tuple[Array, Array]:
    values, matrix, like = kept
    slope = slope.astype(matrix.dtype)
    return _einsum("no,io->ni", slope, matrix).astype(like.dtype), _einsum("ni,no->io", values, slope).astype(
        slope.dtype
    )


_product.defvjp(_forward, _backward)
