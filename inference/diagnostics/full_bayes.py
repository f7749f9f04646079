"""Full Bayes for short clips: NUTS samples the parameters that have a prior, with the impulses integrated out."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from audiobayes.inference.diagnostics.checks import log_evidence
from audiobayes.inference.diagnostics.export import Axes, check_request, check_size, pick, tree_of
from audiobayes.inference.diagnostics.factors import aligned
from audiobayes.inference.driver import Fit
from audiobayes.inference.impulses.posterior import ImpulsePosterior, impulse_draws, impulse_posterior
from audiobayes.inference.markov.block import Turn
from audiobayes.inference.markov.collapsed import Integrated
from audiobayes.inference.markov.hamiltonian import Hamiltonian
from audiobayes.inference.program import UnsupportedModel
from audiobayes.inference.tracing.compilation import compiled

if TYPE_CHECKING:
    from xarray import DataTree


def full_bayes(
    fit: Fit,
    chains: int = 4,
    draws: int = 500,
    *,
    warm_up: int = 500,
    bins: int | ArrayLike = 200,
    log_likelihood: bool = False,
    seed: int = 0,
    axes: Axes | None = None,
    **nuts: Any,
) -> "DataTree":
    """Sample the impulses and every parameter that has a prior, from around the fit. A `numpyro.param` stays fixed.

    `bins` and `axes` are as in `posterior`. With `log_likelihood`, each impulse's bins get theirs, with the impulse
    integrated out, for `arviz.loo`. Other options go to `NUTS`. In the result a site `a/b` is named `a_b`.
    """
    from xarray import Dataset

    posterior = impulse_posterior(fit.inferred, gaussian_too=True)
    free = tuple(name for name in fit.params if fit.program.outline[name]["type"] == "sample")
    if not free:
        raise UnsupportedModel("no parameter has a prior: give one, as in nmf(prior=...), or use `posterior`")
    target, name = posterior.target, posterior.e_step.found.impulse
    axes = axes or Axes.counting(*target.weight.shape)
    grid, heard = axes.of_bands(target.membership), np.asarray(target.is_heard())[:, : len(axes.times)]
    chains, draws = check_request(chains, draws, (4, 500))
    sizes = sum(fit.params[each].size for each in free) + grid.count(bins) + log_likelihood * heard.size
    check_size(chains * draws * sizes)
    values, probabilities = jax.device_get(fit.state.nodes)
    mean = np.broadcast_to(np.sum(probabilities * np.log(values), axis=0), target.shape)[:, : heard.shape[1]]
    places = pick(bins, np.where(heard, mean, np.nan), grid, seed)
    settings = free, warm_up, draws, log_likelihood, tuple(nuts.items())
    runs = [jax.device_get(_chain(*settings, posterior, places, np.uint32(seed), chain)) for chain in range(chains)]
    params, statistics, impulses, evidence = jax.tree.map(lambda *each: np.stack(each), *runs)

    attributes = {"kernel": "NUTS", "accuracy": "Monte Carlo"}
    tree = tree_of(fit.program, aligned(params), axes, statistics=statistics, params=fit.params, **attributes)  # type: ignore[arg-type]
    drawn = tree["posterior"].to_dataset()
    if name:
        coordinates = {
            f"bin_{key}" if key in drawn.coords else key: each for key, each in grid.coordinates(places).items()
        }
        own = impulse_draws(name, coordinates, np.log(impulses))
        tree["posterior"] = drawn.merge(own)
    if log_likelihood:
        terms = ("chain", "draw", "cell"), evidence[:, :, *np.nonzero(heard)]
        tree["log_likelihood"] = Dataset({"bins": terms}, {"chain": drawn.chain, "draw": drawn.draw})
    return tree


@compiled(0, 1, 2, 3, 4)
def _chain(
    free: tuple[str, ...],
    warm_up: int,
    draws: int,
    log_likelihood: bool,
    nuts: tuple[tuple[str, Any], ...],
    posterior: ImpulsePosterior,
    places: Any,
    seed: Array,
    chain: int,
) -> Any:
    program, params, sites = posterior.program, posterior.params, posterior.e_step.found
    block = Integrated(Hamiltonian(free, nuts), sites)
    update = block.updater(program, params)

    def step(tuning: Any, key: Array) -> tuple[Any, Any]:
        values, tuning, statistics = update(Turn(key, {}, tuning, jnp.zeros(())))
        impulses = jnp.atleast_2d(values.pop(sites.impulse))[places] if sites.impulse else None
        return tuning, (values, statistics, impulses)

    start_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), chain))
    start, keys = block.begin(program, params, start_key, warm_up)[1], jax.random.split(key, warm_up + draws)
    kept = jax.tree.map(lambda each: each[warm_up:], jax.lax.scan(step, start, keys)[1])
    return *kept, jax.lax.map(lambda z: log_evidence(sites, program, params | z), kept[0]) if log_likelihood else None
