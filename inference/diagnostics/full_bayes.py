"""Full Bayes for short clips: NUTS samples the parameters that have a prior, with the impulses integrated out."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpy.typing import ArrayLike
from numpyro.distributions import biject_to
from numpyro.infer import NUTS

from audiobayes.inference.diagnostics.checks import log_evidence
from audiobayes.inference.diagnostics.export import Axes, by_draw, check_request, check_size, pick, tree_of
from audiobayes.inference.diagnostics.factors import aligned
from audiobayes.inference.driver import Fit
from audiobayes.inference.general.engines import STATISTICS
from audiobayes.inference.impulses.posterior import ImpulsePosterior, impulse_posterior
from audiobayes.inference.impulses.proposals import GridProposal
from audiobayes.inference.impulses.quadrature import Quadrature
from audiobayes.inference.impulses.sampler import Sampler
from audiobayes.inference.m_step import unconstrain
from audiobayes.inference.program import UnsupportedModel, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.inference.tracing.sites import constraint_of

if TYPE_CHECKING:
    from xarray import DataTree

NODES = 32  # of the quadrature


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
        own = by_draw(coordinates, log_impulse=np.log(impulses), **{name.replace("/", "_"): impulses})
        tree["posterior"] = drawn.merge(own)
    if log_likelihood:
        terms = ("chain", "draw", "impulse"), evidence[:, :, *np.nonzero(heard)]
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
    engine = Quadrature(nodes=NODES).prepare(program, params)
    integrated = engine.init(program, params, jax.random.key(0))
    centre, constrain = unconstrain(program, params, free)

    def potential(point: Values) -> Array:
        values = params | constrain(point)
        maps = {name: biject_to(constraint_of(program.site(name, values))) for name in free}
        volume = sum(maps[name].log_abs_det_jacobian(point[name], values[name]).sum() for name in free)
        return -engine.objective(program, values, integrated) - program.log_density(values, engine.sites) - volume

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, (constrain(state.z), {ours: getattr(state, theirs) for theirs, ours in STATISTICS.items()})

    def given(draw: tuple[Values, Array]) -> Any:
        values, impulses = params | draw[0], None
        if sites.impulse:
            sampler = Sampler.of(GridProposal, sites.target(program, values, integrated.summary))
            impulses = jnp.atleast_2d(posterior.latents(draw[1], draw[1], sampler)[sites.impulse])[places]
        return impulses, log_evidence(sites, program, values) if log_likelihood else None

    start_key, key, impulse_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), chain), 3)
    flat, unravel = ravel_pytree(centre)
    kernel = NUTS(potential_fn=potential, **dict(nuts))
    start = kernel.init(key, warm_up, unravel(flat + jax.random.uniform(start_key, flat.shape, minval=-1)), (), {})
    kept, statistics = jax.tree.map(lambda each: each[warm_up:], jax.lax.scan(step, start, length=warm_up + draws)[1])
    return kept, statistics, *jax.lax.map(given, (kept, jax.random.split(impulse_key, draws)))
