"""The posterior of a fitted convolutive model. Its draws are by perturb-and-solve."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar

from audiobayes.audio.convolution import Coefficients
from audiobayes.inference.convolutive.problem import Problem, preconditioner, solve_mean
from audiobayes.inference.convolutive.sites import matched_variances
from audiobayes.inference.convolutive.splitting import Split, ease_noise, nearest_level, penalties, sweep
from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, Values
from audiobayes.models.distributions.sources import Sources

SWEEPS, STEPS = 120, 100  # of splitting, which only gives conjugate gradients their start; and of those


class ConvolutivePosterior(Posterior):
    @property
    def accuracy(self) -> str:
        return "Gaussian at the fitted scales of any heavy tails, from an iterative solve"

    def problem(self) -> tuple[Problem, Coefficients]:
        """The model at the fitted parameters, and the variances of the Gaussian priors that stand for its own."""
        posterior = self.state.posterior
        problem = self.e_step.problem(self.program, self.params, self.state.recording, posterior.colour)
        return problem._replace(priors=[]), matched_variances(problem.priors, posterior.power)

    def latents(self, key: PRNGKeyArray, index: Array, sampler: Any) -> Values:
        drawn = perturb_and_solve(*self.problem(), key, SWEEPS, STEPS)
        return dict(zip(self.e_step.found.coefficients, drawn, strict=True))

    def source_means(self, count: int, heard: Program) -> Sources:
        return self.given(dict(zip(self.e_step.found.coefficients, self.state.posterior.mean, strict=True)), heard)

    def given(self, latents: Values, heard: Program, key: PRNGKeyArray | None = None, white: Any = None) -> Sources:
        mixer, coefficients = self.problem()[0].mixer, tuple(latents[n] for n in self.e_step.found.coefficients)
        return Sources(mixer.images(coefficients).mT, mixer.sources(coefficients))

    def arrays(self) -> dict[str, Any]:
        return {name: getattr(self.state.posterior, name) for name in ("mean", "power", "noise_power", "colour")}

    def restored(self, arrays: dict[str, Any]) -> Any:
        return self.state._replace(posterior=self.state.posterior._replace(**arrays))


def perturb_and_solve(
    problem: Problem, variances: Coefficients, key: PRNGKeyArray, sweeps: int, steps: int
) -> Coefficients:
    """Draw sources `s` and noise `b` from the prior, and add the posterior mean for the mixture `x - A s - b`."""
    recording = problem.recording
    noise_key, *keys = jax.random.split(key, len(variances) + 1)
    sources = tuple(jnp.sqrt(v) * jax.random.normal(k, v.shape) for v, k in zip(variances, keys, strict=True))
    noise = jnp.sqrt(problem.noise_variance)[:, None] * jax.random.normal(noise_key, recording.signals.shape)
    signals = recording.observed * (recording.signals - problem.mixer.mix(sources) - noise)
    perturbed = problem._replace(recording=recording._replace(signals=signals))
    # Splitting soon shares the mixture among loud sources, where conjugate gradients crawl. They then settle the rest.
    start = _split_mean(perturbed, variances, sweeps)
    mean = solve_mean(perturbed, variances, start, preconditioner(problem, variances), steps)
    return jax.tree.map(jnp.add, sources, mean)


def _split_mean(problem: Problem, variances: Coefficients, sweeps: int) -> Coefficients:
    typical = jnp.concatenate([jnp.exp(2 * jnp.log(jnp.sqrt(v).mean((0, 3))).mean(-1)) for v in variances])
    level = nearest_level(problem, typical[:, None])
    shares = jax.tree.map(lambda v, p: v / (v + p), variances, penalties(problem, level))

    def denoise(split: Split) -> Coefficients:
        return jax.tree.map(jnp.multiply, shares, split.noisy)

    def advance(count: Scalar, split: Split) -> Split:
        return sweep(ease_noise(problem, 4 * count / sweeps), split, denoise(split), level)

    return denoise(jax.lax.fori_loop(0, sweeps, advance, Split.start(problem)))
