"""Monte Carlo EM: what every engine that holds its posterior as draws has in common."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from audiobayes.inference.e_step import EStep
from audiobayes.inference.general.posterior import SampledPosterior, average
from audiobayes.inference.impulses.matrices import best_matrices, matrices_of, owned_matrices
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.program import Program, Values
from audiobayes.inference.readings import probe
from audiobayes.inference.tracing.sites import Site, site_weight, unwrap
from audiobayes.models.distributions.complex_gaussian import ComplexGaussian, DiagonalisedGaussian

MOST_DRAWS, DRAWS_BY_ROOT = 256, 4000  # the second over the root of the number of observed values


class Sampled(NamedTuple):
    draws: Values  # each with the draws along its first axis
    memory: Any
    taken: Scalar  # E-steps


@dataclass(frozen=True, kw_only=True)
class SamplingEStep(EStep):
    """Each iteration keeps `draws`, or more on little data, and the first throws `warm_up` away.

    A new engine writes `begin` and `transition`. The recorded objective is the mean log joint density.
    """

    posterior = SampledPosterior
    is_random = True

    draws: int = 32
    warm_up: int = 200
    gaussian: ImpulseSites | None = None  # set by `prepare`: an observation whose variances the M-step can use

    @abstractmethod
    def begin(self, program: Program, params: Values, key: PRNGKeyArray, warm_up: int | None) -> Any:
        """The memory of a new chain that tunes itself for `warm_up` draws or, with None, for as long as EM goes on."""

    @abstractmethod
    def transition(self, program: Program, params: Values) -> Callable[[Any], tuple[Any, Values, dict[str, Scalar]]]:
        """A function from the memory to the new memory, a draw of every latent site, and figures about it."""

    def resume(self, program: Program, params: Values, memory: Any, count: Scalar) -> tuple[Any, Scalar]:
        """The memory made ready for new parameters, and how many draws to throw away."""
        return memory, jnp.where(count == 0, self.warm_up, 0)

    def prepare(self, program: Program, params: Values) -> Self:
        if self.draws < 1 or self.warm_up < 0:
            raise ValueError(f"give 1 draw or more and a warm-up of 0 or more, not {self.draws} and {self.warm_up}")
        # On little data, draws are cheap, and their noise would hide the slow steps that EM takes near the top.
        self = replace(self, draws=max(self.draws, min(MOST_DRAWS, round(DRAWS_BY_ROOT / program.size**0.5))))
        covered = dict.fromkeys((*program.latents, *program.readers(program.latents)))
        for name in covered.keys() & program.observed:
            site, law = program.outline[name], unwrap(program.outline[name])
            is_spectrum = len(site["value"].shape) == 3 and len(law.batch_shape) == 2
            if type(law) in (DiagonalisedGaussian, ComplexGaussian) and is_spectrum and len(program.observed) == 1:
                owned = owned_matrices(program, name) if self._is_steady(program, site) else ()
                return replace(self, sites=tuple(covered), gaussian=ImpulseSites(name, None, ()), owned=owned)
        return replace(self, sites=tuple(covered))

    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> Sampled:
        shapes = {name: program.shapes[name] for name in program.latents}
        draws = {name: jnp.zeros((self.draws, *each.shape), each.dtype) for name, each in shapes.items()}
        return Sampled(draws, self.begin(program, params, key, None), jnp.zeros((), int))

    def step(self, program: Program, params: Values, state: Sampled) -> tuple[Sampled, dict[str, Scalar]]:
        def draw(index: Array, carry: Any) -> Any:
            memory, latents, figures = advance(carry[0])
            figures = {"objective": figures["objective"]} if "objective" in figures else {}
            return memory, jax.tree.map(
                lambda kept, new: kept.at[jnp.maximum(index, 0)].set(new), carry[1], (latents, figures)
            )

        advance = jax.jit(self.transition(program, params))  # so that it is traced once
        memory, skipped = self.resume(program, params, state.memory, state.taken)
        figures = dict.fromkeys({"objective"} & advance.eval_shape(memory)[2].keys(), jnp.zeros(self.draws))
        memory, (draws, figures) = jax.lax.fori_loop(-skipped, self.draws, draw, (memory, (state.draws, figures)))
        state = Sampled(draws, memory, state.taken + 1)
        return state, {"objective": figures["objective"].mean() if figures else self.objective(program, params, state)}

    def objective(self, program: Program, params: Values, state: Sampled) -> Scalar:
        return self.partial_objective(program, params, state, program.parameters + program.latents)

    def partial_objective(self, program: Program, params: Values, state: Sampled, names: tuple[str, ...]) -> Scalar:
        others = set(program.sampled) - (set(self.sites) & set(program.readers(names)))
        return average(jax.checkpoint(lambda latents: program.log_density(params | latents, others)), state.draws)

    def variances(self, program: Program, params: Values) -> tuple[PyTree, PyTree]:
        if self.gaussian is None:
            return (), ()
        values = probe(program, params) | params
        law, site = self.gaussian.gaussian(program, values), program.site(self.gaussian.observed, values)
        priors = [name for name in program.readers(program.parameters) if name in self.sites and name != site["name"]]
        return law.total_variance, (
            law.basis,
            law.centred(site["value"]),
            site_weight(site),
            program.terms(values, priors),
        )

    def pull_back(
        self, program: Program, params: Values, state: Sampled, names: tuple[str, ...]
    ) -> tuple[Values, Values]:
        """`power / d**2` and `1 / d`, for the variance `d`, draw by draw."""
        found = self.gaussian
        assert found is not None
        site, law = program.outline[found.observed], found.gaussian(program, params)
        power = law.power_of(found.observation(program, params)) if self._is_steady(program, site) else None

        def parts(latents: Values) -> tuple[Values, Values]:
            values = params | latents
            variance, back = jax.vjp(
                lambda moved: found.gaussian(program, values | moved).total_variance,
                {name: params[name] for name in names},
            )
            site = program.site(found.observed, values)
            own = found.gaussian(program, values).power_of(site["value"]) if power is None else power
            positive = site_weight(site)[:, None] / variance
            return back(positive * own / variance)[0], back(positive)[0]

        return average(parts, state.draws)

    def closed_form(self, program: Program, params: Values, state: Sampled) -> Values:
        if (found := self.gaussian) is None or not any(self.owned):
            return {}
        site, law = program.site(found.observed, params), found.gaussian(program, params)

        def expect(function: Any) -> Any:
            return average(lambda z: function(law.with_powers(found.gaussian(program, params | z).powers)), state.draws)

        is_full = isinstance(unwrap(site), ComplexGaussian)
        return best_matrices(self.owned, is_full, law, site["value"], None, site_weight(site), expect)

    def _is_steady(self, program: Program, site: Site) -> bool:
        """Whether the latent sites act on a Gaussian through its powers alone."""
        law = unwrap(site)
        beside_powers = site["value"], law.means, matrices_of(program, site["name"]), vars(law).get("gains")
        return program.reads(beside_powers).isdisjoint(program.latents)
