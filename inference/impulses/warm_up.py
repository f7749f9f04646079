"""An E-step that holds every impulse at 1, which makes any impulse model Gaussian."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, Scalar

from audiobayes.inference.impulses.e_step import ImpulseEStep
from audiobayes.inference.impulses.nodes import ImpulseState, Nodes
from audiobayes.inference.impulses.target import ImpulseTarget


@dataclass(frozen=True, kw_only=True)
class NoImpulses(ImpulseEStep):
    """For the first iterations from a random start, when impulses would take every loud bin from the sources."""

    def start(self, target: ImpulseTarget, key: PRNGKeyArray) -> None:
        return None

    def infer(self, target: ImpulseTarget, memory: Any) -> tuple[Nodes, None, dict[str, Scalar]]:
        one = jnp.ones((1, 1, 1))
        return Nodes(one, one), None, {"objective": target.log_likelihood(one[0]).sum()}

    def evidence(self, target: ImpulseTarget, state: ImpulseState) -> Scalar:
        return self.infer(target, None)[2]["objective"]
