"""Train a speech network on random mixtures."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Scalar

from audiobayes.audio.simulation.mixtures import Material, mixtures
from audiobayes.audio.stft import STFT
from audiobayes.denoising.losses import WEIGHTS, losses
from audiobayes.models.networks.layers import Weights
from audiobayes.models.networks.speech import Guess

type Network = Callable[[Weights, Array, Array], Guess]

SECONDS = 4.048  # of an example: 256 frames
RATE, WIDE_RATE = 16_000, 48_000  # most examples are narrow, which costs half as much
LARGEST_GRADIENT = 3.0  # of one example, so that no odd one rules a batch
OPTIMISER = optax.contrib.muon(1.0, beta=0.92, weight_decay=0.04, consistent_rms=0.2)


class Progress(NamedTuple):
    """All that a run needs to go on."""

    weights: Weights
    memory: optax.OptState
    step: int = 0

    @classmethod
    def start(cls, weights: Weights) -> "Progress":
        return cls(weights, OPTIMISER.init(weights))


def train(
    network: Network,
    material: Material,
    progress: Progress,
    steps: int,
    learning_rate: float,
    seed: int = 0,
    batch: int = 8,
    wide: int = 1,
    precision: Any = jnp.float32,
) -> Iterator[tuple[Progress, float]]:
    """Yield after each step, with its loss. The learning rate rises, holds, and falls over the last two thirds."""
    rng = np.random.default_rng([seed, progress.step])
    is_wide = any(sound.rate > RATE for _, group in material.speech for sound in group)
    rates = [RATE] * (batch - wide) + [WIDE_RATE if is_wide else RATE] * wide
    examples = {rate: mixtures(rng, material, SECONDS, rate) for rate in set(rates)}
    weights, memory, _ = progress
    for step in range(progress.step, steps):
        rounded, total = _prepare(weights, precision)
        for rate in rates:  # one example at a time stays in the processor's cache
            total = _accumulate(network, rate, rounded, total, next(examples[rate]))
        size = learning_rate * min((step + 1) / min(100, steps / 10), 1, 1.5 * (1 - step / steps))
        weights, memory = _update(weights, memory, total[1], size)
        yield Progress(weights, memory, step + 1), float(total[0]) / batch


def scores(network: Network, rate: int, weights: Weights, parts: Float[Array, "3 samples"]) -> dict[str, Scalar]:
    spectrum = STFT(rate).analyse(parts[0]).T
    return losses(network(weights, spectrum, jnp.ones(len(spectrum), bool)), parts, rate)


@functools.partial(jax.jit, static_argnums=1)
def _prepare(weights: Weights, precision: Any) -> tuple[Weights, tuple[Scalar, Weights]]:
    rounded = {name: each.astype(precision) if each.ndim == 2 else each for name, each in weights.items()}
    return rounded, (jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights))


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def _accumulate(network: Network, rate: int, weights: Weights, total: Any, parts: Array) -> tuple[Scalar, Weights]:
    def loss(weights: Weights) -> Scalar:
        return sum(WEIGHTS[name] * value for name, value in scores(network, rate, weights, parts).items())  # type: ignore[return-value]

    value, gradient = jax.value_and_grad(loss)(weights)
    gradient = jax.tree.map(lambda each: each.astype(jnp.float32), gradient)
    norm = optax.tree.norm(gradient)
    clipped = value, jax.tree.map(lambda each: each * jnp.minimum(1, LARGEST_GRADIENT / norm), gradient)
    return jax.tree.map(lambda so_far, new: so_far + jnp.where(jnp.isfinite(norm), new, 0), total, clipped)


@jax.jit
def _update(weights: Weights, memory: optax.OptState, gradient: Weights, size: float) -> tuple[Weights, Any]:
    steps, memory = OPTIMISER.update(gradient, memory, weights)
    return jax.tree.map(lambda weight, step: weight + size * step, weights, steps), memory
