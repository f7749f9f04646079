"""Variational Bayes for positive factors with gamma priors, in each of which a Gaussian's variances are linear.

With `H` the factors' harmonic means and `M` their means, the expected log-likelihood is at least
`-power / variance(H) - log variance(M)` (Hoffman, Blei and Cook, 2010). Each factor's gamma raises that bound in turn.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar
from numpyro.distributions import Gamma, kl_divergence

from audiobayes.inference.diagnostics.export import spectrum_shape
from audiobayes.inference.e_step import EStep
from audiobayes.inference.general.posterior import average
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.sites import site_weight, unwrap
from audiobayes.models.distributions.complex_gaussian import DiagonalisedGaussian

MEAN_DRAWS = 16  # behind the sources' means
FIRST_SHAPE = 20.0
FEWEST_FACTORS = 50  # numbers in a site without frames: with fewer, sampling is as fast, and exact


class Factor(NamedTuple):
    excess: Array  # of the gamma's shape over 1, below which it would have no harmonic mean
    rate: Array


class GammaPosterior(Posterior):
    sizes = 4, 100

    @property
    def accuracy(self) -> str:
        return "variational: independent gamma factors, which understate the spread"

    def latents(self, key: PRNGKeyArray, index: Array, sampler: None) -> Values:
        pairs = zip(self.state.items(), jax.random.split(key, len(self.state)), strict=True)
        return {name: jax.random.gamma(own, 1 + q.excess) / q.rate for (name, q), own in pairs}

    def expect(self, function: Callable[[Values], PyTree]) -> PyTree:
        keys = jax.random.split(jax.random.key(0), MEAN_DRAWS)
        return average(lambda each: function(self.latents(each["key"], each["key"], None)), {"key": keys})

    def arrays(self) -> dict[str, Any]:
        return {name: tuple(q) for name, q in self.state.items()}

    def restored(self, arrays: dict[str, Any]) -> Any:
        return {name: Factor(*q) for name, q in arrays.items()}


@dataclass(frozen=True, kw_only=True)
class VariationalGamma(EStep):
    """The objective is a lower bound on the evidence. Components that the data do not need are switched off."""

    posterior = GammaPosterior

    found: ImpulseSites = ImpulseSites("", None, ())  # noqa: RUF009  # set by `prepare`

    def volunteers(self, program: Program) -> bool:
        frames, shapes = (spectrum_shape(program) or (0, 0))[1], [program.shapes[name] for name in program.latents]
        is_gamma = any(type(unwrap(program.outline[name])) is Gamma for name in program.latents)
        return is_gamma and any(frames not in each.shape and each.size >= FEWEST_FACTORS for each in shapes)

    def prepare(self, program: Program, params: Values) -> Self:
        found = ImpulseSites.find(program, ())
        for name in program.latents:
            if type(unwrap(program.outline[name])) is not Gamma:
                raise UnsupportedModel(f"site '{name}' must have a Gamma prior")
        return replace(self, found=found, sites=(found.observed, *program.latents))

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        """The variance along a rising line through 0 in each factor. All else is read at the factors' start."""
        params = {name: values[name] for name in start}
        law, site = self.found.gaussian(program, params), program.site(self.found.observed, params)
        lines = []
        for name in program.latents:
            along = lambda factor, name=name: self._variance(program, values | {name: factor})  # noqa: E731
            base, rise = jax.jvp(along, (0 * values[name],), (values[name],))
            lines.append(jnp.where(rise >= 0, base + rise, jnp.nan))
        terms = DiagonalisedGaussian.log_density_of(law, law.power_of(site["value"]), jnp.stack(lines).mean(0))
        priors = {name: self._prior(program, params, name).log_prob(values[name]) for name in program.latents}
        return priors | {self.found.observed: site_weight(site) * terms}

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        return dict.fromkeys(program.latents, ("a variational gamma", "a gamma prior, and variances linear in it"))

    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> dict[str, Factor]:
        """Around the priors' means, at random, since components that start alike would stay so."""
        state = {}
        for name, own in zip(program.latents, jax.random.split(key, len(program.latents)), strict=True):
            jitter = jax.random.uniform(own, program.shapes[name].shape, minval=0.5, maxval=1.5)
            mean = jitter * self._prior(program, params, name).mean
            state[name] = Factor(jnp.full_like(mean, FIRST_SHAPE - 1), FIRST_SHAPE / mean)
        return state

    def step(self, program: Program, params: Values, state: dict[str, Factor]) -> tuple[Any, dict[str, Scalar]]:
        for name in program.latents:
            negative, positive = self.pull_back(program, params, state, (name,))
            prior, harmonic = self._prior(program, params, name), state[name].excess / state[name].rate
            best = best_gamma(prior.concentration, prior.rate + positive[name], negative[name] * harmonic**2)
            state = state | {name: best}
        return state, {"objective": self.objective(program, params, state)}

    def objective(self, program: Program, params: Values, state: dict[str, Factor]) -> Scalar:
        (harmonic, mean), site = _means(state), program.site(self.found.observed, params)
        law = self.found.gaussian(program, params)
        misfit = law.power_of(site["value"]) / self._variance(program, params | harmonic)
        terms = law.log_normaliser - jnp.sum(misfit + jnp.log(self._variance(program, params | mean)), axis=1)
        gaps = (kl_divergence(Gamma(1 + q.excess, q.rate), self._prior(program, params, n)) for n, q in state.items())
        return jnp.sum(site_weight(site) * terms) - sum(gap.sum() for gap in gaps)

    def variances(self, program: Program, params: Values) -> tuple[PyTree, PyTree]:
        law, site = self.found.gaussian(program, params), program.site(self.found.observed, params)
        priors = [self._prior(program, params, name) for name in program.latents]
        return law.total_variance, (law.basis, law.centred(site["value"]), site_weight(site), priors)

    def pull_back(self, program: Program, params: Values, state: Any, names: tuple[str, ...]) -> tuple[Values, Values]:
        site = program.site(self.found.observed, params)
        weight, power = site_weight(site)[:, None], self.found.gaussian(program, params).power_of(site["value"])

        def part(values: Values, slope: Callable[[Array], Array]) -> Values:
            variance, back = jax.vjp(
                lambda moved: self._variance(program, values | moved), {n: values[n] for n in names}
            )
            return back(weight * slope(variance))[0]

        harmonic, mean = _means(state)
        return part(params | harmonic, lambda d: power / d / d), part(params | mean, lambda d: 1 / d)

    def _variance(self, program: Program, values: Values) -> Array:
        return self.found.gaussian(program, values).total_variance

    def _prior(self, program: Program, params: Values, name: str) -> Gamma:
        return unwrap(program.site(name, params))


