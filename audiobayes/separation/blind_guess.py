"""Cluster the bins of a mixture by direction, and from that build the `BlindClip` that a blind model starts from."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from audiobayes.audio.grids import smooth
from audiobayes.audio.permutations import align, band_means, reorder, triangles
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.blind import BlindClip
from audiobayes.models.distributions.outer_products import OuterProducts

type Spectrum = Complex[np.ndarray, "frequencies frames channels"]
type PerSource = Float[Array, "frequencies sources frames"]

APART, TOGETHER = 20, 8  # clustering iterations with each frequency on its own, and then tied to its neighbours
BAND_WIDTH = 0.06  # in the units of `triangles`: 120 Hz at the bottom
CLUSTERED_DIRECTIONS = 3  # with more, a cluster has too many parameters for its frames
LEAST_SHARE = 0.02  # lets the model overrule the guess


def blind_guess(spectrum: Spectrum, hertz: Float[np.ndarray, " frequencies"], sources: int, seed: int) -> BlindClip:
    """`hertz` holds the spectrum's frequencies."""
    frequencies, frames, channels = spectrum.shape
    if channels == 1 or sources == 1:  # no directions to tell apart
        shares = jax.device_put(np.ones((sources, frequencies, frames), np.float32))
    else:
        shares = _shares(strongest_directions(spectrum, max(CLUSTERED_DIRECTIONS, sources))[0], hertz, sources, seed)
    return BlindClip(spectrum, shares, _whitener(spectrum))


def strongest_directions(spectrum: Spectrum, count: int) -> tuple[Spectrum, np.ndarray | None]:
    """Project each frequency on its `count` principal axes, which are returned as columns, or None if that is all."""
    if count >= spectrum.shape[-1]:
        return spectrum, None
    axes = np.linalg.eigh(spectrum.mT @ spectrum.conj()).eigenvectors[..., -count:]
    return spectrum @ axes.conj(), axes


def _shares(spectrum: Spectrum, hertz: np.ndarray, sources: int, seed: int) -> Array:
    frequencies, frames, _ = spectrum.shape
    heard, bands = spectrum.any((0, 2)), triangles(hertz, BAND_WIDTH)
    cluster = functools.partial(_cluster, _outer_products(spectrum), heard)
    # The same draw at every frequency, so that many of them agree on the order already.
    start = np.random.default_rng(seed).dirichlet(np.ones(sources), frames).T.astype(np.float32)
    start = np.broadcast_to(start, (frequencies, sources, frames))
    shares, sizes = jax.device_get(cluster(start, np.zeros_like(start), 0 * bands, APART))
    orders = align(shares[..., heard] if heard.any() else shares, hertz)
    return _soften(cluster(reorder(shares, orders), reorder(sizes, orders), bands, TOGETHER)[0])


@compiled()
def _whitener(spectrum: Array) -> Array:
    return OuterProducts.of(spectrum).whitener


@compiled()
def _outer_products(spectrum: Array) -> OuterProducts:
    return OuterProducts.of(spectrum)


@compiled()
def _cluster(
    products: OuterProducts,
    heard: Bool[Array, " frames"],
    shares: PerSource,
    sizes: PerSource,
    bands: Float[Array, "bands frequencies"],
    iterations: int,
) -> tuple[PerSource, PerSource]:
    """EM for a mixture of complex angular Gaussians (Ito et al., 2016), in which each bin belongs to one source.

    A source of covariance `R` gives the bin `y` a likelihood of `size**-channels`, where `size = y^H R^-1 y` once `R`
    is scaled to unit determinant. Its prior is its mean share of the band in that frame; with no bands, all are equal.
    `sizes` of zero start from the bins' energies.
    """
    channels = products.whitener.shape[-1]
    identity = np.eye(channels)

    def iterate(_: int, state: tuple[PerSource, PerSource]) -> tuple[PerSource, PerSource]:
        shares, sizes = state
        covariances = products.weighted_sums(shares * heard / sizes + 1e-20)
        covariances = covariances / jnp.linalg.trace(covariances).real[..., None, None] + 1e-5 * identity
        root = jnp.linalg.cholesky(covariances)
        scale = jnp.exp(2 * jnp.log(jnp.linalg.diagonal(root).real).mean(-1))[..., None, None]
        precisions = scale * jax.scipy.linalg.cho_solve((root, True), jnp.broadcast_to(identity, root.shape))
        sizes = jnp.maximum((precisions.real + precisions.imag).reshape(*root.shape[:2], -1) @ products.packed, 1e-12)
        parts = jnp.unstack(sizes, axis=1)
        odds = (band_means(shares, bands) + 1e-4) * (functools.reduce(jnp.minimum, parts)[:, None] / sizes) ** channels
        return odds / functools.reduce(jnp.add, jnp.unstack(odds, axis=1))[:, None], sizes

    energy = products.packed[:, :: channels + 1].sum(1, keepdims=True)
    return jax.lax.fori_loop(
        0, iterations, iterate, (shares.astype(float), jnp.where(sizes > 0, sizes, energy).astype(float))
    )


@compiled()
def _soften(shares: PerSource) -> Float[Array, "sources frequencies frames"]:
    return smooth(smooth(shares, 0), 2).swapaxes(0, 1) ** 2 + LEAST_SHARE
