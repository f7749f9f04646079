"""What a result offers beyond its audio: draws, plots, a notebook view, and saving and loading."""

import base64
import functools
import io
import json
import re

import arviz
import h5py
import numpy as np
import numpyro
import pytest
import soundfile
import xarray
from impulse_models import at_truth, rising_levels, stable, two_sources
from matplotlib.figure import Figure

import audiobayes
from audiobayes import examples, plots
from audiobayes.inference import GridMetropolis, MetropolisHastings
from audiobayes.inference.saving.archive import Archive

RATE = 8000


@pytest.fixture(scope="module")
def scene():
    return examples.noisy_scene(noise="clicks", seconds=1, rate=RATE)


@pytest.fixture(scope="module")
def denoised(scene):
    return audiobayes.denoise(scene.mixture, RATE)


@pytest.fixture(scope="module")
def separated():
    scene = examples.convolutive_mixture(2, seconds=0.5, rate=RATE, reverberation=0.02)
    return audiobayes.separate(scene.mixture, RATE, filters=scene.filters, iterations=3)


@pytest.fixture(scope="module")
def saved(denoised, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "result.nc"
    denoised.save(path)
    return path


def new_axes():
    return Figure().subplots()


def test_posterior_is_in_seconds_and_hertz_and_arviz_reads_it(denoised):
    tree = denoised.posterior(2, 50, bins=[(0.3, 700), (0.9, 4000)])
    draws = tree["posterior"]["log_impulse"]
    assert draws.dims == ("chain", "draw", "bin")
    np.testing.assert_allclose(draws["time"], [0.3, 0.9], atol=0.01)
    np.testing.assert_allclose(draws["frequency"], [500, 3500], atol=20)
    assert len(arviz.summary(tree)) == 2
    np.testing.assert_allclose(np.log(tree["posterior"]["impulse"]), draws, atol=1e-5)
    for name in ("log_impulse", "sd", "acceptance", "r_hat", "ess"):
        ax = plots.posterior_map(tree, name, new_axes())
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("Time (s)", "Frequency (Hz)")
        assert tree["maps"][name].attrs["estimator"][1:] in ax.get_title()


def test_speech_draws_average_to_the_speech_and_their_band_is_the_right_size(denoised, scene):
    draws = denoised.draws(40)
    assert draws.shape == (40, *scene.mixture.shape)
    assert np.mean((draws.mean(0) - denoised.speech) ** 2) == pytest.approx(draws.var(0).mean() / 40, rel=0.3)
    np.testing.assert_array_equal(denoised.draws(1)[0], draws[0])
    lower, upper = denoised.credible_band(0.9)
    assert np.mean((lower < draws[20:]) & (draws[20:] < upper)) == pytest.approx(0.9, abs=0.02)


def test_wiener_draws_have_the_exact_variance_in_the_time_domain():
    """White speech and noise of equal power leave half of either's variance, whatever the basis's phases."""

    def equal_and_white(clip):
        frequencies, frames, _ = clip.shape
        phases = np.exp(1j * np.arange(frequencies) ** 2)[:, None, None] * np.eye(2)
        half = np.full((frequencies, frames), 0.5)
        mixture = audiobayes.models.DiagonalisedGaussian([half, half], [1.0, 1.0], phases)
        numpyro.sample("mixture", mixture, obs=clip.spectrum)

    noise = np.random.default_rng(0).normal(size=(RATE, 2))
    draws = audiobayes.denoise(noise, RATE, model=equal_and_white, iterations=0).draws(20)
    assert draws.var(0, ddof=1).mean() == pytest.approx(0.25, rel=0.04)


def test_plots_have_units(denoised, separated):
    line = plots.objective(denoised, new_axes()).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), denoised.fit.objective)
    before, after = plots.before_and_after(denoised, Figure().subplots(2))
    assert before.images[0].get_clim() == after.images[0].get_clim()
    assert after.get_ylim()[1] == pytest.approx(RATE / 2, rel=0.01)
    assert plots.atoms(separated, new_axes(), source=1).get_ylabel() == "Frequency (Hz)"
    assert plots.activations(separated, new_axes()).get_xlim()[1] == pytest.approx(0.5, abs=0.07)
    assert plots.credible_band(denoised, 0.2, 0.21, new_axes()).get_xlabel() == "Time (s)"
    with pytest.raises(ValueError, match="no NMF"):
        plots.atoms(denoised)


