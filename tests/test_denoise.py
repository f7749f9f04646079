from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy import signal

import audiobayes
from audiobayes import denoise, models
from audiobayes.audio.metrics import si_sdr
from audiobayes.audio.stft import STFT
from audiobayes.examples import noisy_scene
from audiobayes.inference import MetropolisHastings

RATE = 16_000
SCENE = noisy_scene(2, snr=0)
CLICKS = noisy_scene(2, snr=0, noise="clicks")


def gain(estimate, scene=SCENE):
    first = estimate.reshape(len(estimate), -1)[:, 0]
    return si_sdr(first, scene.speech[:, 0]) - si_sdr(scene.mixture[:, 0], scene.speech[:, 0])


def decibels(after, before):
    return 10 * np.log10(np.sum(after**2) / np.sum(before**2) + 1e-30)


@pytest.fixture(scope="module")
def result():
    return denoise(SCENE.mixture, RATE)


@pytest.mark.parametrize(("rate", "samples"), [(8000, 1), (16_000, 15_999), (44_100, 16_001)])
def test_stft_reconstructs_and_keeps_the_power_of_white_noise(rate, samples):
    noise, stft = np.random.default_rng(0).normal(size=(samples, 3)), STFT(rate)
    spectrum = stft.analyse(noise)
    np.testing.assert_allclose(stft.synthesise(spectrum, samples), noise, atol=1e-5)
    if samples > 1:
        np.testing.assert_allclose(np.mean(np.abs(spectrum[:, 4:-4]) ** 2), 1, rtol=0.05)


@pytest.mark.parametrize(("method", "floor"), [(None, 6), ("arc", 1.5), ("mwf", 3), ("gevd", 3)])
def test_each_method_helps_with_no_delay_and_its_parts_sum_to_the_input(method, floor):
    result = denoise(SCENE.mixture, RATE, method=method)
    np.testing.assert_allclose(result.speech + result.residual, SCENE.mixture, atol=1e-6)
    assert result.mono.shape == SCENE.mixture.shape[:1]
    assert gain(result.speech) > floor and gain(result.mono) > floor - 1
    for output in (result.speech[:, 0], result.mono):
        assert signal.correlate(output, SCENE.speech[:, 0]).argmax() == len(output) - 1


@pytest.mark.parametrize("method", [None, "arc"])
@pytest.mark.parametrize("scale", [1e-6, 32768])
def test_output_scales_with_the_input(method, scale):
    plain, scaled = (denoise(each * SCENE.mixture, RATE, method=method).speech for each in (1, scale))
    assert decibels(scaled / scale - plain, plain) < -50


@pytest.mark.thorough
def test_metropolis_scores_as_quadrature_does_and_repeats_with_its_seed():
    sampled, again = (denoise(SCENE.mixture, RATE, method="arc", e_step=MetropolisHastings()).speech for _ in range(2))
    np.testing.assert_array_equal(sampled, again)
    assert abs(gain(sampled) - gain(denoise(SCENE.mixture, RATE, method="arc").speech)) < 0.3


def test_the_stable_residual_takes_clicks_that_a_gaussian_one_leaves():
    def steady(impulses):
        """Without the prior's word on the noise, which already tells where the clicks are."""
        return lambda clip: models.guided(replace(clip, noise_power=1.0, doubt=1.0, correction=None), impulses)

    fits = (denoise(CLICKS.mixture, RATE, model=steady(models.stable(alpha)), window=0.064) for alpha in (1.7, 2))
    stable, gaussian = (gain(each.speech, CLICKS) for each in fits)
    assert stable > gaussian + 0.3


def test_clean_speech_is_left_alone_and_noise_alone_is_removed():
    for quiet in (0, 0.01):
        assert si_sdr(denoise(SCENE.speech + quiet * SCENE.noise, RATE).speech[:, 0], SCENE.speech[:, 0]) > 25
    for noise in (SCENE.noise, CLICKS.noise):
        assert decibels(denoise(noise, RATE).speech, noise) < -10


def test_more_iterations_do_not_cost_the_default_model_its_gain():
    usual, longer = (gain(denoise(CLICKS.mixture, RATE, iterations=n).speech, CLICKS) for n in (None, 20))
    assert longer > usual - 0.2


def test_a_silent_recording_has_a_finite_objective():
    assert np.isfinite(denoise(np.zeros_like(SCENE.mixture), RATE).fit.objective).all()


def test_the_filter_is_linear_and_applies_to_other_signals(result):
    np.testing.assert_allclose(result.apply(SCENE.speech) + result.apply(SCENE.noise), result.speech, atol=1e-4)
    assert decibels(result.apply(SCENE.noise), SCENE.noise) < decibels(result.apply(SCENE.speech), SCENE.speech) - 6


def test_attenuation_limit_is_the_most_that_noise_falls():
    assert -6.01 < decibels(denoise(SCENE.noise, RATE, attenuation_limit=6).speech, SCENE.noise) < -5


