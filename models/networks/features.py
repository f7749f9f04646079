"""What the speech network is told about a spectrum of 64 ms windows. None of it depends on the recording's level.

Bins are 15.6 Hz apart at any sample rate. They are pooled into rows: one bin a row up to 3 kHz, where harmonics must
be told apart, five up to 8 kHz, and 64 up to 24 kHz.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from audiobayes.models.networks.layers import shift

type Rows = Float[Array, "frames rows"]

SPACING = 15.625  # hertz
FINE_BINS, LOW_BINS = 192, 512
MIDDLE_POOL, HIGH_POOL, HIGH_ROWS = 5, 64, 16
ROWS = FINE_BINS + (LOW_BINS - FINE_BINS) // MIDDLE_POOL + HIGH_ROWS
FEATURES = 8
CHUNK, REACH = 8, 24  # frames that share their statistics, and the chunks on each side that those come from: 3 s


def features(
    spectrum: Complex[Array, "frames bins"], heard: Bool[Array, " frames"]
) -> tuple[Float[Array, "features frames rows"], Rows]:
    """The features, of which the first is each row's contrast with its floor; and the rows' smoothed power."""
    present, power = heard[:, None].astype(jnp.float32), spectrum.real**2 + spectrum.imag**2
    rows = to_rows(power)
    loudness = jnp.exp(_nearby(jnp.log(rows[:, :-HIGH_ROWS].mean(1, keepdims=True) + 1e-20), present, REACH // 2))
    tiny = 1e-7 * loudness
    rows += tiny
    smooth, log = _smooth(rows), jnp.log(rows)
    # This mean heeds the quiet frames. Of the floors before and after, the higher holds where the level jumps.
    calm = jax.lax.rsqrt(smooth + shift(smooth, 3) + shift(smooth, -3))
    floor = jnp.minimum(_nearby(calm, present, REACH, -1), _nearby(calm, present, REACH, 1)) ** -2
    contrast = jnp.log(rows / floor) / 3 + 0.3
    found = [contrast, jnp.log(rows / loudness) / 4 + 1, (log - _nearby(log, present, REACH)) / 2, _harmonics(contrast)]
    # The phase's step from the last frame says where in the bin a tone lies; from the bin below, when a click fell.
    earlier, _, lower, _ = neighbours(spectrum)
    for other, other_rows in ((earlier, shift(rows, 1)), (-lower, to_rows(shift(power, 1, 1)))):
        product, size = spectrum * other.conj(), 1.5 * jax.lax.rsqrt(rows) * jax.lax.rsqrt(other_rows + tiny)
        size *= jnp.iscomplexobj(spectrum)  # magnitudes alone say nothing of either
        found += [to_rows(product.real) * size, to_rows(product.imag) * size]
    return jnp.stack(found) * present, smooth


def neighbours(spectrum: Complex[Array, "*batch frames bins"]) -> list[Complex[Array, "*batch frames bins"]]:
    """Each bin's value a frame earlier and later, less the turn that a hop gives it; and the bins below and above."""
    turn = np.resize([1, 1j, -1, -1j], spectrum.shape[-1]).astype(np.complex64)
    earlier, later = shift(spectrum, 1, -2) * turn, shift(spectrum, -1, -2) * turn.conj()
    return [earlier, later, shift(spectrum, 1, -1), shift(spectrum, -1, -1)]


def to_rows(values: Float[Array, "frames bins"]) -> Rows:
    top = LOW_BINS + HIGH_ROWS * HIGH_POOL if values.shape[1] > LOW_BINS + 1 else LOW_BINS
    values = jnp.pad(values[:, :top], ((0, 0), (0, max(top - values.shape[1], 0))))
    middle = values[:, FINE_BINS:LOW_BINS].reshape(len(values), -1, MIDDLE_POOL).mean(-1)
    high = values[:, LOW_BINS:].reshape(len(values), HIGH_ROWS, -1).sum(-1) / HIGH_POOL
    return jnp.concatenate([values[:, :FINE_BINS], middle, high], axis=1)


def to_bins(rows: Rows, bins: int) -> Float[Array, "frames bins"]:
    """Bins above the last row follow it."""
    parts = [rows[:, :FINE_BINS], jnp.repeat(rows[:, FINE_BINS:-HIGH_ROWS], MIDDLE_POOL, axis=1)]
    parts += [jnp.repeat(rows[:, -HIGH_ROWS:], HIGH_POOL, axis=1)] if bins > LOW_BINS + 1 else []
    values = jnp.concatenate(parts, axis=1)[:, :bins]
    return jnp.concatenate([values, jnp.repeat(values[:, -1:], bins - values.shape[1], axis=1)], axis=1)


def _harmonics(contrast: Rows) -> Rows:
    """Where the harmonics of each frame's likeliest pitch would lie."""
    pitches, hertz = np.geomspace(65, 700, 240)[:, None], np.arange(FINE_BINS) * SPACING
    combs = np.exp(-0.5 * ((hertz - np.maximum(np.round(hertz / pitches), 1) * pitches) / 14) ** 2)
    combs = (combs - combs.mean(1, keepdims=True)) / combs.std(1, keepdims=True)
    salience = jnp.maximum(contrast[:, :FINE_BINS], 0) @ (combs / (3 + hertz / 267)).T.astype(np.float32)
    return jnp.pad(jax.nn.softmax(_smooth(salience)) @ combs.astype(np.float32), ((0, 0), (0, ROWS - FINE_BINS)))


def _smooth(values: Array) -> Array:
    return (2 * values + shift(values, 1) + shift(values, -1)) / 4


def _nearby(values: Array, present: Float[Array, "frames 1"], reach: int, side: int = 0) -> Array:
    """A weighted mean over the chunks within `reach`: before (`side` -1), after (1), or both."""
    count = len(values) // CHUNK
    lags = jnp.arange(count, dtype=jnp.float32) - jnp.arange(count, dtype=jnp.float32)[:, None]
    window = jnp.maximum(1 - (lags / reach) ** 2, 0) * (side * lags >= -1)
    total, weight = (window @ each.reshape(count, CHUNK, -1).sum(1) for each in (values * present, present))
    return jnp.repeat((total + 1e-12) / (weight + 1e-12), CHUNK, axis=0)