def test_notebook_view_plays_the_result_and_stays_small(denoised):
    waves = re.findall(r"base64,([^\"]+)", denoised._repr_html_())
    heard, rate = soundfile.read(io.BytesIO(base64.b64decode(waves[1])))
    assert len(waves) == 3 and rate == RATE and np.corrcoef(heard, denoised.speech[:, 0])[0, 1] > 0.999
    assert len(repr(denoised)) < 200
    assert len(audiobayes.players("", {str(n): np.ones(10**6) for n in range(20)}, 48_000)) < 2_100_000


def test_a_loaded_result_gives_the_same_audio_and_diagnostics(denoised, saved):
    loaded = audiobayes.load(saved)
    np.testing.assert_array_equal(loaded.speech, denoised.speech)
    np.testing.assert_allclose(loaded.mono, denoised.mono, atol=1e-6)
    np.testing.assert_array_equal(loaded.fit.objective, denoised.fit.objective)
    first, second = (each.posterior(2, 50, bins=2) for each in (loaded, denoised))
    for group in ("posterior", "maps"):
        xarray.testing.assert_allclose(first[group].to_dataset(), second[group].to_dataset())
    with pytest.raises(FileExistsError):
        denoised.save(saved)


def test_a_loaded_separation_has_the_same_audio_and_draws(separated, tmp_path):
    separated.save(tmp_path / "separated.nc")
    loaded = audiobayes.load(tmp_path / "separated.nc")
    np.testing.assert_array_equal(loaded.images, separated.images)
    np.testing.assert_allclose(loaded.draws(1), separated.draws(1), atol=1e-4)


def test_a_loaded_mean_field_fit_draws_from_the_same_guide(tmp_path):
    scene = audiobayes.examples.convolutive_mixture(2, seconds=0.3, rate=4000)
    result = audiobayes.separate(scene.mixture, 4000, filters=scene.filters, method="mean-field", iterations=3)
    result.save(tmp_path / "separated.nc")
    np.testing.assert_allclose(audiobayes.load(tmp_path / "separated.nc").draws(2), result.draws(2), atol=1e-5)
    assert np.ptp(result.draws(2), axis=0).mean() > 1e-3


def test_a_model_of_ones_own_must_be_given_again(tmp_path):
    fitted = at_truth(rising_levels(), stable(1.9), e_step=MetropolisHastings(kernel=GridMetropolis))
    fitted.save(path := tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="model of your own, 'two_sources'"):
        audiobayes.load(path)
    with pytest.raises(ValueError, match="differs"):
        audiobayes.load(path, functools.partial(two_sources, scale=2.0))
    loaded = audiobayes.load(path, two_sources)
    assert loaded.e_step == fitted.e_step
    np.testing.assert_array_equal(loaded.state.nodes.values, fitted.state.nodes.values)


def test_newer_and_damaged_files_are_refused(saved, tmp_path):
    path, content = tmp_path / "changed.nc", saved.read_bytes()
    for broken in (b"", b"RIFF" * 100, content[: len(content) // 2]):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match="damaged"):
            audiobayes.load(path)
    path.write_bytes(content)
    with h5py.File(path, "r+") as file:
        file["result.parts"][0, 100, 0] += 1
    with pytest.raises(ValueError, match="checksum"):
        audiobayes.load(path)
    with h5py.File(path, "r+") as file:
        file.attrs["audiobayes_format"] = 3
    with pytest.raises(ValueError, match="newer"):
        audiobayes.load(path)


def test_a_file_cannot_name_code_outside_the_library(saved, tmp_path):
    archive = Archive({})
    contents = json.loads(json.dumps(archive.read(saved)).replace('"guided"', '"colorsys.rgb_to_hsv"'))
    archive.write(tmp_path / "foreign.nc", contents, overwrite=False)
    with pytest.raises(ValueError, match="does not have"):
        audiobayes.load(tmp_path / "foreign.nc")
