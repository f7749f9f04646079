"""The speech network: from one noisy channel to the quantities of a Gaussian model of its speech and noise.

The spectrogram is cut into patches of 16 rows by 2 frames. Each block mixes a patch with its own past and future and
with a summary of the other patches of its moment. Some blocks first look for like moments a few seconds either way.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from audiobayes.audio.arrays import add_up
from audiobayes.models.networks.features import CHUNK, FEATURES, FINE_BINS, ROWS, features, neighbours, to_bins
from audiobayes.models.networks.layers import Weights, dense, normalise, shift

type Bins = Float[Array, "frames bins"]

PATCH_ROWS, PATCH_FRAMES = 16, 2
PATCHES = ROWS // PATCH_ROWS
WIDTH, SUMMARY, KEY = 96, 16, 32
DILATIONS = (1, 2, 4, 8, 1, 2, 4, 12)
ATTENDING = (2, 4, 6)  # these blocks attend to their own stretch and to the one on each side
STRETCH = 64  # steps of 32 ms
TAPS = 9


class Guess(NamedTuple):
    """`x = s + n`, with `s ~ Nc(d, phi v w)`, `n ~ Nc(-d, phi v (1 - w))` and `phi ~ InverseGamma(a, a)`."""

    share: Bins  # w
    early: Bins  # the part of the speech's variance that is not late reverberation
    variance: Bins  # v
    confidence: Bins  # a
    taps: Float[Array, "taps frames fine_bins"]  # of the filter that makes d from the neighbouring bins


def initial_weights(rng: np.random.Generator) -> Weights:
    patch = PATCH_ROWS * PATCH_FRAMES
    shapes = {"embed": (FEATURES * patch, WIDTH), "read": (WIDTH, 5 * patch), "read_taps": (WIDTH, TAPS * patch)}
    for block in range(len(DILATIONS)):
        shapes |= {
            f"squeeze{block}": (WIDTH, SUMMARY),
            f"across{block}": (PATCHES * SUMMARY, PATCHES * SUMMARY),
            f"along{block}": (3 * WIDTH + SUMMARY, 2 * WIDTH),
            f"write{block}": (WIDTH, WIDTH),
        }
    for block in ATTENDING:
        shapes |= {f"ask{block}": (WIDTH, 3 * KEY), f"answer{block}": (KEY, WIDTH)}
    weights = {name: rng.normal(size=shape) / np.sqrt(2 * shape[0]) for name, shape in shapes.items()}
    weights |= {name: weights[name] / 10 for name in ("read", "read_taps")}
    weights["bias"] = np.zeros((len(DILATIONS) + 1, PATCHES, WIDTH))
    return {name: jnp.asarray(value, jnp.float32) for name, value in weights.items()}


def listen(weights: Weights, spectrum: Complex[Array, "frames bins"], heard: Bool[Array, " frames"]) -> Guess:
    """Frames that are not `heard`, such as padding and digital silence, influence nothing."""
    (frames, bins), padding = spectrum.shape, (0, -len(spectrum) % CHUNK)
    spectrum, heard = (
        jnp.pad(spectrum.astype(jnp.complex64 if jnp.iscomplexobj(spectrum) else jnp.float32), (padding, (0, 0))),
        jnp.pad(heard, padding),
    )
    inputs, power = features(spectrum, heard)
    present = heard.reshape(-1, PATCH_FRAMES).any(1)
    patches = inputs.reshape(FEATURES, -1, PATCH_FRAMES, PATCHES, PATCH_ROWS).transpose(1, 3, 0, 2, 4)
    hidden = dense(patches.reshape(len(present), PATCHES, -1), weights["embed"]) + weights["bias"][-1]
    for block, dilation in enumerate(DILATIONS):
        if block in ATTENDING:
            hidden += _attend(weights, block, normalise(hidden), present)
        hidden += _mix(weights, block, dilation, normalise(hidden) * present[:, None, None])
    hidden = normalise(hidden)
    odds, slope, early, scale, confidence = _read(hidden, weights["read"])[:, :frames]
    share = jax.nn.sigmoid(2 * odds + (1 + slope) * inputs[0, :frames])
    doubt = jnp.sqrt(share * (1 - share) + 1e-12)[:, :FINE_BINS]  # a bin that surely has one source needs no filter
    taps = doubt * _read(hidden[:, : FINE_BINS // PATCH_ROWS], weights["read_taps"])[:, :frames]
    rows = (
        share,
        jax.nn.sigmoid(2 * early + 2),
        power[:frames] * jnp.exp(2 * jnp.clip(scale, -6, 6)),
        1 + 2 * jnp.exp(jnp.minimum(confidence, 6)),
    )
    return Guess(*(to_bins(each, bins) for each in rows), taps[..., :bins])  # type: ignore[call-arg]


def offset(
    taps: Float[Array, "taps frames fine_bins"], spectrum: Complex[Array, "*channels frames bins"]
) -> Complex[Array, "*channels frames bins"]:
    """The speech's mean `d`: what the neighbouring bins say about its phase, which no real gain could mend."""
    fine = spectrum[..., : taps.shape[-1]]
    triples = list(zip(taps[1::2], taps[2::2], neighbours(fine), strict=True))
    real = add_up(a * each.real - b * each.imag for a, b, each in triples) - taps[0] * fine.imag
    imaginary = add_up(a * each.imag + b * each.real for a, b, each in triples) + taps[0] * fine.real
    padding = [(0, 0)] * (spectrum.ndim - 1) + [(0, spectrum.shape[-1] - taps.shape[-1])]
    return jax.lax.complex(jnp.pad(real, padding), jnp.pad(imaginary, padding))


