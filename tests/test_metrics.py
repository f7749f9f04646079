import numpy as np
import pystoi
import pytest
from scipy.signal import welch

from audiobayes import examples
from audiobayes.audio import metrics
from audiobayes.audio.metrics import BAND_IMPORTANCE, Channel, si_sdr, siw_sd, siw_snr_gain, stoi

SPEECH, NOISE = np.random.default_rng(0).normal(size=(2, 64_000))


def test_si_sdr_is_the_ratio_to_an_orthogonal_error_at_any_gain():
    phase = 2 * np.pi * np.arange(1000) / 100
    assert si_sdr(-7 * (np.sin(phase) + 0.1 * np.cos(phase)), np.sin(phase)) == pytest.approx(20)


def test_stoi_takes_the_estimate_first():
    scene = examples.noisy_scene(1)
    speech, mixture = scene.speech[:, 0], scene.mixture[:, 0]
    assert stoi(mixture, speech, scene.rate) == pystoi.stoi(x=speech, y=mixture, fs_sig=scene.rate)


@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000])
def test_flat_gains_give_their_own_decibels_at_any_rate(rate):
    assert siw_snr_gain(SPEECH, NOISE, SPEECH / 10, NOISE / 100, rate) == pytest.approx(20)
    assert [siw_sd(SPEECH, gain * SPEECH, rate) for gain in (0.1, 10)] == pytest.approx([20, 20])


def test_each_band_counts_by_its_importance():
    above = np.fft.rfftfreq(len(NOISE), 1 / 16_000) > 1122  # the upper edge of the 1 kHz band
    filtered = np.fft.irfft(np.fft.rfft(NOISE) * np.where(above, 0.1, 1))
    expected = 20 * sum(weight for centre, weight in BAND_IMPORTANCE.items() if centre > 1000)
    assert sum(BAND_IMPORTANCE.values()) == pytest.approx(1)
    assert siw_snr_gain(SPEECH, NOISE, SPEECH, filtered, 16_000) == pytest.approx(expected, abs=0.6)  # edge leakage
    assert siw_sd(NOISE, filtered, 16_000) == pytest.approx(expected, abs=0.3)


@pytest.mark.filterwarnings("error")
def test_scores_against_silence_are_undefined():
    silence, blip = np.zeros_like(SPEECH), np.where(np.arange(len(SPEECH)) < 1000, SPEECH, 0)
    scores = si_sdr(NOISE, silence), stoi(NOISE, silence, 16_000), stoi(NOISE, blip, 16_000)
    assert np.isnan([*scores, siw_sd(silence, silence, 16_000)]).all()


def test_unequal_lengths_are_named():
    with pytest.raises(ValueError, match=r"\(10,\) and \(64000,\)"):
        si_sdr(NOISE[:10], SPEECH)


def test_scores_by_pieces_equal_those_of_the_whole(monkeypatch):
    scene = examples.noisy_scene(1)
    speech = np.concatenate([scene.speech, 1e-4 * scene.speech, 0.1 * scene.speech])  # the middle is silence to STOI
    mixture = speech + np.tile(scene.noise, (3, 1))
    monkeypatch.setattr(metrics, "LONGEST", 2**16)
    pair, whole = (Channel(mixture, 0), Channel(speech, 0)), (mixture[:, 0], speech[:, 0])
    assert stoi(*pair, scene.rate) == pytest.approx(pystoi.stoi(*whole[::-1], scene.rate), abs=1e-3)
    cosine = np.dot(*whole) / np.prod(np.linalg.norm(whole, axis=1))
    assert si_sdr(*pair) == pytest.approx(10 * np.log10(cosine**2 / (1 - cosine**2)))
    ratio = metrics._power_spectra(scene.rate, *pair)[1] / welch(np.stack(whole), scene.rate, nperseg=2048)[1]
    np.testing.assert_allclose(ratio, ratio[0, 0])
