"""Measure where the speech and the noise come from."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from audiobayes.models.distributions.complex_gaussian import Matrices, diagonalise
from audiobayes.models.distributions.outer_products import OuterProducts, regularise

LEAST_SPEECH = 0.01  # of the power measured during speech, where that is no more than the noise's


def speech_basis(spectrum: Any, speech: Any, noise: Any) -> tuple[Matrices, Float[Array, "frequencies channels"]]:
    """The basis that makes the noise white and the speech diagonal, and the speech's gains in it.

    `speech` and `noise` weigh each bin, or each frame, in the two covariances.
    """
    products = OuterProducts.of(spectrum)
    weights = jnp.stack([jnp.broadcast_to(each, spectrum.shape[:2]) for each in (speech, noise)], axis=1) + 1e-24
    noisy, noise = jnp.unstack(products.weighted_sums(weights / weights.sum(-1, keepdims=True)), axis=1)
    basis, ratios = diagonalise(noisy, regularise(noise))
    return basis @ products.whitener, jnp.maximum(ratios - 1, LEAST_SPEECH * ratios)
