"""Voices that the default must keep, and priors other than the shipped one. Clips share shapes, to compile less."""

from pathlib import Path

import numpy as np
import pytest
from scipy import signal

import audiobayes
from audiobayes import denoise, examples
from audiobayes.audio.metrics import si_sdr
from audiobayes.audio.stft import STFT

RATE = 16_000
SCENE = examples.noisy_scene(2, snr=0)
LENGTH = len(SCENE.mixture)
OLD = Path(__file__).parent / "data" / "version_1"


def turn(number, start, stop):
    spoken = np.resize(examples.talker(number)[RATE // 2 :], round((stop - start) * RATE))
    return np.pad(spoken / spoken.std(), (round(start * RATE), LENGTH - round(stop * RATE)))


def kept(estimate, truth):
    """The gain in dB with which `truth` is in `estimate`."""
    return 20 * np.log10(abs(estimate @ truth) / (truth @ truth))


HOST, GUEST, NOISE = turn(1, 0.2, 3), turn(2, 3.3, 5.8), SCENE.noise / SCENE.noise.std()


@pytest.mark.parametrize("channels", [1, 2])
def test_a_guest_30_db_under_the_host_is_kept(channels):
    guest = GUEST / 32
    mixture = np.c_[HOST + guest, HOST + np.roll(guest, 3)] + NOISE / 200
    assert kept(denoise(mixture[:, :channels], RATE).speech[:, 0], guest) > -2


def test_a_loud_bang_does_not_silence_the_speech_around_it():
    bang = np.roll(300 * np.exp(-np.arange(LENGTH) / 300) * np.random.default_rng(0).normal(size=LENGTH), 3 * RATE)
    assert kept(denoise(HOST + bang + NOISE[:, 0] / 10, RATE).speech[: 2 * RATE], HOST[: 2 * RATE]) > -1


def test_near_silence_before_the_recording_costs_nothing():
    late, heard = np.arange(LENGTH) >= 3 * RATE, slice(round(3.3 * RATE), None)
    mixture = GUEST + NOISE[:, 0] / 2
    plain, faded = (denoise(mixture * gain, RATE).speech[heard] for gain in (1, np.where(late, 1, 1e-3)))
    assert si_sdr(faded, GUEST[heard]) > si_sdr(plain, GUEST[heard]) - 0.7


def test_mono_holds_both_tracks_of_an_interview_and_speech_that_only_the_second_has():
    both = denoise(np.c_[HOST, GUEST] + NOISE / 20, RATE).mono
    assert min(kept(both, HOST), kept(both, GUEST)) > -1.5
    assert si_sdr(denoise(np.c_[0 * HOST, GUEST] + NOISE / 20, RATE).mono, GUEST) > 20


def test_one_microphone_gives_the_priors_own_answer_and_two_give_more():
    own = audiobayes.SpeechPrior.load()(SCENE.mixture[:, 0], RATE)
    assert si_sdr(denoise(SCENE.mixture[:, 0], RATE).speech, own) > 28
    truth, from_one_side = SCENE.speech[:, 0], np.c_[SCENE.noise[:, 0], np.roll(SCENE.noise[:, 0], 5)]
    assert si_sdr(denoise(SCENE.mixture, RATE).speech[:, 0], truth) > si_sdr(own, truth)
    assert si_sdr(denoise(SCENE.speech + from_one_side, RATE).speech[:, 0], truth) > si_sdr(own, truth) + 3


def subtraction(channel, rate):
    frequencies, _, spectrum = signal.stft(channel, nperseg=512)
    power = np.abs(spectrum) ** 2
    assert rate == RATE and channel.ndim == 1 and len(frequencies) == 257
    return signal.istft(spectrum * power / (power + 20 * np.quantile(power, 0.2, axis=1)[:, None]))[1][: len(channel)]


def test_any_enhancer_can_be_the_prior():
    own, truth = subtraction(SCENE.mixture[:, 0], RATE), SCENE.speech[:, 0]
    assert si_sdr(denoise(SCENE.mixture[:, 0], RATE, prior=subtraction).speech, own) > 25
    assert si_sdr(denoise(SCENE.mixture, RATE, prior=subtraction).speech[:, 0], truth) > si_sdr(own, truth) + 1
    with pytest.raises(ValueError, match="the prior must return 96000 finite samples"):
        denoise(SCENE.mixture, RATE, prior=lambda channel, rate: channel[1:])


def test_a_prior_in_format_1_gives_the_same_shares_and_still_denoises():
    """Never write that file again: if it stops working, so do users' files."""
    prior, noisy = audiobayes.SpeechPrior.load(OLD / "speech_prior.npz"), examples.noisy_scene(seconds=1).mixture[:, 0]
    share = prior.share(np.abs(STFT(RATE).analyse(noisy.astype(np.float32))) ** 2)
    np.testing.assert_allclose(share[::16, ::4], np.load(OLD / "expected.npz")["prior"], atol=1e-3)
    assert si_sdr(denoise(SCENE.mixture[:, 0], RATE, prior=prior).speech, SCENE.speech[:, 0]) > 6
