"""A posterior that is held as draws of the latent sites."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from audiobayes.inference.diagnostics.export import Axes, check_request, check_size, site_axes, spectrum_shape, tree_of
from audiobayes.inference.diagnostics.factors import aligned
from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.compilation import compiled

if TYPE_CHECKING:
    from xarray import DataTree

LARGEST_WHOLE = 10_000  # elements. Of a larger site, chains are kept for only a few


class SampledPosterior(Posterior):
    sizes = 4, 1000

    @property
    def accuracy(self) -> str:
        return getattr(self.e_step, "accuracy", "Monte Carlo")

    def latents(self, key: PRNGKeyArray, index: Array, sampler: PyTree) -> Values:
        """The last E-step's draws, in turn."""
        return {name: each[index % len(each)] for name, each in self.state.draws.items()}

    def expect(self, function: Callable[[Values], PyTree]) -> PyTree:
        return average(function, self.state.draws)

    def tree(
        self,
        chains: int | None = None,
        draws: int | None = None,
        *,
        seed: int = 0,
        axes: Axes | None = None,
        bins: int | ArrayLike = 200,
        warm_up: int | None = None,
    ) -> "DataTree":
        """New chains, from dispersed starts."""
        chains, draws = check_request(chains, draws, self.sizes)
        shape, shapes = spectrum_shape(self.program), self.program.shapes
        axes = axes or (Axes.counting(*shape[:2]) if shape else None)
        large = [name for name in self.program.latents if shapes[name].size > LARGEST_WHOLE]
        places = {name: self._places(name, bins, axes, seed) for name in large}
        check_size(chains * draws * sum(places.get(name, shapes[name]).size for name in self.program.latents))
        settings = self.e_step, max(self.e_step.warm_up, draws // 2) if warm_up is None else warm_up, draws
        runs = [_chain(*settings, self.program, self.params, places, np.uint32(seed), chain) for chain in range(chains)]
        latents, figures = jax.tree.map(lambda *each: np.stack(each), *jax.device_get(runs))
        attributes = {"kernel": type(self.e_step).__name__, "accuracy": self.accuracy}
        figures.pop("objective", None)
        found = {"places": places, "statistics": figures, "params": self.params}
        return tree_of(self.program, aligned(latents), axes, **found, **attributes)  # type: ignore[arg-type]

    def arrays(self) -> dict[str, Any]:
        return dict(self.state.draws)

    def restored(self, arrays: dict[str, Any]) -> Any:
        return self.state._replace(draws=arrays)

    def _places(self, name: str, bins: int | ArrayLike, axes: Axes | None, seed: int) -> np.ndarray:
        """Flat indices: the elements nearest to the pairs in `bins`, or that many, half of them the largest."""
        mean = np.asarray(self.state.draws[name]).mean(0)
        labelled = site_axes(self.program, name, mean.shape, axes)
        if axes and axes.count(bins) and not isinstance(bins, int | np.integer):
            wanted = dict(zip(("time", "frequency"), np.asarray(bins, float).T[..., None], strict=True))
            indices = [np.abs(wanted.get(label, 0 * wanted["time"]) - each).argmin(1) for label, each in labelled]
            return np.ravel_multi_index(indices, mean.shape)
        inside = np.arange(mean.size).reshape(mean.shape)[*(slice(len(each)) for _, each in labelled)].ravel()
        largest, others = np.split(inside[np.argsort(-mean.ravel()[inside])], [(int(bins) + 1) // 2])  # type: ignore[arg-type]
        return np.concatenate([largest, np.random.default_rng(seed).permutation(others)[: int(bins) // 2]])  # type: ignore[arg-type]


def average(function: Callable[[Values], PyTree], draws: Values) -> PyTree:
    """One draw at a time, so that memory does not grow with their number."""
    count, function = len(next(iter(draws.values()))), jax.jit(function)
    shapes = function.eval_shape({name: each[0] for name, each in draws.items()})

    def add(total: PyTree, latents: Values) -> tuple[PyTree, None]:
        return jax.tree.map(lambda so_far, new: so_far + new / count, total, function(latents)), None

    return jax.lax.scan(add, jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), shapes), draws)[0]


@compiled(0, 1, 2)
def _chain(
    e_step: Any, warm_up: int, draws: int, program: Program, params: Values, places: Values, seed: Array, chain: int
) -> Any:
    def draw(memory: Any, _: None) -> Any:
        memory, latents, figures = advance(memory)
        return memory, (latents | {name: latents[name].ravel()[places[name]] for name in places}, figures)

    advance = e_step.transition(program, params)
    memory = e_step.begin(program, params, jax.random.fold_in(jax.random.key(seed), chain), warm_up)
    return jax.tree.map(lambda each: each[warm_up:], jax.lax.scan(draw, memory, length=warm_up + draws)[1])
