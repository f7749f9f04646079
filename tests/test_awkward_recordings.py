"""Recordings as people have them. Each task keeps to one shape where it can, since a new one compiles."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from audiobayes import denoise, examples, separate
from audiobayes.audio import channels
from audiobayes.audio.metrics import si_sdr

RATE = 16_000


@dataclass
class Task:
    name: str
    mixture: np.ndarray
    truth: np.ndarray  # (parts, samples, channels)
    options: dict

    def __call__(self, audio, rate=RATE, **options):
        """The parts, after checking the invariants that hold for any input."""
        before, options = np.array(audio), self.options | options
        result = (denoise if self.name == "denoise" else separate)(audio, rate, **options)
        parts = result.speech[None] if self.name == "denoise" else result.images
        assert parts.shape[1:] == result.residual.shape == before.shape
        assert np.isfinite(parts).all()
        np.testing.assert_allclose(parts.sum(0) + result.residual, before, atol=1e-5 * np.abs(before).max())
        np.testing.assert_array_equal(audio, before)
        return parts

    def score(self, parts, channel=1):
        return np.mean([max(si_sdr(part[:, channel], true[:, channel]) for part in parts) for true in self.truth])

    @cached_property
    def sound(self):
        return self.score(self(self.mixture))

    @cached_property
    def without_first(self):
        if self.name == "denoise":
            return self.score(np.insert(self(self.mixture[:, 1:]), 0, 0, axis=2))
        return self.score(self(self.mixture * [0, 1, 1]))  # the same shape, to save a compilation


@pytest.fixture(scope="module", params=["denoise", "filters", "blind"])
def task(request):
    if request.param == "denoise":
        scene = examples.noisy_scene()
        return Task("denoise", scene.mixture, scene.speech[None], {})
    scene = examples.convolutive_mixture(2, 3, reverberation=0.1, seconds=2.5)
    if request.param == "filters":
        return Task("filters", scene.mixture, scene.images, {"filters": scene.filters, "iterations": 30})
    images = np.stack([scene.images[0], np.roll(scene.images[1], 12_000, axis=0)])  # so that they do not speak in step
    return Task("blind", scene.mixture + (images - scene.images).sum(0), images, {"sources": 2})


FAULTS = {
    "dead": lambda audio: 0.0,
    "hiss": lambda audio: 3e-5 * np.random.default_rng(0).normal(size=len(audio)),
    "copy": lambda audio: audio[:, 1],
    "35 dB louder": lambda audio: 56 * audio[:, 0],
    "clipped": lambda audio: np.clip(audio[:, 0], -0.03, 0.03),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_first_channel_does_not_spoil_the_others(task, fault):
    audio = task.mixture.copy()
    audio[:, 0] = FAULTS[fault](audio)
    parts = task(audio)
    assert task.score(parts) > max(task.without_first - 1, 8)
    if fault == "dead":
        assert not parts[..., 0].any()
    if fault == "copy":
        np.testing.assert_allclose(parts[..., 0], parts[..., 1], atol=0.02)
    if fault == "35 dB louder":
        assert task.score(parts, channel=0) > 6


@pytest.mark.parametrize("fault", ["dead", "hiss", "clipped"])
def test_the_beamformer_listens_at_a_sound_channel(fault):
    scene = examples.noisy_scene()
    audio = scene.mixture.copy()
    audio[:, 0] = FAULTS[fault](audio)
    assert si_sdr(denoise(audio, RATE).mono, scene.speech[:, 1]) > 5


def test_sound_channels_are_not_taken_for_broken_ones():
    scene = examples.convolutive_mixture(2, reverberation=0.05, seconds=2)
    steady = np.random.default_rng(0).normal(size=(RATE, 2))
    for audio in (scene.mixture * [1, 1e-4], steady * [1, 1e-4], scene.sources.T):
        assert not (channels.dead(audio, RATE) | channels.clipped(audio)).any()
    spot_microphones = [np.array([[1, 0.01]]), np.array([[0.01, 1]])]
    assert not channels.wrong_gain(scene.mixture * [1, 0.02], spot_microphones).any()


def test_zeros_stay_zeros(task):
    assert not task(np.zeros_like(task.mixture)).any()


def test_digital_silence_stays_silent_and_costs_nothing(task):
    places = np.repeat([0, 3 * RATE // 2, len(task.mixture)], RATE // (2 if task.name == "denoise" else 6))
    parts, gaps = task(np.insert(task.mixture, places, 0, axis=0)), places + np.arange(len(places))
    assert not parts[:, gaps].any()
    assert task.score(np.delete(parts, gaps, axis=1)) > task.sound - 1


def test_an_offset_goes_to_the_residual(task):
    assert task.score(task(task.mixture + 0.2)) > task.sound - 0.5


def test_a_pure_tone_is_not_amplified(task):
    tone = np.sin(2 * np.pi * 440 / RATE * np.arange(len(task.mixture))[:, None] + np.arange(task.mixture.shape[1]))
    assert task(tone).sum(0).std() < 1.1 * tone.std()


def test_our_own_output_comes_through_again(task):
    once = task(task.mixture).sum(0)
    assert si_sdr(task(once).sum(0)[:, 1], once[:, 1]) > 12


def test_empty_bands_stay_empty(task):
    """A sixth of the band, as with 4 kHz of speech at 48 kHz."""
    narrow = signal.resample_poly(signal.resample_poly(task.mixture, 1, 6), 6, 1, window=("kaiser", 12))
    frequencies, power = signal.welch(task(narrow), RATE, nperseg=1024, axis=1)
    assert power[:, frequencies > 2000].sum() < 1e-5 * power.sum()


@pytest.mark.parametrize("change", [-1, 1])
def test_odd_lengths_have_no_delay(task, change):
    audio = np.resize(task.mixture, np.add(task.mixture.shape, [change, 0]))
    assert signal.correlate(task(audio).sum(0)[:, 0], audio[:, 0]).argmax() == len(audio) - 1


def test_a_fifth_of_a_second_of_eight_channels():
    scene = examples.noisy_scene(8, snr=10, seconds=0.2)
    speech = Task("denoise", scene.mixture, scene.speech[None], {})(scene.mixture)[0]
    assert si_sdr(speech[:, 0], scene.speech[:, 0]) > si_sdr(scene.mixture[:, 0], scene.speech[:, 0]) - 1


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    samples=st.sampled_from([1, 2, 7, 100, 500]),  # all shorter than a window
    gains=st.lists(st.sampled_from([1, 0, 1e-6, 32_768]), min_size=3, max_size=3),
    silence=st.slices(500),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_tiny_clips_keep_the_invariants_or_give_the_minimum(task, samples, gains, silence, dtype):
    audio = (task.mixture[RATE:][:samples] * gains[: task.mixture.shape[1]]).astype(dtype)
    audio[silence] = 0
    with pytest.raises(ValueError, match=r"at least 0\.5 s") if task.name == "blind" else nullcontext():
        task(audio)


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    rate=st.sampled_from([15_999, 16_000]),
    shortening=st.integers(0, 3000),
    exponents=st.lists(st.integers(-6, 4), min_size=3, max_size=3),
    silence=st.tuples(st.integers(0, 40_000), st.integers(0, 2000)),
)
def test_any_gains_and_gaps_keep_the_invariants(task, rate, shortening, exponents, silence):
    audio = task.mixture[shortening:] * 10.0 ** np.array(exponents[: task.mixture.shape[1]])
    audio[silence[0] : sum(silence)] = 0
    task(audio, rate)
