"""What `method=` names."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from audiobayes.inference.driver import Fit, fit_program
from audiobayes.inference.e_step import EStep
from audiobayes.inference.impulses.warm_up import NoImpulses
from audiobayes.inference.program import Program, UnsupportedModel


class Recipe(NamedTuple):
    """A model, an engine and a schedule. The first guess is the same for all the recipes of a task."""

    model: Callable[..., Any]
    iterations: int | None  # None to run until it converges
    e_step: EStep | None = None  # it gives way to another if it cannot serve the model
    warm_up: int = 0  # iterations with the impulses off that come first, if the model starts at random

    def serving(self, model: Callable[..., Any] | None, shipped: Iterable["Recipe"]) -> "Recipe":
        """With another model. A shipped one brings its own schedule, and any other runs until it converges."""
        if model is None:
            return self
        return self._replace(
            model=model, iterations=next((each.iterations for each in shipped if each.model is model), None)
        )

    def with_parts(self, **parts: Any) -> "Recipe":
        """Give the model those of these arguments that are not None."""
        given = {name: part for name, part in parts.items() if part is not None}
        return self._replace(model=functools.partial(self.model, **given)) if given else self

    def fit(self, program: Program, named: EStep | None, iterations: int | None, seed: int) -> Fit:
        start = {}
        if self.warm_up and program.starts_at_random():
            with contextlib.suppress(UnsupportedModel):  # its latent sites are not impulses
                start = fit_program(program, NoImpulses(), None, self.warm_up, {}, seed).params
        return fit_program(
            program, named, self.e_step, self.iterations if iterations is None else iterations, start, seed
        )
