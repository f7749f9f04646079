"""Spectral models: each declares its parameters and returns a power of shape (..., frequencies, frames)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Distribution, Gamma, Normal, constraints

# Called as `spectrum(name, shape)`; its sites are named `name/...`, and its result starts near 1.
type SpectralModel = Callable[[str, tuple[int, ...]], Float[Array, "*sources frequencies frames"]]


def positive(name: str, shape: tuple[int, ...], level: float = 1.0, prior: Distribution | None = None) -> Array:
    """A positive parameter that starts at random around `level`.

    With a `prior` it is a latent variable. `infer={"start": ...}` tells the driver to find its mode from that start.
    """

    def start(key: Array | None) -> Array:
        key = jax.random.key(0) if key is None else key  # NumPyro's samplers run a model without a seed
        return level * jax.random.uniform(key, shape, minval=0.5, maxval=1.5)

    if prior is None:
        return numpyro.param(name, start, constraint=constraints.positive)
    batch = len(shape) - prior.event_dim
    return numpyro.sample(name, prior.expand(shape[:batch]).to_event(batch), infer={"start": start})


def nmf(name: str, shape: tuple[int, ...], rank: int = 16, prior: Distribution | None = None) -> Array:
    """`v[f, t] = sum_l W[f, l] H[l, t]`: a few spectra, the atoms, each with its own activation in time."""
    *sources, frequencies, frames = shape
    atoms = positive(f"{name}/atoms", (*sources, frequencies, rank), 1 / rank, prior)
    activations = positive(f"{name}/activations", (*sources, rank, frames), 1.0, prior)
    return atoms @ activations


def gamma_process(name: str, shape: tuple[int, ...], rank: int = 16, sparsity: float = 1.0) -> Array:
    """`v[f, t] = sum_l w[l] W[f, l] H[l, t]`, with gamma priors under which most weights `w` are near 0."""
    *sources, frequencies, frames = shape

    def factor(part: str, concentration: float, rate: float, *size: int) -> Array:
        return numpyro.sample(f"{name}/{part}", Gamma(concentration, rate).expand((*sources, *size)).to_event())

    atoms, weights = factor("atoms", 1.0, 1.0, frequencies, rank), factor("weights", sparsity / rank, sparsity, rank)
    return (atoms * weights[..., None, :]) @ factor("activations", 1.0, 1.0, rank, frames)


def fixed_dictionary(name: str, shape: tuple[int, ...], atoms: Float[ArrayLike, "*sources frequencies rank"]) -> Array:
    """NMF whose `atoms` are known, for instance from clean recordings. Only the activations are estimated."""
    *sources, frequencies, frames = shape
    atoms = jnp.asarray(atoms)
    if atoms.ndim < 2 or atoms.shape[-2] != frequencies:
        raise ValueError(f"the atoms of '{name}' must be shaped ({frequencies} frequencies, rank), not {atoms.shape}")
    return atoms / atoms.sum(-1).mean() @ positive(f"{name}/activations", (*sources, atoms.shape[-1], frames))


def convolutive_nmf(name: str, shape: tuple[int, ...], rank: int = 8, lags: int = 4) -> Array:
    """`v[f, t] = sum_k sum_l W[f, k, l] H[l, t - k]`: each atom lasts `lags` frames (Smaragdis, 2004)."""
    *sources, frequencies, frames = shape
    atoms = positive(f"{name}/atoms", (*sources, frequencies, lags * rank), 1 / (lags * rank))
    activations = positive(f"{name}/activations", (*sources, rank, frames + lags - 1))  # some start before the clip
    return atoms @ jnp.concatenate([activations[..., lags - 1 - k :][..., :frames] for k in range(lags)], axis=-2)


def smooth_nmf(name: str, shape: tuple[int, ...], rank: int = 16, step: float = 0.5) -> Array:
    """NMF whose log activations take a random walk: `log H[l, t] ~ N(log H[l, t - 1], step**2)`."""
    *sources, frequencies, frames = shape
    atoms = positive(f"{name}/atoms", (*sources, frequencies, rank), 1 / rank)
    activations = positive(f"{name}/activations", (*sources, rank, frames))
    # A density on the logarithm ignores the activations' scale, so the mode cannot drift towards zero.
    numpyro.factor(f"{name}/smoothness", Normal(0, step).log_prob(jnp.diff(jnp.log(activations))).sum())
    return atoms @ activations
