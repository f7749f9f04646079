"""Run several chains on a fit's impulses, keeping running summaries and, for a few impulses, every draw."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution

from audiobayes.inference.impulses.grid import Grid
from audiobayes.inference.impulses.sampler import Chain, Sampler
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.inference.program import UnsupportedModel
from audiobayes.inference.tracing.compilation import compiled


class Summaries(NamedTuple):
    """Of the log impulse, over all chains."""

    log_impulse: Impulses  # the mean
    sd: Impulses
    acceptance: Impulses
    r_hat: Impulses
    ess: Impulses


class Draws(NamedTuple):
    log_impulse: Float[Array, "chains draws bands frames"]
    accepted: Bool[Array, "chains draws bands frames"]


def select(target: ImpulseTarget, bands: Int[np.ndarray, " bins"], frames: Int[np.ndarray, " bins"]) -> ImpulseTarget:
    """The chosen impulses alone, side by side as the frames of one band. Given the parameters they are independent."""
    rows, inside, membership = bands[None], np.ones(1, bool), None
    if target.membership is not None:
        members = np.asarray(target.membership) > 0
        rows = np.argsort(~members, axis=1, kind="stable")[bands, : members.sum(1).max()].T
        inside, membership = members[bands, rows], jax.device_put(np.ones((1, len(rows))))
    channel_bins = target.power, target.base, target.slope
    power, base, slope = (jax.device_put(np.asarray(each)[rows, :, frames].mT) for each in channel_bins)
    weight = np.asarray(target.weight)[rows, frames] * inside
    prior = _select_prior(target.prior, target.shape, bands, frames)
    return target._replace(power=power, base=base, slope=slope, weight=weight, membership=membership, prior=prior)


@compiled(0, 3, 4, 5)
def run_chains(proposal: Any, target: ImpulseTarget, seed: Array, chains: int, draws: int, keep: bool) -> Any:
    """The `Draws` if `keep`, else the `Summaries`.

    Each chain starts anywhere from the prior's bulk to the loudest impulse, and warms up for a fifth of `draws`.
    """
    sampler = Sampler.of(proposal, target)
    warm_up, half = max(4, draws // 5), draws // 2

    def sweep(carry: Any, step: tuple[Array, PRNGKeyArray]) -> tuple[Any, Draws | None]:
        (old, before, halves, jumps, accepted), (count, key) = carry, step
        new = sampler.sweep(key, old)
        value = jnp.log(new.impulse)
        halves = _welford(halves[0], value, count + 1, half), _welford(halves[1], value, count + 1 - half, half)
        jumps, accepted = jumps + (count > 0) * (value - before) ** 2, accepted + (count >= 0) * new.accepted
        return (new, value, halves, jumps, accepted), Draws(value, new.accepted) if keep else None

    def run(key: PRNGKeyArray) -> tuple[Any, Draws | None]:
        keys, zero = jax.random.split(key, warm_up + draws + 1), jnp.zeros(target.shape)
        start: Chain = sampler.at(disperse(keys[0], target))
        carry = start, zero, ((zero, zero), (zero, zero)), zero, zero.astype(int)
        carry, kept = jax.lax.scan(sweep, carry, (jnp.arange(-warm_up, draws), keys[1:]))
        return carry[2:], jax.tree.map(lambda each: each[warm_up:], kept)

    (halves, jumps, accepted), kept = jax.vmap(run)(jax.random.split(jax.random.key(seed), chains))
    return kept if keep else _summarise(halves, jumps, accepted, chains, draws)


def _summarise(halves: Any, jumps: Array, accepted: Array, chains: int, draws: int) -> Summaries:
    """R-hat compares the chains' halves. Squared jumps give the lag-one correlation, and the others are its powers."""
    half = draws // 2
    means, squares = (jnp.concatenate(pair) for pair in zip(*halves, strict=True))
    within = squares.mean(0) / (half - 1)
    variance = within * (half - 1) / half + means.var(0, ddof=1)
    correlation = jnp.maximum(1 - jumps.mean(0) / (draws - 1) / (2 * variance + 1e-30), 0)
    ess = jnp.maximum(chains * draws * (1 - correlation) / (1 + correlation), 1)
    r_hat = jnp.where(within > 0, jnp.sqrt(variance / within), jnp.inf)
    return Summaries(means.mean(0), jnp.sqrt(variance), accepted.mean(0) / draws, r_hat, ess)


def disperse(key: PRNGKeyArray, target: ImpulseTarget) -> Impulses:
    """Log-uniform over the quadrature's range, wherever the prior allows."""
    assert target.prior is not None
    grid = Grid.of(target)
    impulse = jnp.exp(jax.random.uniform(key, target.shape, minval=grid.low, maxval=grid.high))
    return jnp.where(target.prior.support(impulse), impulse, target.prior.support.feasible_like(impulse))


def _welford(moments: tuple[Array, Array], value: Array, count: Array, length: int) -> tuple[Array, Array]:
    """The running mean and sum of squared deviations, over the values counted from 1 to `length`."""
    mean, squares = moments
    step = jnp.where((count >= 1) & (count <= length), value - mean, 0)
    mean = mean + step / jnp.maximum(count, 1)
    return mean, squares + step * (value - mean)


def _select_prior(prior: Any, shape: tuple[int, int], bands: np.ndarray, frames: np.ndarray) -> Distribution:
    if not prior.batch_shape:
        return prior
    arguments = prior.get_args()
    if not arguments or any(prior.arg_constraints[name].event_dim for name in arguments):
        raise UnsupportedModel(
            f"single bins cannot be picked from a {type(prior).__name__} prior that varies between them: "
            "run NumPyro's MCMC with GridMetropolis on the whole model"
        )
    picked = {name: np.broadcast_to(value, shape)[bands, frames][None] for name, value in arguments.items()}
    return type(prior)(**{name: picked[name] if np.ndim(value) else value for name, value in arguments.items()})
