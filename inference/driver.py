"""The driver: bind a model to its data, plan its inference, and iterate."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cloudpickle
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from audiobayes.inference.e_step import EStep
from audiobayes.inference.iteration import History, iterate
from audiobayes.inference.planning import Plan, plan
from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, Values, starting_params
from audiobayes.inference.saving.fits import save_fit

if TYPE_CHECKING:
    from xarray import DataTree

MOST_ITERATIONS = 1000  # of a fit that runs until it converges


class ConvergenceWarning(UserWarning):
    """The iterations ran out before the fit had converged."""


@dataclass(frozen=True, repr=False)
class Fit:
    """Estimated parameters, and the posterior over the latent variables at those parameters.

    Attributes:
        program: The model on its data, as it was when it was fitted. It is itself a NumPyro model with no arguments.
        plan: What served each site, and why.
        params: The estimate of each `numpyro.param`, and the mode of each site that has `infer={"start": ...}`.
        state: The engine's last posterior, in its own form.
        history: Figures from before the first iteration and after each, with `"objective"` among them.
    """

    program: Program
    plan: Plan
    params: Values
    state: Any
    history: History

    @property
    def e_step(self) -> EStep:
        """The engine."""
        return self.plan.e_step

    @property
    def objective(self) -> Float[np.ndarray, " iterations"]:
        """The log-likelihood, or the engine's bound on it, plus the log prior of the parameters. Higher is better."""
        return self.history["objective"]

    @cached_property
    def inferred(self) -> Posterior:
        """The sources' means and draws, whatever the engine."""
        return self.e_step.posterior(self.e_step, self.program, self.params, self.state, self.history)

    def posterior(self, chains: int | None = None, draws: int | None = None, **options: Any) -> "DataTree":
        """Draws of every latent site at these parameters, for ArviZ. The options are those of `inference.posterior`."""
        return self.inferred.tree(chains, draws, **options)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a netCDF file that `audiobayes.load` opens."""
        save_fit(self.inferred, self.plan, path, overwrite)

    def __repr__(self) -> str:
        engine, count = type(self.e_step).__name__, len(self.objective) - 1
        return f"Fit of {self.program.name} by {engine}: objective {self.objective[-1]:.6g} after {count} iterations"

    def __reduce__(self) -> tuple[Any, ...]:
        """An engine from a notebook has no module to be imported from."""
        return _unpickle, (self.program, cloudpickle.dumps((self.plan, self.params, self.state, self.history)))


def fit(
    model: Callable[..., Any],
    *args: Any,
    e_step: EStep | None = None,
    iterations: int | None = None,
    params: Mapping[str, ArrayLike] | None = None,
    mask: ArrayLike | None = None,
    seed: int = 0,
    **kwargs: Any,
) -> Fit:
    """Fit `model(*args, **kwargs)` by expectation-maximisation.

    Args:
        e_step: The engine. By default, the fastest that is right for the model.
        iterations: By default, as many as it takes to converge.
        params: In place of the model's starting values: for instance, those of an earlier fit.
        mask: False where the observation is missing or held out.
    """
    return fit_program(Program.bind(model, args, kwargs, mask), e_step, None, iterations, params or {}, seed)


def fit_program(
    program: Program,
    named: EStep | None,
    preferred: EStep | None,
    iterations: int | None,
    params: Mapping[str, ArrayLike],
    seed: int,
) -> Fit:
    """A `named` engine refuses a model that it cannot serve, and a `preferred` one gives way to another."""
    if iterations is not None and iterations < 0:
        raise ValueError(f"iterations must be 0 or more, not {iterations}")
    start = starting_params(program, seed, dict(params))
    chosen, limit = plan(program, start, named, preferred), MOST_ITERATIONS if iterations is None else iterations
    estimate, state, history, converged = iterate(
        chosen.e_step, chosen.m_step, program, start, limit, iterations is None, seed
    )
    broken = [name for name, value in estimate.items() if not all(np.isfinite(x).all() for x in jax.tree.leaves(value))]
    if broken or np.isnan(history["objective"][-1]):
        where = broken or "its objective"
        raise FloatingPointError(f"the fit diverged in {where}: check the model's starting values and the data's scale")
    if iterations is None and not converged:
        advice = "look at `fit.objective` and `fit.plan`, and give more `iterations` or better starting values"
        warnings.warn(f"{program.name} had not converged after {limit} iterations: {advice}", ConvergenceWarning, 3)
    return Fit(program, chosen, estimate, state, history)


def posterior(fit: Fit, chains: int | None = None, draws: int | None = None, **options: Any) -> "DataTree":
    """Draw every latent site at the fitted parameters: 4 chains of 1,000, or 2 of 10 where draws are independent.

    Args:
        bins: (time, frequency) pairs, whose nearest elements keep their chains. Or how many of each large site to keep,
            200 by default: half are then the largest, and half are picked at random.
        kernel: For impulses, `GridMetropolis` or the paper's `PriorMetropolis`.
        map_draws: The length of the chains behind the impulses' maps: by default 100, or 40 for over 20,000 of them.
        seed: The same seed gives the same draws.
        axes: The spectrum's times and frequencies; by default their indices.
    """
    return fit.posterior(chains, draws, **options)


def _unpickle(program: Program, rest: bytes) -> Fit:
    return Fit(program, *cloudpickle.loads(rest))
