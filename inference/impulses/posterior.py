"""The posterior of a model with impulses: draw the impulses, and the sources are Gaussian."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from audiobayes.inference.diagnostics.export import Axes, by_draw, check_request, check_size, observed_data, pick
from audiobayes.inference.impulses.chains import Summaries, run_chains, select
from audiobayes.inference.impulses.nodes import Nodes
from audiobayes.inference.impulses.proposals import GridProposal
from audiobayes.inference.impulses.sampler import Sampler
from audiobayes.inference.impulses.target import ImpulseTarget
from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.distributions.sources import Sources

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

SWEEPS = 8  # behind a draw, from a fresh proposal; each leaves about a tenth of what error there was
ESTIMATORS = {
    "log_impulse": "posterior mean",
    "sd": "posterior standard deviation",
    "acceptance": "share of proposals accepted",
    "r_hat": "split R-hat, not rank-normalised",
    "ess": "ESS from the lag-one autocorrelation",
}


class ImpulsePosterior(Posterior):
    @property
    def accuracy(self) -> str:
        return "exact" if self.e_step.found.impulse is None else "Monte Carlo"

    @property
    def has_maps(self) -> bool:
        return self.e_step.found.impulse is not None

    @property
    def target(self) -> ImpulseTarget:
        return _target(self)

    def sampler(self) -> Sampler | None:
        return _sampler(self.target) if self.e_step.found.impulse else None

    def latents(self, key: PRNGKeyArray, index: Array, sampler: Sampler | None) -> Values:
        if sampler is None:
            return {}
        return {self.e_step.found.impulse: draw_impulses(key, sampler).reshape(self.e_step.found.shape)}

    def source_means(self, count: int, heard: Program) -> Sources:
        """Averaging the Wiener gains, not the spectra, saves a change of basis for each node."""
        found, params = self.e_step.found, self.params
        law = found.gaussian(self.program, params).hearing(found.gaussian(heard, params))
        Sources(law.powers).first(count)
        observed = self.e_step.target(self.program, params, self.state).weight[..., None] > 0
        value = jnp.where(observed, found.observation(heard, params), sum(law.means))
        expect = self.e_step.expectation(self.program, params, self.state)
        return Sources(jnp.stack([law.source_mean(source, value, expect) for source in range(count)]))

    def tree(
        self,
        chains: int | None = None,
        draws: int | None = None,
        *,
        seed: int = 0,
        axes: Axes | None = None,
        bins: int | ArrayLike = 200,
        kernel: Any = None,
        map_draws: int | None = None,
    ) -> "DataTree":
        """Full chains for a few impulses, and maps of all."""
        from xarray import DataTree

        if (name := self.e_step.found.impulse) is None:
            return super().tree(chains, draws, seed=seed, axes=axes)
        target, proposal = self.target, GridProposal if kernel is None else kernel.proposal
        axes = axes or Axes.counting(*target.weight.shape)
        grid, heard = axes.of_bands(target.membership), np.asarray(_is_heard(target))[:, : len(axes.times)]
        chains, draws = check_request(chains, draws, (4, 1000))
        map_draws = min(draws, 40 if heard.size > 20_000 else 100) if map_draws is None else map_draws
        check_request(chains, map_draws, (0, 0))
        check_size(chains * draws * min(grid.count(bins), heard.size))
        maps = _maps(run_chains(proposal, target, np.uint32(seed ^ 1), chains, map_draws, False), heard, grid)
        maps.attrs = {"chains": chains, "draws": map_draws}
        places = pick(bins, maps["log_impulse"].values, grid, seed)
        kept = jax.device_get(run_chains(proposal, select(target, *places), np.uint32(seed), chains, draws, True))
        logs, accepted, coordinates = kept.log_impulse[:, :, 0], kept.accepted[:, :, 0], grid.coordinates(places)
        groups = {
            "posterior": impulse_draws(name, coordinates, logs),
            "sample_stats": by_draw(coordinates, accepted=accepted, acceptance=accepted.mean(-1)),
            "observed_data": observed_data(self.program, self.params, axes),
            "maps": maps,
        }
        if (acceptance := self.history.get("acceptance")) is not None:  # the E-step ran chains of its own
            own = by_draw(coordinates, log_impulse=np.log(np.asarray(self.state.nodes.values)[None, :, *places]))
            groups["e_step"] = own.assign(acceptance=("iteration", acceptance), iteration=np.arange(len(acceptance)))
        tree = DataTree.from_dict(groups)
        tree.attrs = {"kernel": "GridMetropolis" if kernel is None else kernel.__name__, "accuracy": self.accuracy}
        return tree

    def arrays(self) -> dict[str, Any]:
        return self.state.nodes._asdict()

    def restored(self, arrays: dict[str, Any]) -> Any:
        return self.state._replace(nodes=Nodes(**arrays))


def impulse_draws(name: str, coordinates: dict[str, Any], logs: np.ndarray) -> "Dataset":
    """ArviZ judges the logarithm, since an impulse may have no mean. The values go with it as a coordinate."""
    draws = by_draw(coordinates, log_impulse=logs)
    return draws.assign_coords({name.replace("/", "_"): np.exp(draws["log_impulse"].variable)})


def draw_impulses(key: PRNGKeyArray, sampler: Sampler) -> Array:
    keys = jax.random.split(key, SWEEPS + 1)
    return jax.lax.fori_loop(0, SWEEPS, lambda n, old: sampler.sweep(keys[n], old), sampler.propose(keys[-1])).impulse


def impulse_posterior(posterior: Posterior, gaussian_too: bool = False) -> ImpulsePosterior:
    """The same, or an error that says why it has no impulses."""
    if not isinstance(posterior, ImpulsePosterior):
        raise UnsupportedModel(f"this needs a fit by an impulse engine, not by {type(posterior.e_step).__name__}")
    if posterior.e_step.found.impulse is None and not gaussian_too:
        raise UnsupportedModel("the model is Gaussian, so it has no impulses to sample: use the result's `draws`")
    return posterior


@compiled()
def _target(posterior: ImpulsePosterior) -> ImpulseTarget:
    return posterior.e_step.target(posterior.program, posterior.params, posterior.state)


@compiled()
def _sampler(target: ImpulseTarget) -> Sampler:
    return Sampler.of(GridProposal, target)


_is_heard = compiled()(ImpulseTarget.is_heard)


def _maps(summaries: Summaries, heard: np.ndarray, grid: Axes) -> "Dataset":
    from xarray import Dataset

    maps = {name: np.asarray(values)[:, : heard.shape[1]] for name, values in summaries._asdict().items()}
    return Dataset(
        {n: (("frequency", "time"), np.where(heard, maps[n], np.nan), {"estimator": ESTIMATORS[n]}) for n in maps},
        grid.coordinates(),
    )
