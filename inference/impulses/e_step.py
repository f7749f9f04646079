"""What the impulse engines share: given any posterior as weighted nodes, the M-step's inputs and the Wiener filter."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from audiobayes.inference.e_step import EStep
from audiobayes.inference.impulses.matrices import best_matrices, matrices_of, owned_matrices
from audiobayes.inference.impulses.nodes import ImpulseState, Nodes
from audiobayes.inference.impulses.posterior import ImpulsePosterior
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.outlines import slots_in
from audiobayes.inference.tracing.sites import site_weight, unwrap
from audiobayes.models.distributions.complex_gaussian import (
    ChannelBins,
    ComplexGaussian,
    Expectation,
)


@dataclass(frozen=True, kw_only=True)
class ImpulseEStep(EStep):
    """Serves a `ComplexGaussian` or `DiagonalisedGaussian` observation whose powers are linear in one impulse site.

    A new engine writes `start` and `infer`.
    """

    posterior = ImpulsePosterior

    weighted_covariance: bool = False  # weight frames by their power in the covariance update; not an EM step
    found: ImpulseSites = ImpulseSites("", None, ())  # noqa: RUF009  # set by `prepare`

    @abstractmethod
    def start(self, target: ImpulseTarget, key: PRNGKeyArray) -> Any:
        """The engine's memory before the first iteration."""

    @abstractmethod
    def infer(self, target: ImpulseTarget, memory: Any) -> tuple[Nodes, Any, dict[str, Scalar]]:
        """The posterior, the new memory, and figures to record. `"objective"` sums over impulses their log evidence."""

    def evidence(self, target: ImpulseTarget, state: ImpulseState) -> Scalar:
        """What a gradient step on the parameters must raise: here the expected log joint density."""
        prior = target.prior
        assert prior is not None
        return state.nodes.expect(lambda impulse: target.log_likelihood(impulse) + prior.log_prob(impulse)).sum()

    def prepare(self, program: Program, params: Values) -> Self:
        found = ImpulseSites.find(program, program.latents)
        sites = (found.observed, *program.latents)
        return replace(self, found=found, sites=sites, owned=owned_matrices(program, found.observed))

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        return self.found.reading(program, start, values)

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        why = "independent positive scalars, in which the variances are linear"
        return dict.fromkeys(program.latents, (type(self).__name__, why))

    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> ImpulseState:
        summary = self.found.summarise(program, params)
        if self.found.impulse is None:
            return ImpulseState(summary, Nodes(jnp.ones((1, 1, 1)), jnp.ones((1, 1, 1))), None)
        target = self.found.target(program, params, summary)
        memory = self.start(target, key)
        nodes = jax.eval_shape(lambda: self.infer(target, memory)[0])
        return ImpulseState(summary, jax.tree.map(jnp.zeros_like, nodes), memory)

    def step(self, program: Program, params: Values, state: ImpulseState) -> tuple[ImpulseState, dict[str, Scalar]]:
        if self.found.impulse is None:
            return state, {"objective": self._evidence(program, params, state)}
        target = self.target(program, params, state)
        nodes, memory, figures = self.infer(target, state.memory)
        figures["objective"] += self._normaliser(program, params, target)
        return ImpulseState(state.summary, nodes, memory), figures

    def objective(self, program: Program, params: Values, state: ImpulseState) -> Scalar:
        moved = program.reads(matrices_of(program, self.found.observed)) - set(self.owned)
        if not (moved and self._is_full(program)):
            return self._evidence(program, params, state)
        # The diagonal basis has no slope in the covariances, so use the model's own density: EM's bound.
        target, name = self.target(program, params, state), self.found.impulse

        def joint(impulse: Impulses) -> Impulses:
            given = {name: jnp.broadcast_to(impulse, target.shape).reshape(self.found.shape)} if name else {}
            terms = program.terms(params | given, self.sites)
            pooled = target._replace(weight=jnp.ones_like(target.weight)).pool(terms[self.found.observed])
            return pooled + terms[name] if name else pooled

        return state.nodes.expect(joint).sum()

    def variances(self, program: Program, params: Values) -> tuple[tuple[ChannelBins, ChannelBins], PyTree]:
        (fixed, scaled), site = self.found.linearise(program, params), program.site(self.found.observed, params)
        priors = program.evaluate([slots_in(program.outline[name]["fn"]) for name in self.sites[1:]], params)
        others = fixed.basis, fixed.centred(site["value"]), site_weight(site), priors
        return (fixed.total_variance, scaled.total_variance), others

    def gradient_parts(self, program: Program, params: Values, state: ImpulseState) -> tuple[PyTree, PyTree]:
        """`E[power / d**2]` and `E[1 / d]` for the base of the variance `d`; with the impulse inside for its slope."""
        target = self.target(program, params, state)

        def parts(impulse: Impulses) -> tuple[PyTree, PyTree]:
            precision = 1 / target.variance(impulse)
            positive = target.weight[:, None] * precision
            negative, factor = positive * (target.power * precision), target.spread(impulse)[:, None]
            return (negative, negative * factor), (positive, positive * factor)

        return state.nodes.expect(parts, target.spread)

    def closed_form(self, program: Program, params: Values, state: ImpulseState) -> Values:
        gaussian, value = self.found.gaussian(program, params), self.found.observation(program, params)
        weight, expect = self.target(program, params, state).weight, self.expectation(program, params, state)
        arguments = gaussian, value, state.summary.products, weight, expect, self.weighted_covariance
        return best_matrices(self.owned, self._is_full(program), *arguments)

    def kept(self, state: ImpulseState) -> ImpulseState:
        return state._replace(summary=state.summary._replace(products=None))

    def target(self, program: Program, params: Values, state: ImpulseState) -> ImpulseTarget:
        return self.found.target(program, params, state.summary)

    def expectation(self, program: Program, params: Values, state: ImpulseState) -> Expectation:
        """Averages functions of the observed distribution over the impulses."""
        fixed, scaled = self.found.linearise(program, params)
        spread = self.target(program, params, state).spread

        def given(impulse: Impulses) -> Any:
            return fixed.with_powers(
                [a + spread(impulse) * b for a, b in zip(fixed.powers, scaled.powers, strict=True)]
            )

        return lambda function: state.nodes.expect(lambda impulse: function(given(impulse)), spread)

    def _is_full(self, program: Program) -> bool:
        return isinstance(unwrap(program.outline[self.found.observed]), ComplexGaussian)

    def _evidence(self, program: Program, params: Values, state: ImpulseState) -> Scalar:
        target = self.target(program, params, state)
        evidence = self.evidence(target, state) if self.found.impulse else target.log_likelihood(jnp.ones((1, 1))).sum()
        return evidence + self._normaliser(program, params, target)

    def _normaliser(self, program: Program, params: Values, target: ImpulseTarget) -> Scalar:
        return jnp.sum(target.weight.sum(-1, keepdims=True) * self.found.gaussian(program, params).log_normaliser)
