"""Learn a speech prior from clean recordings, by mixing them with synthetic rooms and noise."""

from collections import deque
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Complex, Float
from scipy import signal
from tqdm import trange

from audiobayes.audio.stft import STFT
from audiobayes.audio.synthetic_noise import RATE, Signal, colour, random_noise, reverberate, unit_power
from audiobayes.denoising.priors import SpeechPrior
from audiobayes.inputs import as_audio
from audiobayes.models import speech_network
from audiobayes.models.speech_network import BINS, Weights

EXCERPT = 3 * RATE
BATCH = 6


def learn_speech_prior(
    recordings: Sequence[ArrayLike],
    rate: int,
    *,
    steps: int = 2000,
    start: SpeechPrior | None = None,
    learning_rate: float = 3e-3,
    seed: int = 0,
) -> SpeechPrior:
    """Train the network behind `denoise(..., prior=...)` on clean `recordings`, all at `rate`.

    With less than ten minutes of audio, adapt the shipped prior: `start=SpeechPrior.load()` and a few hundred
    `steps` at a tenth of the `learning_rate`.
    """
    talkers = [signal.resample_poly(as_audio(each, rate).mean(axis=1), RATE, rate) for each in recordings]
    if not talkers or not all(talker.any() for talker in talkers):
        raise ValueError("learning a prior needs at least one recording, and none may be silent")
    talkers = [unit_power(talker) for talker in talkers]
    rng = np.random.default_rng(seed)
    weights = speech_network.initial_weights(rng) if start is None else start.weights
    schedule = optax.linear_onecycle_schedule(max(steps, 50), learning_rate, 0.04, 0.98, 30, 100)
    optimiser = optax.chain(
        optax.clip_by_global_norm(2), optax.contrib.muon(schedule, weight_decay=0.03, consistent_rms=0.2)
    )

    @jax.jit
    def step(
        weights: Weights, state: optax.OptState, speech: Array, mixture: Array
    ) -> tuple[Weights, optax.OptState, Array]:
        # One example at a time stays in the processor's cache.
        losses, gradients = jax.lax.map(lambda pair: jax.value_and_grad(_loss)(weights, *pair), (speech, mixture))
        updates, state = optimiser.update(jax.tree.map(lambda each: each.mean(0), gradients), state, weights)
        return optax.apply_updates(weights, updates), state, losses.mean()

    state, running = optimiser.init(weights), 0.0
    parts: deque[np.ndarray] = deque(maxlen=300)  # making them is slow, so each is mixed with several others
    for index in (progress := trange(steps, desc="Learning speech", mininterval=1)):
        parts.extend(_speech_and_noise(rng, talkers) for _ in range(2 if index else parts.maxlen or 0))
        speech, mixture = np.stack([_mix(rng, parts) for _ in range(BATCH)], axis=1)
        weights, state, loss = step(weights, state, speech, mixture)
        running += (float(loss) - running) / min(index + 1, 200)
        progress.set_postfix(loss=f"{running:.3f}", refresh=False)
    return SpeechPrior(weights)


def _loss(
    weights: Weights, speech: Complex[Array, "bins frames"], mixture: Complex[Array, "bins frames"]
) -> Float[Array, ""]:
    """Log error of the masked mixture; the same on compressed magnitudes, where quiet sounds count; intelligibility."""
    power, clean, cross = jnp.abs(mixture) ** 2, jnp.abs(speech) ** 2, (mixture * speech.conj()).real
    share = speech_network.speech_share(weights, power, jnp.ones(power.shape[1], bool))
    error = jnp.sum(share**2 * power - 2 * share * cross + clean) / power.sum()
    loudness = jnp.sum((jnp.sqrt(share + 1e-4) * power**0.25 - clean**0.25) ** 2) / jnp.sqrt(power).sum()
    silent = clean.sum() == 0  # without a higher floor, examples of noise alone would outweigh the rest
    distortion = jnp.log(error + jnp.where(silent, 2e-2, 1e-3)) + 0.2 * jnp.log(loudness + jnp.where(silent, 0.1, 1e-2))
    return distortion - 2 * jnp.sum(_envelopes(share**2 * power) * _envelopes(clean), axis=-1).mean()


def _envelopes(power: Float[Array, "bins frames"]) -> Float[Array, "bands stretches frames"]:
    """Third-octave envelopes over 0.4 s, centred and scaled: their correlation is close to what STOI measures."""
    band = np.floor(3 * np.log2((np.arange(BINS) + 0.01) * RATE / 2 / BINS / 134))
    envelopes = jnp.sqrt((band == np.arange(15)[:, None]) @ power + 1e-6)
    stretches = envelopes[:, : power.shape[1] // 27 * 27].reshape(15, -1, 27)
    centred = stretches - stretches.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.sum(centred**2, axis=-1, keepdims=True) + 1e-3)


def _speech_and_noise(rng: np.random.Generator, talkers: list[Signal]) -> Complex[np.ndarray, "2 bins frames"]:
    speech = _excerpt(rng, talkers)
    if rng.random() < 0.3:
        speech *= np.roll(np.arange(EXCERPT) > rng.uniform(0.1, 0.6) * EXCERPT, rng.integers(EXCERPT))
    speech = colour(rng, speech, rng.uniform(0, 4), rng.uniform(-1.5, 1.5))
    noise = np.sum([10 ** rng.uniform(-0.7, 0) * random_noise(rng, EXCERPT) for _ in range(rng.integers(1, 4))], 0)
    if rng.random() < 0.27:
        babble = np.sum([rng.uniform(0.6, 1) * _excerpt(rng, talkers) for _ in range(rng.integers(4, 16))], 0)
        noise = unit_power(colour(rng, babble, 3)) + 10 ** rng.uniform(-1.5, 0) * unit_power(noise)
    if rng.random() < 0.75:
        speech, noise = reverberate(rng, speech), reverberate(rng, noise)
    noise = unit_power(noise) + 10 ** rng.uniform(-3, -1.3) * rng.standard_normal(EXCERPT, np.float32)
    spectra = STFT(RATE).analyse(np.stack([unit_power(speech), noise], axis=1))[:BINS]
    return np.ascontiguousarray(np.moveaxis(spectra, -1, 0))


def _mix(rng: np.random.Generator, parts: deque[np.ndarray]) -> Complex[np.ndarray, "2 bins frames"]:
    """Spectra of speech and of its mixture with noise. Some have almost no noise, and some no speech."""
    speech = parts[rng.integers(len(parts))][0] * (rng.random() > 0.035)
    snr = rng.uniform(-7, 13) if rng.random() < 0.88 else rng.uniform(13, 55)
    spectra = np.stack([speech, speech + 10 ** (-snr / 20) * parts[rng.integers(len(parts))][1]])
    if rng.random() < 0.1:  # telephones and low sample rates
        spectra[:, rng.integers(BINS * 2 // 5, BINS) :] = 0
    return spectra


def _excerpt(rng: np.random.Generator, talkers: list[Signal]) -> Signal:
    """A random stretch at a random speed, which makes new voices out of few."""
    talker = talkers[rng.integers(len(talkers))]
    indices = rng.integers(len(talker)) + np.arange(EXCERPT * rng.integers(40, 58) // 48)
    return signal.resample(talker.take(indices, mode="wrap"), EXCERPT)
