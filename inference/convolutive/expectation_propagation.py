"""The default engine for convolutive mixtures: means by splitting, variances by expectation propagation.

Two Gaussian messages pass over a coarse grid of bands and blocks of frames. The priors tell the mixture how free each
source is to move there (`freedom`, f). The mixture answers with how unsure it leaves each source, given the freedom of
the others (`ambiguity`, t). With prior variance v, and r the share of f that the mixture resolves:

    t = f (1 / r - 1),    u = v t / (v + t),    f = mean(u) / mean(1 - u / t)

where u is the posterior variance. Unlike mean-field variances, t stays large when the noise is small. Missing samples
spread over every band, so where a share m of a block is missing, t becomes (t + m F) / (1 - m), with F the same
freedom pooled over the block's bands.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from audiobayes.audio.arrays import add_up
from audiobayes.audio.convolution import Coefficients, Mixer
from audiobayes.audio.grids import pool, smooth, spread
from audiobayes.audio.ridge import log_determinant, multiply, ridge
from audiobayes.inference.convolutive.e_step import ConvolutiveEStep
from audiobayes.inference.convolutive.problem import Problem, SourcePosterior, preconditioner, solve_mean
from audiobayes.inference.convolutive.sites import log_prior
from audiobayes.inference.convolutive.splitting import Split, common_spectrum, nearest_level, penalties, sweep
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.inference.tracing.sites import site_weight

type Bands = Float[Array, "sources bands"]
type Cells = Float[Array, "sources bands blocks"]

EDGE = 1e-5  # keeps shares inside (0, 1)
LOCALITY = 0.9  # below 1, so that no block is ever taken to be certain
WIDE_BAND = 4  # bands that share their freedom's course in time
RENEWAL = 0.7  # of the log freedom in each step; the colour, which should settle, takes the rest
GAP_STEPS = 10  # of conjugate gradients in each iteration
PROBES = 8  # FFT bins that stand for a band


class Messages(NamedTuple):
    split: Split
    freedom: Bands
    local_freedom: Float[Array, "sources wide_bands blocks"]  # relative to the mean over time
    colour: Bands
    block_freedom: Float[Array, "sources 1 blocks"]
    seen: Float[Array, " blocks"]  # the share of the samples that were observed


class Influence(NamedTuple):
    """How the mixture would be explained by stationary sources whose variances are their freedom."""

    resolved: Bands  # the share of each source's freedom that the mixture removes
    confusion: Float[Array, "sources sources bands"]  # the share of one source's ambiguity that is due to another
    unexplained: Float[Array, " channels"]  # the share of the noise that stays in the residual
    log_determinant: Scalar  # of the mixture's covariance over the noise's, per sample


@dataclass(frozen=True, kw_only=True)
class ExpectationPropagation(ConvolutiveEStep):
    """The means converge to the exact ones for the current variances. The objective is an estimate, not a bound."""

    tolerance: float = 5e-3
    repeats: int = 3
    penalty: float = 2.5  # times the freedom
    has_gaps: bool = False  # set by `prepare`: whether samples are missing before the recording's end

    def prepare(self, program: Program, params: Values) -> Self:
        prepared = super().prepare(program, params)
        has_gaps = bool(_has_gaps(prepared.found.observed, program, params))
        return replace(prepared, has_gaps=has_gaps, coloured=self.coloured and not has_gaps)

    def start(self, problem: Problem, filters: Array) -> Messages:
        bands, blocks = _grid(problem.mixer)
        freedom = common_spectrum(problem, bands)
        return Messages(
            Split.start(problem),
            freedom,
            jnp.ones((len(freedom), bands // math.gcd(bands, WIDE_BAND), blocks)),
            jnp.sqrt(freedom),
            freedom.mean(1)[:, None, None] * jnp.ones(blocks),
            _seen(problem, filters, blocks) if self.has_gaps else jnp.ones(blocks),
        )

    def infer(
        self, problem: Problem, variances: Coefficients, posterior: SourcePosterior, count: Scalar
    ) -> tuple[SourcePosterior, Scalar]:
        mixer, messages = problem.mixer, posterior.memory
        # The spectral model has seen no data at the first step, so the mixture's own spectrum stands in for it.
        variances = jax.tree.map(
            lambda stationary, matched: jnp.where(count == 0, stationary, matched),
            _to_bins(mixer, messages.freedom[..., None]),
            variances,
        )
        if self.has_gaps:
            mean, split = self._solve(problem, variances, posterior)
        else:
            level = nearest_level(problem, self.penalty * messages.freedom)
            shares = jax.tree.map(lambda v, p: v / (v + p), variances, penalties(problem, level))
            split = sweep(problem, messages.split, jax.tree.map(jnp.multiply, shares, messages.split.noisy), level)
            mean = jax.tree.map(jnp.multiply, shares, split.noisy)

        influence = _influence(problem, messages.freedom)
        ambiguity = _ambiguity(messages, influence)
        spreads = jax.tree.map(lambda v, t: v * t / (v + t), variances, _to_bins(mixer, ambiguity))
        power = jax.tree.map(lambda z, spread: z**2 + spread, mean, spreads)
        messages = _update_freedom(messages._replace(split=split), _to_cells(mixer, spreads), ambiguity)

        # MacKay's form of the update: unlike EM's, it does not crawl when the sources can absorb most of the noise.
        wanted = split.error / (problem.recording.counts * influence.unexplained)
        noise_power = problem.noise_variance * jnp.sqrt(jnp.clip(wanted / problem.noise_variance, 0.5, 2))
        posterior = SourcePosterior(mean, power, noise_power, messages)
        return posterior, _evidence(problem, posterior, variances, spreads, influence)

    def _solve(
        self, problem: Problem, variances: Coefficients, posterior: SourcePosterior
    ) -> tuple[Coefficients, Split]:
        """Splitting fills a gap only a little in each sweep. Conjugate gradients have no such trouble."""
        mean = solve_mean(problem, variances, posterior.mean, preconditioner(problem, variances), GAP_STEPS)
        residual = problem.recording.observed * (problem.recording.signals - problem.mixer.mix(mean))
        return mean, posterior.memory.split._replace(error=jnp.sum(residual**2, axis=-1))

    def colour(self, posterior: SourcePosterior) -> Bands:
        return posterior.memory.colour


@compiled(0)
def _has_gaps(observed: str, program: Program, params: Values) -> Array:
    return jnp.any(jnp.diff(jnp.sign(site_weight(program.site(observed, params))), axis=0) > 0)


def _influence(problem: Problem, freedom: Bands) -> Influence:
    responses = problem.mixer.responses[..., :-1].reshape(*problem.mixer.responses.shape[:2], freedom.shape[1], -1)
    probes = responses[..., :: max(responses.shape[-1] // PROBES, 1)]
    design = (probes * jnp.sqrt(freedom[:, None] / problem.noise_variance[:, None])[..., None]).swapaxes(0, 1)
    channels, sources = design.shape[:2]
    gain = ridge(design, jnp.broadcast_to(jnp.eye(channels)[..., None, None], (channels, channels, *design.shape[2:])))
    resolution = multiply(gain, design)
    resolved = jnp.clip(smooth(jnp.einsum("jjbp->jbp", resolution.real).mean(-1), -1), EDGE, 1 - EDGE)
    leaks = smooth((resolution.real**2 + resolution.imag**2).mean(-1), -1) * (1 - np.eye(sources))[..., None]
    confusion = leaks / jnp.maximum(leaks.sum(1), resolved * (1 - resolved))[:, None]
    unexplained = 1 - (design * gain.swapaxes(0, 1)).real.sum(1).mean((1, 2))
    return Influence(resolved, confusion, jnp.maximum(unexplained, EDGE), log_determinant(design).mean())


def _ambiguity(messages: Messages, influence: Influence) -> Cells:
    """A band's value, raised in the blocks where the sources that it is confused with are freer than usual."""
    local = messages.local_freedom
    confusion = pool(influence.confusion[..., None], (local.shape[1], 1))
    excess = add_up(share * (each - 1) for share, each in zip(confusion.swapaxes(0, 1), local, strict=True))
    stationary = (messages.freedom * (1 / influence.resolved - 1))[..., None]
    heard = stationary * spread(1 + LOCALITY * excess, (stationary.shape[1], local.shape[2]))
    return (heard + (1 - messages.seen) * messages.block_freedom) / jnp.maximum(messages.seen, EDGE)