@pytest.mark.parametrize("method", [None, "arc"])
def test_there_is_no_speech_outside_the_spans_whether_listed_or_in_a_label_file(method, tmp_path):
    (tmp_path / "labels.txt").write_text("0.0\t3.0\tspeech\n")
    listed, read = (
        denoise(SCENE.mixture, RATE, method=method, speech_spans=spans).speech
        for spans in ([(0, 3)], tmp_path / "labels.txt")
    )
    np.testing.assert_array_equal(listed, read)
    assert np.abs(listed[int(3.5 * RATE) :]).max() < 1e-5 < listed[: 3 * RATE].std()


def test_marked_pauses_pick_the_talker_out_from_a_louder_one():
    pair = audiobayes.examples.convolutive_mixture(2, reverberation=0.1)
    wanted, both = pair.images[0] * (np.arange(len(pair.mixture)) >= 3 * RATE)[:, None], slice(3 * RATE, None)
    mixture = wanted + 1.5 * pair.images[1]
    speech = denoise(mixture, RATE, speech_spans=[(3, 6)]).speech
    assert si_sdr(speech[both, 0], wanted[both, 0]) > si_sdr(mixture[both, 0], wanted[both, 0]) + 5


def test_a_noise_clip_serves_where_the_talker_never_pauses():
    speaking, alone = slice(RATE, 3 * RATE), slice(3 * RATE, None)
    told, untold = (
        denoise(SCENE.mixture[speaking], RATE, method="mwf", noise=noise).speech for noise in (SCENE.noise[alone], None)
    )
    assert si_sdr(told[:, 0], SCENE.speech[speaking, 0]) > si_sdr(untold[:, 0], SCENE.speech[speaking, 0]) + 0.3


@pytest.mark.parametrize("rate", [8000, 96_000])
def test_one_channel_at_other_rates(rate):
    scene = noisy_scene(1, rate=rate, seconds=3)
    speech = denoise(scene.mixture[:, 0], rate).speech
    assert speech.shape == (3 * rate,) and gain(speech, scene) > 2.5


@pytest.mark.parametrize("rate", [16_000, 96_000])
def test_clean_speech_is_not_taken_for_an_impulse(rate):
    speech = noisy_scene(1, rate=rate, seconds=3).speech[:, 0]
    assert si_sdr(denoise(speech, rate).speech, speech) > 25


def test_speech_above_8_kilohertz_is_kept():
    speech = noisy_scene(1, rate=96_000, seconds=3).speech[:, 0]
    hiss = signal.sosfilt(signal.butter(8, 4000, "highpass", fs=96_000, output="sos"), speech)
    wide = speech + hiss * np.cos(2 * np.pi * 18_000 * np.arange(len(speech)) / 96_000)
    above = signal.butter(8, 9500, "highpass", fs=96_000, output="sos")
    assert si_sdr(*(signal.sosfilt(above, each) for each in (denoise(wide, 96_000).speech, wide))) > 15


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 0}, "alpha"),
        ({"alpha": 2.1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"method": "wiener"}, "'wiener'"),
        ({"method": "mwf", "alpha": 1.5}, "no alpha"),
        ({"attenuation_limit": -3}, "attenuation limit"),
        ({"speech_spans": [(3, 1)]}, "start before end"),
        ({"speech_spans": [(8000, 16000)]}, "in seconds"),
        ({"noise": np.ones(100)}, "1 channels but the audio has 2"),
        ({"window": 1024}, "seconds"),
    ],
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        denoise(SCENE.mixture, RATE, **options)


@pytest.mark.thorough
def test_a_prior_learned_from_recordings_is_saved_loaded_and_used(tmp_path, result):
    prior = audiobayes.learn_speech_prior([audiobayes.examples.talker(2)], RATE, noises=[SCENE.noise], steps=12)
    prior.save(tmp_path / "prior.npz")
    speech = denoise(SCENE.mixture, RATE, prior=audiobayes.SpeechPrior.load(tmp_path / "prior.npz")).speech
    assert 1 < gain(speech) < gain(result.speech)
    (tmp_path / "prior.npz").write_bytes((tmp_path / "prior.npz").read_bytes()[:1000])
    with pytest.raises(ValueError, match="damaged"):
        audiobayes.SpeechPrior.load(tmp_path / "prior.npz")


def test_real_speech_in_real_noise_and_a_measured_room(corpus):
    talkers, noises = sorted((corpus / "speech").iterdir()), sorted((corpus / "noise").iterdir())
    responses = [soundfile.read(path)[0][:, :2] for path in sorted((corpus / "rooms/r3vival_abs100").iterdir())]
    gains = []
    for talker, noise in zip(talkers[::-1], noises, strict=False):
        dry = [soundfile.read(path, 6 * RATE)[0][:, None] for path in (talker, noise)]
        speech, heard = (signal.fftconvolve(s, h, axes=0)[: 6 * RATE] for s, h in zip(dry, responses, strict=False))
        mixture = speech / speech.std() + heard / heard.std()
        gains.append(si_sdr(denoise(mixture, RATE).speech[:, 0], speech[:, 0]) - si_sdr(mixture[:, 0], speech[:, 0]))
    assert min(gains) > 2 and np.mean(gains) > 6
