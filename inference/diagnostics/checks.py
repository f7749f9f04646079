"""Does the model suit the data? Predictive checks of the tails, and the likelihood of held-out bins."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from audiobayes.inference.driver import Fit
from audiobayes.inference.impulses.posterior import impulse_posterior
from audiobayes.inference.impulses.quadrature import FineQuadrature
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.distributions.complex_gaussian import ChannelBins

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset

LEVELS = np.arange(0, 41, 2.5)  # dB


def image_sampler(fit: Fit) -> Callable[..., Array]:
    """Returns `draw(seed, index, white=None)`: draws of every source's spectrum, which sum to the mixture.

    `white` is the complex noise of unit variance behind a draw, shaped like it. By default its bins are independent.
    """
    return lambda seed, index, white=None: fit.inferred.draw(seed, index, white).images


def tail_check(fit: Fit, draws: int = 40, seed: int = 0) -> "Dataset":
    """The share of bins above each `level`: `observed`, and `replicated` by the fitted model with new impulses.

    A bin's level is its power over its variance with the impulse at 1. `p_value` is the share of replicates with at
    least as many bins above: near 0, the model's tails are too light there, and near 1 too heavy.
    """
    from xarray import Dataset

    if draws < 1:
        raise ValueError(f"the number of draws must be at least 1, not {draws}")
    observed, replicated = jax.device_get(_exceedances(impulse_posterior(fit.inferred, True).target, draws, seed))
    p_value = np.mean((replicated > observed) + (replicated == observed) / 2, axis=0)
    return Dataset(
        {"observed": ("level", observed), "replicated": (("draw", "level"), replicated), "p_value": ("level", p_value)},
        {"level": ("level", LEVELS, {"units": "dB"})},
    )


def hold_out(spectrum: ArrayLike, share: float = 0.1, seed: int = 0) -> Bool[np.ndarray, "frequencies frames"]:
    """A mask for `fit` that hides a random `share` of the bins, and every silent frame."""
    if not 0 < share < 1:
        raise ValueError(f"the share to hold out must be between 0 and 1, not {share}")
    return (np.random.default_rng(seed).random(np.shape(spectrum)[:2]) >= share) & np.any(spectrum, axis=(0, 2))


def held_out_likelihood(fit: Fit) -> Float[np.ndarray, " frames"]:
    """`log p(held-out bins | the others)` in each frame, with the impulses integrated out. Silent frames count 0."""
    sites = impulse_posterior(fit.inferred, True).e_step.found
    if fit.program.mask is None:
        raise ValueError("no bins were held out: fit with mask=hold_out(spectrum)")
    score, count = jax.device_get(_held_out(sites, fit.program, fit.params))
    if not count:
        raise ValueError("only silence was held out: fit with mask=hold_out(spectrum)")
    return score.astype(float)


def compare(fits: Mapping[str, Fit]) -> "DataFrame":
    """Rank fits that held out the same bins, best first: their held-out log-likelihood, and its gap to the best.

    The gap's standard error takes frames as independent, so it is too small where they overlap.
    """
    from pandas import DataFrame

    scores = {name: held_out_likelihood(fit) for name, fit in fits.items()}
    found = {name: impulse_posterior(fit.inferred, True).e_step.found for name, fit in fits.items()}
    seen = [
        (np.asarray(fit.program.mask), _observation(found[name], fit.program, fit.params)) for name, fit in fits.items()
    ]
    if not seen or not all(np.array_equal(a, b) for each in seen for a, b in zip(each, seen[0], strict=True)):
        raise ValueError("give fits of the same spectrum with the same mask")
    names = sorted(scores, key=lambda name: -scores[name].sum())
    gaps = np.stack([scores[name] - scores[names[0]] for name in names])
    columns = {
        "log_likelihood": [scores[name].sum() for name in names],
        "difference": gaps.sum(1),
        "standard_error": gaps.std(1) * np.sqrt(gaps.shape[1]),
    }
    return DataFrame(columns, names)


def log_evidence(sites: ImpulseSites, program: Program, params: Values) -> Impulses:
    """The log marginal likelihood of each impulse's observed bins."""
    target = sites.target(program, params)
    normaliser = target.pool(sites.gaussian(program, params).log_normaliser)
    if target.prior is None:
        return normaliser + target.log_likelihood(jnp.ones((1, 1)))
    engine = FineQuadrature()
    return normaliser + engine.integrate(target, engine.start(target, jax.random.key(0)))[1]


_observation = compiled(0)(ImpulseSites.observation)


@compiled(0)
def _held_out(sites: ImpulseSites, program: Program, params: Values) -> tuple[Array, Array]:
    spectrum = sites.observation(program, params)
    seen = jnp.broadcast_to(program.mask, spectrum.shape[:2])  # type: ignore[arg-type]
    held = ~seen & jnp.any(spectrum, axis=(0, 2))
    masks = jnp.stack([jnp.ones_like(mask := jnp.asarray(program.mask)), mask])
    heard = jnp.any(spectrum, axis=(0, 2))
    both, fitted = jax.lax.map(lambda mask: log_evidence(sites, replace(program, mask=mask), params) * heard, masks)
    return (both - fitted).sum(0), held.sum()


@compiled(1)
def _exceedances(target: ImpulseTarget, draws: int, seed: int) -> tuple[Array, Array]:
    heard, plain = target.weight > 0, target.variance(jnp.ones((1, 1)))

    def shares(power: ChannelBins) -> Array:
        level = jnp.where(heard, (power / plain).mean(1), 0)
        return jax.lax.map(lambda least: jnp.sum(level > least), 10 ** (LEVELS / 10)) / jnp.maximum(heard.sum(), 1)

    def replicate(key: PRNGKeyArray) -> Array:
        impulse_key, power_key = jax.random.split(key)
        prior = target.prior
        variance = plain if prior is None else target.variance(prior.expand(target.shape).sample(impulse_key))
        return shares(variance * jax.random.exponential(power_key, plain.shape))

    return shares(target.power), jax.lax.map(replicate, jax.random.split(jax.random.key(seed), draws))
