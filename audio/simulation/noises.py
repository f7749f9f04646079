"""Synthetic noises."""

import numpy as np
from scipy import fft

from audiobayes.audio.simulation.effects import Signal, colour, convolve, log_uniform, unit_power
from audiobayes.audio.stft import STFT

WAVETABLE = 8192  # samples in one period


def steady(rng: np.random.Generator, samples: int, rate: int) -> Signal:
    return rng.standard_normal(samples, np.float32)


def gusty(rng: np.random.Generator, samples: int, rate: int) -> Signal:
    """Traffic, wind, a crowd far away: noise under a random smooth field of gains in time and frequency."""
    stft = STFT(rate)
    spectrum = stft.analyse(steady(rng, samples, rate))
    rows, columns = (_tents(size, int(log_uniform(rng, 2, 70))) for size in spectrum.shape)
    field = rows @ rng.standard_normal((rows.shape[1], columns.shape[1]), np.float32) @ columns.T
    return stft.synthesise(spectrum * np.exp(rng.uniform(0.2, 0.9) * field), samples)


def periodic(partials: np.ndarray, pitch: Signal, rate: int) -> Signal:
    """A wave with these complex partials, as many as the rate has room for, whose pitch in hertz changes."""
    wave = fft.irfft(np.r_[0, partials[: int(rate / 2 / pitch.max())]], WAVETABLE).astype(np.float32)
    return wave[(np.cumsum(pitch / rate, dtype=float) * WAVETABLE).astype(int) % WAVETABLE]


def hum(rng: np.random.Generator, samples: int, rate: int) -> Signal:
    """Mains, a machine or an instrument: a periodic wave whose pitch barely drifts, held or played as notes."""
    count = int(log_uniform(rng, 8, 120))
    partials = rng.lognormal(0, rng.uniform(0, 1.3), count) / np.arange(1, count + 1) ** rng.uniform(0, 2)
    notes = 1 if rng.random() < 0.75 else rng.integers(2, 14)
    position = np.linspace(0, notes, samples, endpoint=False)
    base = rng.choice([50, 60, 100, 120]) if rng.random() < 0.3 else log_uniform(rng, 25, 900)
    pitch = base * 2 ** (rng.integers(-6, 7, notes) / 12 * (notes > 1))[position.astype(int)]
    pitch *= 1 + np.interp(position, np.linspace(0, notes, 4), log_uniform(rng, 1e-5, 1e-2) * rng.normal(size=4))
    decay = np.exp(-rng.uniform(0, 4) * (notes > 1) * (position % 1))
    return decay * periodic(partials * np.exp(2j * np.pi * rng.random(count)), pitch, rate)


def knocks(rng: np.random.Generator, samples: int, rate: int) -> Signal:
    """Crackle, typing, wheels on rails, crockery: objects struck at random or in rhythm, which thud or ring."""
    signal = np.zeros(samples, np.float32)
    seconds = np.arange(rate // 2, dtype=np.float32) / rate
    for _ in range(rng.integers(1, 4)):
        count = 1 + rng.poisson(log_uniform(rng, 0.1, 20) * samples / rate)
        places = rng.random(count) if rng.random() < 0.75 else (np.arange(count) + rng.random()) / count
        if rng.random() < 0.3:  # in one burst
            places = (places * rng.uniform(0.05, 0.4) + rng.random()) % 1
        strikes = np.bincount((places * samples).astype(int), rng.lognormal(0, rng.uniform(0.2, 1.2), count), samples)
        sound = steady(rng, len(seconds), rate) * np.exp(-seconds / log_uniform(rng, 5e-4, 6e-2))
        for _ in range(rng.integers(1, 8) * (rng.random() < 0.5)):
            ring = np.sin(2 * np.pi * log_uniform(rng, 300, 0.48 * rate) * seconds)
            sound += rng.lognormal(-1, 1) * ring * np.exp(-seconds / log_uniform(rng, 5e-3, 0.15))
        signal += unit_power(convolve(strikes.astype(np.float32), sound))
    return signal


def random_noise(rng: np.random.Generator, samples: int, rate: int) -> Signal:
    """One of the kinds above, with a random spectrum."""
    kind = (steady, gusty, hum, knocks)[rng.choice(4, p=[0.27, 0.27, 0.2, 0.26])]
    tilt = rng.uniform(-11, 1) if kind in (steady, gusty) else rng.uniform(-6, 1)
    signal = unit_power(kind(rng, samples, rate))
    return unit_power(colour(rng, signal, rate, rng.uniform(0, 5), tilt, knee=log_uniform(rng, 30, 1500)))


def _tents(size: int, knots: int) -> np.ndarray:
    """The matrix that interpolates linearly from `knots` values to `size`."""
    return np.maximum(1 - np.abs(np.linspace(0, knots - 1, size)[:, None] - np.arange(knots)), 0).astype(np.float32)
