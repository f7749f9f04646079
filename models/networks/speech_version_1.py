"""The network of speech priors in format 1, which gives only the share of each bin that is speech, up to 8 kHz."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float

from audiobayes.audio.arrays import add_up
from audiobayes.models.networks.layers import Weights, dense, normalise, shift
from audiobayes.models.networks.speech import TAPS, Guess

BINS = 512  # of 15.625 Hz each
FINE_BINS, POOLING = 192, 5  # harmonics are resolved up to 3 kHz; above, five bins make one row
ROWS = FINE_BINS + (BINS - FINE_BINS) // POOLING
PATCHES, WIDTH, SUMMARY = 16, 64, 16
PATCH = ROWS // PATCHES
DILATIONS = (1, 2, 4, 8, 16, 1, 3)


def listen(weights: Weights, spectrum: Complex[Array, "frames bins"], heard: Bool[Array, " frames"]) -> Guess:
    power = jnp.abs(spectrum.T) ** 2
    low = jnp.pad(power[:BINS], ((0, max(BINS - len(power), 0)), (0, 0)))
    share = speech_share(weights, low, heard)
    # A bin above 8 kHz is speech if the octave below is, and it stands out from the pauses.
    octave = jnp.sum((share * low)[BINS // 2 :], axis=0) / (low[BINS // 2 :].sum(0) + 1e-30)
    pauses = heard * (1 - jnp.sum(share * low, axis=0) / (low.sum(0) + 1e-30)) ** 4
    floor = power[BINS:] @ pauses / (pauses.sum() + 1)
    share = jnp.concatenate([share[: len(power)], octave * power[BINS:] / (power[BINS:] + floor[:, None] + 1e-30)]).T
    variance, ones = (2 * power + shift(power, 1, 1) + shift(power, -1, 1)).T / 4 + 1e-12, jnp.ones_like(share)
    return Guess(share, ones, variance, 3 * ones, jnp.zeros((TAPS, len(share), 1)))


def speech_share(
    weights: Weights, power: Float[Array, "bins frames"], heard: Bool[Array, " frames"]
) -> Float[Array, "bins frames"]:
    """Between 0 and 1, whatever the gain. Frames that are not `heard` (padding, silence) influence nothing."""
    present = heard[:, None, None].astype(power.dtype)
    features, contrast = _features(power.T, present)
    hidden = dense(features, weights["embed"]) + weights["bias"][-1]
    for block, dilation in enumerate(DILATIONS):
        hidden += _block(weights, block, dilation, normalise(hidden) * present, present)
    offset, slope = jnp.split(dense(normalise(hidden), weights["read"]), 2, axis=-1)
    share = jax.nn.sigmoid(2 * offset + (1 + slope) * contrast).reshape(-1, ROWS).T
    return jnp.concatenate([share[:FINE_BINS], jnp.repeat(share[FINE_BINS:], POOLING, axis=0)])


def _features(power: Float[Array, "frames bins"], present: Array) -> tuple[Array, Array]:
    """Each patch's log power against the clip's level and, with its neighbours', against each row's floor."""
    pooled = power[:, FINE_BINS:].reshape(len(power), -1, POOLING).mean(-1)
    rows = jnp.concatenate([power[:, :FINE_BINS], pooled], axis=1).reshape(-1, PATCHES, PATCH)
    rows = rows / (_average(rows, present).mean() + 1e-30) + 1e-6
    smooth = add_up(shift(rows * present, lag) for lag in range(-4, 5, 2))
    count = add_up(shift(present, lag) for lag in range(-4, 5, 2))
    floor = 1 / (_average(count / (smooth + 1e-30), present) + 1e-30)  # a harmonic mean heeds the quiet frames
    contrast = jnp.log(rows / floor) / 3 - 0.3
    level = jnp.log(rows) / 4 + 1
    deviation = 2 * (level - _average(level, present))
    return jnp.concatenate([level, deviation, contrast, shift(level, 1, 1), shift(level, -1, 1)], -1), contrast


def _block(weights: Weights, block: int, dilation: int, hidden: Array, present: Array) -> Array:
    summary = dense(hidden, weights[f"squeeze{block}"])
    summary = jax.nn.relu(summary.reshape(len(hidden), -1) @ weights[f"across{block}"]).reshape(summary.shape)
    context = jnp.concatenate([shift(hidden, dilation), hidden, shift(hidden, -dilation), summary], axis=-1)
    bias = weights["bias"][block] + _average(hidden, present) @ weights[f"average{block}"]
    return dense(jax.nn.relu(dense(context, weights[f"along{block}"]) + bias), weights[f"write{block}"])


def _average(values: Array, present: Array) -> Array:
    return jnp.tensordot(present.ravel() / jnp.maximum(present.sum(), 1), values, 1)