def _seen(problem: Problem, filters: Array, blocks: int) -> Float[Array, " blocks"]:
    """The share of a block's sound that falls on observed samples, once the filters and the window have spread it."""
    observed, period = problem.recording.observed.mean(0, dtype=float), problem.mixer.period
    energy = jnp.sum(filters**2, axis=(0, 2))
    window = np.hanning(problem.mixer.transforms[0].window_length + 2)[1:-1]
    reach = jnp.fft.rfft(energy / energy.sum(), period) * np.fft.rfft(window / window.sum(), period)
    return jnp.clip(jnp.fft.irfft(jnp.fft.rfft(observed) * reach.conj()).reshape(blocks, -1).mean(1), 0, 1)


def _update_freedom(messages: Messages, spreads: Cells, ambiguity: Cells) -> Messages:
    """The variance that, combined with the ambiguity, would leave the posterior's mean variance; damped."""
    loose, seen = jnp.maximum(1 - spreads / ambiguity, EDGE), messages.seen + EDGE

    def over_time(values: Cells) -> Array:
        return smooth(pool(values / (values @ seen / seen.sum())[..., None], messages.local_freedom.shape), -1)

    matched = (spreads @ seen) / (loose @ seen)
    return messages._replace(
        freedom=(
            freedom := jnp.exp(smooth(RENEWAL * jnp.log(matched) + (1 - RENEWAL) * jnp.log(messages.freedom), -1))
        ),
        local_freedom=jnp.sqrt(messages.local_freedom * over_time(spreads) / over_time(loose)),
        colour=messages.colour**RENEWAL * jnp.sqrt(freedom) ** (1 - RENEWAL),
        block_freedom=jnp.sqrt(messages.block_freedom * spreads.mean(1, keepdims=True) / loose.mean(1, keepdims=True)),
    )


