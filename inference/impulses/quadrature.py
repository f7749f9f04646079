"""The quadrature E-step: each impulse is one-dimensional, so integrate over its logarithm."""

from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar

from audiobayes.inference.impulses.e_step import ImpulseEStep
from audiobayes.inference.impulses.grid import STENCIL, Grid, tabulate
from audiobayes.inference.impulses.nodes import ImpulseState, Nodes
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import unwrap
from audiobayes.models.distributions.log_grid import log_masses
from audiobayes.models.distributions.stable_laws import PositiveStable

MOST_LOST = 0.1  # of the prior's mass, by a grid that is too coarse for it


@dataclass(frozen=True, kw_only=True)
class Quadrature(ImpulseEStep):
    """Exact up to its resolution, and free of sampling noise. The likelihood is evaluated at `nodes` impulse sizes."""

    nodes: int = 16
    prior_is_fitted: bool = False  # set by `prepare`

    def prepare(self, program: Program, params: Values) -> Self:
        if self.nodes < STENCIL:
            raise ValueError(f"quadrature needs at least {STENCIL} nodes, not {self.nodes}")
        prepared = super().prepare(program, params)
        name = prepared.found.impulse
        return replace(prepared, prior_is_fitted=bool(name and program.reads(program.outline[name]["fn"])))

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        """A prior that slips between the grid's points reads as nothing at all."""
        terms = super().reading(program, start, values)
        if self.found.impulse is None or type(unwrap(program.outline[self.found.impulse])) is PositiveStable:
            return terms  # the grid was made for the stable law, whose density is slow to compile
        mass = jnp.exp(log_masses(unwrap(program.site(self.found.impulse, start)))).sum(0)
        return {name: jnp.where(jnp.all(jnp.abs(mass - 1) < MOST_LOST), each, jnp.nan) for name, each in terms.items()}

    def start(self, target: ImpulseTarget, key: PRNGKeyArray) -> Grid:
        return Grid.of(target)

    def infer(self, target: ImpulseTarget, memory: Grid) -> tuple[Nodes, Grid, dict[str, Scalar]]:
        nodes, log_evidence = self.integrate(target, memory)
        return nodes, memory, {"objective": log_evidence.sum()}

    def evidence(self, target: ImpulseTarget, state: ImpulseState) -> Scalar:
        return self.integrate(target, state.memory)[1].sum()

    def integrate(self, target: ImpulseTarget, grid: Grid) -> tuple[Nodes, Impulses]:
        """The posterior of each impulse, and the log marginal likelihood of its bins."""
        return (grid._replace(prior=tabulate(target)) if self.prior_is_fitted else grid).integrate(target, self.nodes)


@dataclass(frozen=True, kw_only=True)
class FineQuadrature(Quadrature):
    """A reference for the other engines: many nodes, which reach well into the tail of even the loudest impulse."""

    nodes: int = 80

    def start(self, target: ImpulseTarget, key: PRNGKeyArray) -> Grid:
        grid = Grid.of(target)
        return grid._replace(high=grid.high + 4)