def best_gamma(shape: Any, rate: Array, inverse_rate: Array) -> Factor:
    """The gamma that is closest to the density `x**(shape - 1) exp(-rate x - inverse_rate / x)`, by bisection."""

    def at(log_excess: Array) -> Factor:
        a = 1 + (excess := jnp.exp(log_excess))
        return Factor(excess, 2 * rate * a / (shape + jnp.sqrt(shape**2 + 4 * inverse_rate * rate * a / excess)))

    def bisect(step: int, log_excess: Array) -> Array:
        excess, b = at(log_excess)
        a = 1 + excess
        # The trigamma function less 1 / a, by its recurrence and its series: the difference itself would cancel.
        bend = 1 / (a**2 * (a + 1)) + 1 / ((a + 1) ** 2 * (a + 2)) + 1 / (2 * (a + 2) ** 2) + 1 / (6 * (a + 2) ** 3)
        return log_excess + jnp.where(inverse_rate * b / (a * excess**2) > (a - shape) * bend, 6, -6) * 0.5**step

    return at(jax.lax.fori_loop(0, 18, bisect, jnp.full_like(rate, 3)))


def _means(state: dict[str, Factor]) -> tuple[Values, Values]:
    return {n: q.excess / q.rate for n, q in state.items()}, {n: (1 + q.excess) / q.rate for n, q in state.items()}
