"""What happens to a sound on its way to a recording: a change of speed, colour, a room and a fader."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from scipy import fft

type Signal = Float[np.ndarray, " samples"]
EARLY_SECONDS = 0.05  # after the direct sound; later echoes are reverberation


class Sound(NamedTuple):
    samples: Shaped[np.ndarray, " samples"]
    rate: int


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def unit_power(signal: Signal) -> Signal:
    return (signal / (np.sqrt(np.mean(signal**2)) + 1e-12)).astype(np.float32)


def convolve(signal: Signal, response: Signal) -> Signal:
    """Circular, so that the clip starts in mid-reverberation, as an excerpt does."""
    return fft.irfft(fft.rfft(signal) * fft.rfft(response.astype(np.float32), len(signal)), len(signal))


def excerpt(rng: np.random.Generator, sound: Sound, samples: int, rate: int, speed: float = 1) -> Signal:
    """A random stretch at another rate and speed, which makes new sounds out of few. A short sound is looped."""
    length = fft.next_fast_len(round(samples * speed * sound.rate / rate), real=True)
    start = rng.integers(max(len(sound.samples) - length, len(sound.samples) // 8) + 1)
    stretch = np.resize(sound.samples[start : start + length], length).astype(np.float32)
    return fft.irfft(fft.rfft(stretch - stretch.mean())[: samples // 2 + 1], samples)


def colour(
    rng: np.random.Generator, signal: Signal, rate: int, ripple: float, tilt: float = 0, knee: float = 30
) -> Signal:
    """Filter by a random smooth curve: `ripple` in dB, and `tilt` in dB per octave above `knee` hertz.

    Some of the time the lowest notes are cut too, as small microphones and loudspeakers cut them.
    """
    octaves = np.log2(fft.rfftfreq(len(signal), 1 / rate).astype(np.float32) + 20)
    knots = np.linspace(octaves[0], octaves[-1], rng.integers(6, 30))
    bass = np.minimum(knots - np.log2(log_uniform(rng, 40, 200)), 0) * rng.choice([0, 0, 14])
    curve = ripple * rng.normal(size=len(knots)) + tilt * np.maximum(knots - np.log2(knee), 0) + bass
    gains = np.exp(np.interp(octaves, knots, curve * np.log(10) / 20).astype(np.float32))
    return fft.irfft(fft.rfft(signal) * gains, len(signal))


def widen(rng: np.random.Generator, signal: Signal, rate: int, top: float) -> Signal:
    """Fill some of the band above `top` hertz with shifted or mirrored copies of the octave below it."""
    spectrum, edge = fft.rfft(signal), int(top * len(signal) / rate)
    octave, start = spectrum[edge // 2 : edge].copy(), edge + int(rng.integers(edge // 3))
    for place in range(start, len(spectrum) - len(octave), len(octave)):
        copy = octave if rng.random() < 0.5 else octave[::-1].conj()
        spectrum[place : place + len(octave)] = (
            copy * 10 ** rng.uniform(-0.9, 0) * (place == start or rng.random() < 0.6)
        )
    return fft.irfft(spectrum, len(signal))


def random_room(rng: np.random.Generator, rate: int, rt60: float) -> Signal:
    """A direct path, a few echoes and a tail that dies faster at high frequencies than at low ones."""
    seconds = np.arange(fft.next_fast_len(int(0.8 * rt60 * rate), real=True), dtype=np.float32) / rate
    hiss = rng.standard_normal(len(seconds), np.float32)
    hiss[rng.integers(rate // 800, rate // 25, 8)] += rng.uniform(2, 8) * np.sqrt(rate / 16e3) * rng.normal(size=8)
    low = fft.irfft(fft.rfft(hiss) / (1 + (fft.rfftfreq(len(hiss), 1 / rate) / log_uniform(rng, 800, 6000)) ** 2))
    decay = -np.log(1000) * seconds / rt60
    tail = np.resize(low, len(hiss)) * (np.exp(decay) - (fast := np.exp(decay * rng.uniform(1, 2)))) + hiss * fast
    tail *= 10 ** (rng.uniform(-14, 10) / 20) / np.linalg.norm(tail)
    tail[0] = 1
    return tail


def early_part(response: Signal, rate: int) -> Signal:
    return response[: np.abs(response).argmax() + round(EARLY_SECONDS * rate)]


def ramp(rng: np.random.Generator, samples: int, rate: int, seconds: float) -> Signal:
    """From 0 to 1, or back, over `seconds` around a random moment."""
    steps = np.arange(samples, dtype=np.float32) - np.float32(rng.uniform(0.15, 0.85) * samples)
    return np.clip(0.5 + float(rng.choice([-1, 1])) * steps / (seconds * rate), 0, 1)
