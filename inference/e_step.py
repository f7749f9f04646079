"""What an inference engine must provide for the driver to run it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree, Scalar

from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, Values


@dataclass(frozen=True, kw_only=True)
class EStep(ABC):
    """An engine: settings only, as a frozen dataclass. What changes between iterations is its `state`, any pytree.

    Every method but `prepare` and `explain` runs under `jit`, and reads the model through `program.trace(params)`.
    """

    posterior: ClassVar[type[Posterior]] = Posterior  # what turns the last state into sources, draws and chains
    is_random: ClassVar[bool] = False  # whether the objective has Monte Carlo noise

    power: float | None = None  # of the multiplicative update; by default the largest that is safe
    repeats: int = 1  # multiplicative updates after each E-step

    sites: tuple[str, ...] = ()  # set by `prepare`: the sample sites whose terms `objective` covers
    owned: tuple[str, ...] = ()  # set by `prepare`: the parameters that `closed_form` updates

    @abstractmethod
    def prepare(self, program: Program, params: Values) -> Self:
        """Return a copy that knows the model's sites, or raise `UnsupportedModel`."""

    def volunteers(self, program: Program) -> bool:
        """Whether it is worth trying on this model when the user has named no engine."""
        return True

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        """The log density of each element of the sites whose maths the engine takes over, as the engine sees it.

        `start` holds the parameters that `init` would get. Before a fit, this is compared with the model's own density.
        """
        return {}

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        """For `fit.plan`: what serves each latent site, and why."""
        return dict.fromkeys(program.latents, (type(self).__name__, "it is the engine that was named"))

    @abstractmethod
    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> Any:
        """The state before the first step."""

    @abstractmethod
    def step(self, program: Program, params: Values, state: Any) -> tuple[Any, dict[str, Scalar]]:
        """Update the posterior. Also returns figures to record, with `"objective"` among them."""

    @abstractmethod
    def objective(self, program: Program, params: Values, state: Any) -> Scalar:
        """The log-likelihood, or a bound on it, as a differentiable function of `params`."""

    def partial_objective(self, program: Program, params: Values, state: Any, names: tuple[str, ...]) -> Scalar:
        """The same, but free to leave out terms that do not involve the named parameters."""
        return self.objective(program, params, state)

    def variances(self, program: Program, params: Values) -> tuple[PyTree, PyTree]:
        """The model's variances, and everything else through which `params` reach the objective.

        With no variances, the parameters take gradient steps.
        """
        return (), ()

    def gradient_parts(self, program: Program, params: Values, state: Any) -> tuple[PyTree, PyTree]:
        """`(negative, positive)`, both 0 or more. The objective's gradient in the variances: `negative - positive`."""
        return (), ()

    def pull_back(self, program: Program, params: Values, state: Any, names: tuple[str, ...]) -> tuple[Values, Values]:
        """Those two parts of the gradient, carried back through the model to the named parameters."""
        _, back = jax.vjp(lambda moved: self.variances(program, params | moved)[0], {n: params[n] for n in names})
        negative, positive = self.gradient_parts(program, params, state)
        return back(negative)[0], back(positive)[0]

    def closed_form(self, program: Program, params: Values, state: Any) -> Values:
        """New values for the `owned` parameters."""
        return {}

    def converged(self, state: Any) -> Bool[Array, ""]:
        """Whether to stop before the iterations run out."""
        return jnp.array(False)

    def learned(self, state: Any) -> PyTree:
        """What a random engine tunes beside the model's parameters. It too must stop drifting before a fit ends."""
        return ()

    def kept(self, state: Any) -> Any:
        """The last state, without whatever only the iterations needed."""
        return state
