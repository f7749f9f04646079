"""Make singing out of speech: its vowels, held, on a wave that follows a melody."""

import numpy as np
from scipy import fft, ndimage

from audiobayes.audio.simulation.effects import Signal, log_uniform, unit_power
from audiobayes.audio.simulation.noises import periodic
from audiobayes.audio.stft import STFT

CONTROL_RATE = 200  # values a second of the pitch and the loudness


def sing(rng: np.random.Generator, speech: Signal, rate: int) -> Signal:
    """One voice or, now and then, several that double it or sing in harmony."""
    stft, steps = STFT(rate), len(speech) * CONTROL_RATE // rate + 1
    note = np.cumsum(rng.random(steps) < log_uniform(rng, 0.15, 4) / CONTROL_RATE)
    sounding = (rng.random(note[-1] + 1) < 0.85) | (np.arange(note[-1] + 1) == note[steps // 2])
    loudness = (sounding * rng.lognormal(0, 0.3, len(sounding)))[note] * np.exp(0.15 * _wander(rng, steps, 30))
    tune, centre = rng.integers(-5, 6, note[-1] + 1)[note], log_uniform(rng, 100, 650)

    def at_each_sample(control: np.ndarray) -> Signal:
        return np.interp(np.arange(len(speech)) * CONTROL_RATE / rate, np.arange(steps), control).astype(np.float32)

    intervals = [0, *rng.choice([0, 0, 3, 4, 5, 7, -5, -12, 12], rng.choice(4, p=[0.55, 0.15, 0.15, 0.15]))]
    waves = sum(
        unit_power(periodic(np.ones(400), at_each_sample(centre * _melody(rng, tune + each)), rate))
        for each in intervals
    )
    breath = log_uniform(rng, 0.002, 0.3) * rng.standard_normal(len(speech), np.float32)
    source = stft.analyse((waves + breath) * at_each_sample(ndimage.gaussian_filter1d(loudness, rng.uniform(2, 8))))
    power, frames = np.abs(stft.analyse(speech)) ** 2, source.shape[1]
    if rng.random() < 0.5:  # one vowel for each note
        loud = np.argsort(power[stft.frequencies < 1500].sum(0))[-frames // 4 :]
        chosen = rng.choice(loud, note[-1] + 1)[note[np.linspace(0, steps - 1, frames).astype(int)]]
    else:  # the words, dwelling on their loud frames
        dwell = np.cumsum(1 + rng.uniform(1, 8) * (power.sum(0) / power.sum(0).max()) ** 0.5)
        chosen = np.searchsorted(dwell, rng.uniform(0, dwell[-1] - frames) + np.arange(frames))
    kinds, order = np.unique(chosen, return_inverse=True)
    envelopes = ndimage.uniform_filter1d(_envelopes(rng, power[:, kinds], rate)[:, order], 5, axis=1)
    return stft.synthesise(source * np.exp(envelopes), len(speech))


def _melody(rng: np.random.Generator, tune: np.ndarray) -> Signal:
    """From semitones to a ratio, with slides, vibrato, and the unsteadiness that tells a voice from a machine."""
    semitones = ndimage.gaussian_filter1d(tune.astype(float), rng.uniform(2, 12))
    vibrato = np.sin(2 * np.pi * (rng.uniform(4.5, 7) * np.arange(len(tune)) / CONTROL_RATE + rng.random()))
    semitones += log_uniform(rng, 0.03, 1) * vibrato + log_uniform(rng, 0.01, 0.3) * _wander(rng, len(tune), 25)
    semitones += log_uniform(rng, 0.003, 0.08) * _wander(rng, len(tune), 2)
    return 2 ** (semitones / 12)


def _envelopes(rng: np.random.Generator, power: np.ndarray, rate: int) -> np.ndarray:
    """Each frame's log spectral envelope, with sharper or softer formants, and with the levels brought closer."""
    chosen = ndimage.uniform_filter1d(power.astype(float), 9, axis=0)
    cepstrum = fft.dct(np.log(np.abs(chosen) + 1e-9 * chosen.max() + 1e-30) / 2, axis=0)
    cepstrum[int(rate * rng.uniform(0.002, 0.0035)) :] = 0  # shorter than any period, so no harmonic is left
    envelopes = fft.idct(cepstrum, axis=0) * log_uniform(rng, 0.9, 1.7)
    return (envelopes - 0.7 * envelopes.max(0) - 0.3 * envelopes.max()).astype(np.float32)


def _wander(rng: np.random.Generator, steps: int, width: float) -> Signal:
    return unit_power(ndimage.gaussian_filter1d(rng.normal(size=steps), width))
