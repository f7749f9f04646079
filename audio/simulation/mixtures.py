"""Random noisy recordings with their clean parts: the situations that a speech prior must have met."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import fft

from audiobayes.audio.simulation import effects
from audiobayes.audio.simulation.effects import Signal, Sound, colour, convolve, log_uniform, ramp, unit_power
from audiobayes.audio.simulation.noises import random_noise
from audiobayes.audio.simulation.singing import sing

type Collection = Sequence[tuple[float, Sequence[Sound]]]  # groups of sounds, each with how often to draw from it
type Voice = Float[np.ndarray, "2 samples"]  # as it is heard, and its early part

REUSED = 100  # recent voices and noises that are kept to mix again, since making them is slow


@dataclass(frozen=True)
class Material:
    speech: Collection
    noises: Collection = ()  # beside the synthetic ones
    rooms: Collection = ()  # impulse responses, likewise
    music: Collection = ()  # noise under a voice. Alone, it is too like singing to be removed


def mixtures(rng: np.random.Generator, material: Material, seconds: float, rate: int) -> Iterator[np.ndarray]:
    """Endless arrays shaped (3, samples): a recording, its speech, and the early part of that speech."""
    samples = round(seconds * rate)
    voices = deque((_voice(rng, material, samples, rate) for _ in range(16)), REUSED)
    noises = deque((_noise(rng, material, voices, rate) for _ in range(8)), REUSED)
    while True:
        voices.append(_voice(rng, material, samples, rate))
        noises.append(_noise(rng, material, voices, rate))
        noise = noises[-1] + sum(10 ** rng.uniform(-1, 0) * _again(rng, noises) for _ in range(rng.poisson(0.7)))
        speech, noise = _with_turns(rng, voices, rate), unit_power(noise)
        kind = rng.choice(["noisy", "faint", "clean", "no speech"], p=[0.77, 0.12, 0.06, 0.05])
        snr = {"faint": rng.uniform(20, 45), "clean": np.inf}.get(kind, rng.triangular(-9, 4, 26))
        if kind != "no speech" and material.music and rng.random() < 0.08:
            noise = unit_power(_recorded(rng, material.music, samples, rate)) + rng.uniform(0, 0.3) * noise
        speech = speech * (kind != "no speech")
        parts = np.vstack([speech[0] + 10 ** (-snr / 20) * noise, speech]).astype(np.float32)
        if rng.random() < 0.08:  # a fader, or near-silence before the recording starts
            parts *= 10 ** (-rng.uniform(0.5, 3) * ramp(rng, samples, rate, log_uniform(rng, 0.005, 1)))
        if rng.random() < 0.1:  # telephones, codecs and low sample rates
            parts = fft.irfft(fft.rfft(parts)[:, : int(log_uniform(rng, 3300, rate / 2) * seconds)], samples)
        yield parts / (parts[0].std() + 1e-12)


def _voice(rng: np.random.Generator, material: Material, samples: int, rate: int) -> Voice:
    speed = np.exp(rng.normal(0, 0.07)) if rng.random() < 0.95 else log_uniform(rng, 0.75, 1.7)
    # The speech must mostly fill the band, or the network would learn that its top is never speech.
    wide = [group for group in material.speech if group[1][0].rate > rate / 2]
    speech = wide if wide and rng.random() < 0.45 else material.speech
    dry = unit_power(effects.excerpt(rng, sound := _pick(rng, speech), samples, rate, speed))
    if sound.rate < rate / 2 and rng.random() < 0.85:
        dry = effects.widen(rng, dry, rate, sound.rate / 2 * speed)
    if is_sung := rng.random() < 0.08:
        dry = sing(rng, dry, rate)
    dry = unit_power(colour(rng, dry, rate, rng.uniform(0, 3), rng.uniform(-1.5, 1.5)))
    if rng.random() < 0.3:
        dry *= ramp(rng, samples, rate, 0.03)
    if rng.random() < (0.35 if is_sung else 0.58):
        return np.stack([dry, dry])
    room = _room(rng, material, rate)
    heard = np.stack([convolve(dry, room), convolve(dry, effects.early_part(room, rate))])
    return heard * (dry.std() / (heard[0].std() + 1e-12))


def _with_turns(rng: np.random.Generator, voices: deque[Voice], rate: int) -> Voice:
    """Now and then a second talker, who may be far louder, takes over or joins in."""
    first, second = voices[-1], _again(rng, voices)
    if (chance := rng.random()) < 0.12:
        turn = ramp(rng, first.shape[1], rate, 0.1)
        return first * turn + second * (1 - turn) * 10 ** rng.uniform(0, 1.6)
    return first + second * 10 ** rng.uniform(-0.3, 0) if chance < 0.135 else first


def _noise(rng: np.random.Generator, material: Material, voices: deque[Voice], rate: int) -> Signal:
    samples, chance = voices[0].shape[1], rng.random()
    if chance < 0.16:
        crowd = [rng.uniform(0.6, 1) * _again(rng, voices)[0] for _ in range(int(log_uniform(rng, 5, 24)))]
        noise = colour(rng, np.sum(crowd, axis=0), rate, rng.uniform(0, 3), rng.uniform(-4, 1), knee=500)
    elif chance < 0.76 and material.noises:
        noise = _recorded(rng, material.noises, samples, rate)
    else:
        noise = random_noise(rng, samples, rate)
    noise = unit_power(noise)
    return unit_power(convolve(noise, _room(rng, material, rate))) if rng.random() < 0.35 else noise


def _recorded(rng: np.random.Generator, collection: Collection, samples: int, rate: int) -> Signal:
    noise = effects.excerpt(rng, _pick(rng, collection), samples, rate, np.exp(rng.normal(0, 0.2)))
    return colour(rng, noise, rate, rng.uniform(0, 4), rng.uniform(-4, 2), knee=log_uniform(rng, 50, 1500))


def _room(rng: np.random.Generator, material: Material, rate: int) -> Signal:
    if not material.rooms or rng.random() < 0.7:
        return effects.random_room(rng, rate, log_uniform(rng, 0.2, 1.4))
    response, own_rate = _pick(rng, material.rooms)
    length = round(len(response) * rate / own_rate * rng.uniform(0.8, 1.5))  # a smaller or a larger room
    return fft.irfft(fft.rfft(response.astype(np.float32))[: length // 2 + 1], length)


def _pick(rng: np.random.Generator, collection: Collection) -> Sound:
    weights = np.array([weight for weight, _ in collection])
    _, sounds = collection[rng.choice(len(collection), p=weights / weights.sum())]
    return sounds[int(rng.integers(len(sounds)))]


def _again(rng: np.random.Generator, recent: deque[np.ndarray]) -> np.ndarray:
    """One from before the latest, shifted in time."""
    chosen = recent[rng.integers(len(recent) - 1)]
    return np.roll(chosen, rng.integers(chosen.shape[-1]), axis=-1)