def _mix(weights: Weights, block: int, dilation: int, hidden: Array) -> Array:
    hidden = hidden.astype(weights["embed"].dtype)
    summary = dense(hidden, weights[f"squeeze{block}"])
    summary = jax.nn.relu(dense(summary.reshape(len(hidden), -1), weights[f"across{block}"])).reshape(summary.shape)
    context = [shift(hidden, dilation), hidden, shift(hidden, -dilation), summary.astype(hidden.dtype)]
    inner = dense(jnp.concatenate(context, axis=-1), weights[f"along{block}"])
    gated = jax.nn.relu(inner[..., :WIDTH] + weights["bias"][block]) * (inner[..., WIDTH:] + 1)
    return dense(gated, weights[f"write{block}"])


def _attend(weights: Weights, block: int, hidden: Array, present: Bool[Array, " steps"]) -> Array:
    def around(stretches: Array) -> Array:
        """With only two stretches, each has the other beside it."""
        if stretches.shape[1] <= 2:
            return stretches.reshape(len(stretches), 1, -1, stretches.shape[-1])
        return jnp.concatenate([shift(stretches, steps, 1) for steps in (1, 0, -1)], axis=2)

    padding = 0, -len(present) % STRETCH
    asked = jnp.pad(dense(hidden, weights[f"ask{block}"]).swapaxes(0, 1), ((0, 0), padding, (0, 0)))
    asked, present = asked.reshape(PATCHES, -1, STRETCH, 3 * KEY), jnp.pad(present, padding)
    queries, keys, values = jnp.split(asked, 3, axis=-1)
    keys, values, allowed = around(keys), around(values), around(present.reshape(1, -1, STRETCH, 1))
    queries = queries.reshape(*keys.shape[:2], -1, KEY)
    answers = jax.nn.softmax(jnp.where(allowed.mT, queries @ keys.mT / 3, -1e9)) @ values
    return dense(answers.reshape(PATCHES, -1, KEY)[:, : len(hidden)].swapaxes(0, 1), weights[f"answer{block}"])


def _read(hidden: Float[Array, "steps patches width"], matrix: Array) -> Float[Array, "outputs frames rows"]:
    steps, patches, _ = hidden.shape
    outputs = dense(hidden, matrix).reshape(steps, patches, -1, PATCH_FRAMES, PATCH_ROWS).transpose(2, 0, 3, 1, 4)
    # Without the barrier, the compiler would repeat the transposition in each use of an output.
    return jax.lax.optimization_barrier(outputs.reshape(-1, steps * PATCH_FRAMES, patches * PATCH_ROWS))