def _evidence(
    problem: Problem, posterior: SourcePosterior, variances: Coefficients, spreads: Coefficients, influence: Influence
) -> Scalar:
    """The Bethe estimate of `log p(x)`: the priors' and the mixture's own evidence, less what the messages add."""
    counts, noise = problem.recording.counts, problem.noise_variance
    entropy = sum(jnp.sum(u / v + jnp.log(2 * jnp.pi * u)) for u, v in zip(spreads, variances, strict=True))
    overlap = -jnp.log1p(-influence.resolved).mean(-1).sum()
    misfit = jnp.sum(posterior.memory.split.error / noise + counts * jnp.log(2 * jnp.pi * noise))
    prior = log_prior(problem.priors, jax.tree.map(jnp.sqrt, posterior.power))
    return prior + (entropy - misfit + problem.mixer.period * (overlap - influence.log_determinant)) / 2


def _grid(mixer: Mixer) -> tuple[int, int]:
    bands = math.gcd(*(shape[2] for shape in mixer.shapes)) if mixer.colour is None else mixer.colour.shape[1]
    return bands, math.gcd(*(shape[3] // 2 for shape in mixer.shapes))


def _to_bins(mixer: Mixer, cells: Cells) -> Coefficients:
    return tuple(spread(group, shape) for group, shape in zip(mixer.groups(cells), mixer.shapes, strict=True))


def _to_cells(mixer: Mixer, bins: Coefficients) -> Cells:
    return jnp.concatenate([pool(add_up(group) / len(group), _grid(mixer)) for group in bins])
