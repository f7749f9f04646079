"""The M-step: closed forms where a distribution has them, multiplicative updates where valid, else gradients."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Scalar
from numpyro.distributions import biject_to, constraints

from audiobayes.inference.ascent import Curvature, climb
from audiobayes.inference.e_step import EStep
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.sites import constraint_of, elementwise

TINY = 1e-30
SMALLEST = 1e-15  # a parameter that reached zero could never leave it
GRADIENT_STEPS = 6  # at most, in one M-step
NEGLIGIBLE = 1e-3  # nats
LONGEST_STEP, EDGE = 1.0, 3.5  # on the unconstrained scale of a constrained parameter


@dataclass(frozen=True)
class MStep:
    """Which update each parameter takes. Each kind raises the objective in turn, under the same posterior."""

    multiplicative: tuple[str, ...] = ()
    power: float = 0.5
    gradient: tuple[str, ...] = ()
    has_prior: bool = False

    def init(self, program: Program, params: Values) -> Curvature | None:
        if not self.gradient:
            return None
        return Curvature.unknown(ravel_pytree(unconstrain(program, params, self.gradient)[0])[0])

    def step(self, e_step: EStep, program: Program, params: Values, state: Any, memory: Any) -> tuple[Values, Any]:
        params = params | e_step.closed_form(program, params, state)
        if self.multiplicative:
            for _ in range(e_step.repeats):
                params = params | self._multiply(e_step, program, params, state)
        return self._climb(e_step, program, params, state, memory) if self.gradient else (params, memory)

    def _multiply(self, e_step: EStep, program: Program, params: Values, state: Any) -> Values:
        """`theta *= (negative / positive)**power`, with both parts of the gradient pulled back through the model."""
        old = {name: params[name] for name in self.multiplicative}
        negative, positive = e_step.pull_back(program, params, state, self.multiplicative)

        def update(negative: Values, positive: Values, power: float | Scalar) -> Values:
            ratios = {name: (negative[name] + TINY) / (positive[name] + TINY) for name in old}
            return {name: jnp.maximum(old[name] * ratios[name] ** power, SMALLEST) for name in old}

        if not self.has_prior:
            return update(negative, positive, self.power)

        def log_prior(moved: Values) -> Scalar:
            return program.log_density(params | moved, without=e_step.sites)

        def bound(new: Values) -> Scalar:
            """The function that the plain update maximises. A stiff prior can make a full step lower it."""
            terms = [(old[n] - new[n]) * (positive[n] - negative[n] * (old[n] / new[n])) for n in old]
            return sum(term.sum() for term in terms) + log_prior(new)

        # With g the prior's slope in log theta, and s its curvature there:
        #     theta *= ((negative theta + max(g, 0) + s) / (positive theta + max(-g, 0) + s))**power
        # Where the data say nothing, the slope alone would make a ratio infinite, and every other step be cut short.
        slope, stiffness = _slope_and_stiffness(log_prior, old)
        up = {n: negative[n] + (jnp.maximum(slope[n], 0) + stiffness[n]) / old[n] for n in old}
        down = {n: positive[n] + (jnp.maximum(-slope[n], 0) + stiffness[n]) / old[n] for n in old}
        return _backtrack(lambda size: update(up, down, size * self.power), bound)

    def _climb(self, e_step: EStep, program: Program, params: Values, state: Any, memory: Any) -> tuple[Values, Any]:
        """A few quasi-Newton steps on the unconstrained parameters."""
        free, constrain = unconstrain(program, params, self.gradient)
        start, unravel = ravel_pytree(free)

        def objective(point: Array) -> Scalar:
            moved = params | constrain(unravel(point))
            covered = e_step.partial_objective(program, moved, state, self.gradient)
            return covered + program.log_density(moved, without=e_step.sites)

        def where(test: Callable[[Any], bool]) -> np.ndarray:
            flags = {name: test(elementwise(constraint_of(program.outline[name]))) for name in sorted(free)}
            return np.concatenate(
                [np.full(leaf.size, flags[name]) for name in flags for leaf in jax.tree.leaves(free[name])]
            )

        # Near the end of an interval the slope vanishes. A parameter that went there early on gets a way back.
        if (bounded := where(lambda each: hasattr(each, "upper_bound"))).any():
            inside = jnp.where(bounded, jnp.clip(start, -EDGE, EDGE), start)
            start = jnp.where(jnp.diff(jax.lax.map(objective, jnp.stack([start, inside]))) > 0, inside, start)
        reach = jnp.where(where(lambda each: each is constraints.real), 2 + 2 * jnp.abs(start), LONGEST_STEP)
        point, memory = climb(objective, start, memory, reach, GRADIENT_STEPS, NEGLIGIBLE)
        return params | constrain(unravel(point)), memory


def unconstrain(program: Program, values: Values, names: Collection[str]) -> tuple[Values, Callable[[Values], Values]]:
    """The named sites as real arrays that may take any value, and the way back. A complex number becomes a pair."""

    def each_leaf(name: str, change: Callable[[Any, Array], Array], tree: Any, at: Values) -> Any:
        constraint = constraint_of(program.site(name, at))

        def leaf(value: Array, shape: Any) -> Array:
            is_pair = shape.dtype.kind == "c" and constraint is constraints.real
            return change(biject_to(constraints.complex if is_pair else constraint), value)

        return jax.tree.map(leaf, tree, program.shapes[name])

    def constrain(free: Values) -> Values:
        found: Values = {}
        for name in filter(free.__contains__, program.outline):  # in order, since a support may follow earlier sites
            found[name] = each_leaf(name, lambda transform, value: transform(value), free[name], values | found)
        return found

    return {n: each_leaf(n, lambda transform, value: transform.inv(value), values[n], values) for n in names}, constrain


def _slope_and_stiffness(function: Callable[[Values], Scalar], at: Values) -> tuple[Values, Values]:
    """The gradient in the logarithms of `at`, and for each array the mean curvature along a random direction."""
    signs = {n: np.random.default_rng(0).choice([-1, 1], at[n].shape).astype(at[n].dtype) for n in at}
    gradient = jax.grad(lambda logs: function({n: at[n] * jnp.exp(logs[n]) for n in at}))
    slope, bend = jax.jvp(gradient, (jax.tree.map(jnp.zeros_like, at),), (signs,))
    return slope, {n: jnp.abs(bend[n]).mean() for n in at}


def _backtrack(move: Callable[[Scalar], Values], score: Callable[[Values], Scalar]) -> Values:
    """The longest of the steps 1, 1/2, 1/4, ... that does not lower the score, or none."""
    start = score(move(jnp.zeros(())))
    size = jax.lax.while_loop(
        lambda size: (size > 1e-3) & ~(score(move(size)) >= start), lambda size: size / 2, jnp.ones(())
    )
    return move(jnp.where(size > 1e-3, size, 0))
