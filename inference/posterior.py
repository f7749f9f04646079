"""What every engine returns: the sources' means, draws of them, an ArviZ tree, and arrays to save."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, PRNGKeyArray, PyTree

from audiobayes.inference.diagnostics.export import Axes, check_request, tree_of
from audiobayes.inference.diagnostics.factors import aligned
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.inference.tracing.sites import site_weight, unwrap
from audiobayes.models.distributions.sources import Mixture, Sources

if TYPE_CHECKING:
    from xarray import DataTree

type White = Complex[Array, "sources frequencies frames channels"]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """As it stands, this serves a model with no latent site. Each family of engines says how its own are drawn."""

    sizes: ClassVar[tuple[int, int]] = 2, 10  # the default chains and draws of `tree`

    e_step: Any
    program: Program
    params: Values
    state: Any
    history: dict[str, np.ndarray]

    def __init_subclass__(cls) -> None:
        _register(cls)

    @property
    def accuracy(self) -> str:
        """What stands between the draws and the model's posterior at the fitted parameters."""
        return "exact"

    @property
    def has_maps(self) -> bool:
        """Whether `tree` has a map of impulses."""
        return False

    def means(self, count: int, data: Array | None = None) -> Sources:
        """Of the first `count` sources. With `data` in place of the recording, the fitted filter is applied to that."""
        return _means(self, count, self.program if data is None else self.program.with_data(data))

    def draw(self, seed: int, index: int, white: White | None = None) -> Sources:
        """One draw of every source. `white` is the noise of unit variance behind it, by default independent by bin."""
        return _draw(self, np.uint32(seed), np.uint32(index), self._sampler, white)

    def tree(
        self, chains: int | None = None, draws: int | None = None, *, seed: int = 0, axes: Axes | None = None
    ) -> "DataTree":
        """Independent draws of the latent sites or, if there are none, of the sources' powers."""
        chains, draws = check_request(chains, draws, self.sizes, fewest=1)
        found = [_latents(self, np.uint32(seed), np.uint32(index), self._sampler) for index in range(chains * draws)]
        stacked = jax.tree.map(lambda *each: np.reshape(each, (chains, draws, *each[0].shape)), *jax.device_get(found))
        return tree_of(self.program, aligned(stacked), axes, kernel="independent", accuracy=self.accuracy)

    def arrays(self) -> dict[str, Any]:
        """What a file must keep of the state. Working memory is left out, so that it can change between releases."""
        return {}

    def restored(self, arrays: dict[str, Any]) -> Any:
        """This state, which is a fresh one, with saved `arrays` put back."""
        return self.state

    @cached_property
    def _sampler(self) -> PyTree:
        return self.sampler()

    # A family overrides the methods below, all but the first of which run under `jit`.

    def sampler(self) -> PyTree:
        """Whatever all draws can share."""
        return None

    def latents(self, key: PRNGKeyArray, index: Array, sampler: PyTree) -> Values:
        """One draw of the latent sites."""
        return {}

    def expect(self, function: Callable[[Values], PyTree]) -> PyTree:
        """The posterior mean of a function of the latent sites."""
        return function({})

    def source_means(self, count: int, heard: Program) -> Sources:
        return self.expect(lambda latents: self.given(latents, heard).first(count))

    def given(self, latents: Values, heard: Program, key: PRNGKeyArray | None = None, white: Any = None) -> Sources:
        """The sources' mean at these values of the latent sites, or with a `key` a draw."""
        return sources_given(self.program, heard, self.params | latents, key, white)


def sources_given(
    program: Program, heard: Program, values: Values, key: PRNGKeyArray | None = None, white: White | None = None
) -> Sources:
    """The observed distribution knows its sources. Failing that, they are the sites that are named for them."""
    for name in program.observed:
        if isinstance(unwrap(program.outline[name]), Mixture):
            site, other = program.site(name, values), heard.site(name, values)
            return unwrap(site).hearing(unwrap(other)).sources(other["value"], site_weight(site) > 0, key, white)
    if "speech" in program.outline:
        return Sources(heard.site("speech", values)["value"][None])
    if names := [name for name in program.outline if name == "sources" or name.removeprefix("source").isdigit()]:
        return Sources(coefficients=tuple(heard.site(name, values)["value"] for name in names))
    raise UnsupportedModel(
        "the model names no sources: observe one of the library's mixtures, or declare the speech's spectrum with "
        "numpyro.deterministic('speech', ...)"
    )


def _register(kind: type[Posterior]) -> None:
    """So that a posterior can be passed into `jit`, where it has no history."""
    jax.tree_util.register_pytree_node(
        kind,
        lambda each: ((each.program, each.params, each.state), each.e_step),
        lambda e_step, parts: kind(e_step, *parts, {}),  # type: ignore[call-arg]
    )


_register(Posterior)


@compiled(1)
def _means(posterior: Posterior, count: int, heard: Program) -> Sources:
    return posterior.source_means(count, heard)


def _keys(seed: Array, index: Array) -> Array:
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), index))


@compiled()
def _draw(posterior: Posterior, seed: Array, index: Array, sampler: PyTree, white: White | None) -> Sources:
    first, second = _keys(seed, index)
    return posterior.given(posterior.latents(first, index, sampler), posterior.program, second, white)


@compiled()
def _latents(posterior: Posterior, seed: Array, index: Array, sampler: PyTree) -> Values:
    first, second = _keys(seed, index)
    latents = posterior.latents(first, index, sampler)
    return latents or {"source_power": jnp.abs(posterior.given({}, posterior.program, second).images) ** 2}
