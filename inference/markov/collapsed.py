"""A few global values with priors, drawn by NUTS with the impulses integrated out; and then the impulses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from audiobayes.inference.impulses.posterior import draw_impulses
from audiobayes.inference.impulses.proposals import GridProposal
from audiobayes.inference.impulses.quadrature import Quadrature
from audiobayes.inference.impulses.sampler import Sampler
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.markov.block import Turn
from audiobayes.inference.markov.hamiltonian import Hamiltonian
from audiobayes.inference.program import Program, Values

NODES, MARGIN = 28, 2.5  # of the quadrature, whose range of log impulses must hold as the global values move


@dataclass(frozen=True)
class Integrated:
    """Given the impulses, a tail index or a noise scale can hardly move. Without them, it moves freely."""

    nuts: Hamiltonian
    found: ImpulseSites
    description = "NUTS, with the impulses integrated out", "global values beside one site of independent impulses"

    @property
    def sites(self) -> tuple[str, ...]:
        return (*self.nuts.sites, *filter(None, [self.found.impulse]))

    def begin(self, program: Program, values: Values, key: PRNGKeyArray, warm_up: int) -> tuple[Values, Any]:
        return self.nuts.begin(program, values, key, warm_up)

    def updater(self, program: Program, params: Values) -> Callable[[Turn], Any]:
        name, covered = self.found.impulse, tuple(filter(None, (self.found.observed, self.found.impulse)))
        is_fitted = bool(name and program.reads(program.outline[name]["fn"]))
        engine = Quadrature(nodes=NODES, found=self.found, sites=covered, prior_is_fitted=is_fitted)
        state = engine.init(program, params, jax.random.key(0))
        if name:
            state = state._replace(
                memory=state.memory._replace(low=state.memory.low - MARGIN, high=state.memory.high + MARGIN)
            )

        def given(latents: Values) -> Values:
            return params | {site: latents[site] for site in self.nuts.sites}

        def log_density(latents: Values) -> Any:
            return engine.objective(program, given(latents), state) + program.log_density(given(latents), covered)

        def update(turn: Turn) -> Any:
            values, tuning, figures = self.nuts.following(program, params, log_density)(turn)
            if name:
                sampler = Sampler.of(GridProposal, self.found.target(program, given(values), state.summary))
                values[name] = draw_impulses(turn.key, sampler).reshape(self.found.shape)
            return values, tuning, figures

        return update
