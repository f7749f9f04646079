"""Files that the first release saved. Never write them again: if they stop loading, so do users' files."""

from pathlib import Path

import numpy as np
import pytest
from numpyro.distributions import Normal

import audiobayes
from audiobayes import models

FOLDER = Path(__file__).parent / "data" / "version_1"
EXPECTED = np.load(FOLDER / "expected.npz")


def own_clip(clip):
    models.guided(clip, models.student_t(3), 200.0)


def own_sources(mixture, filters, transforms):
    models.convolutive_model(mixture, filters, transforms, lambda name, shape: Normal(0, 1).expand(shape).to_event())


def load(kind):
    return audiobayes.load(FOLDER / f"{kind}.nc", {"own_clip": own_clip, "own_sources": own_sources}.get(kind))


@pytest.mark.parametrize("kind", ["guided", "gaussian", "arc", "gevd", "own_clip"])
def test_denoised_audio_and_its_filter_are_the_same(kind):
    loaded = load(kind)
    np.testing.assert_array_equal(np.float32(loaded.speech), EXPECTED[kind])
    np.testing.assert_allclose(loaded.apply(loaded.audio), EXPECTED[kind], atol=1e-4)


@pytest.mark.parametrize(
    "kind", ["propagation", "mean_field", "narrowband", "sparse", "own_sources", "blind", "blind_array", "silence"]
)
def test_separated_audio_is_the_same(kind):
    loaded = load(kind)
    np.testing.assert_array_equal(loaded.images, EXPECTED[kind])
    if kind in ("propagation", "mean_field", "blind", "blind_array"):
        again = loaded.piece.fits[0].mean()[..., : loaded.audio.shape[1]]
        np.testing.assert_allclose(again, EXPECTED[kind], atol=0.02 * EXPECTED[kind].std())


def test_draws_keep_their_spread_and_the_result_can_be_saved_again(tmp_path):
    load("gevd").save(tmp_path / "again.nc")
    again = audiobayes.load(tmp_path / "again.nc")
    assert np.std(again.draws(1) - again.speech) == pytest.approx(np.std(EXPECTED["gevd_draw"] - again.speech), rel=0.2)


def test_a_bare_fit_keeps_its_estimates_and_its_engine():
    fit = load("fit")
    np.testing.assert_array_equal(fit.params["speech/atoms"], EXPECTED["fit"])
    assert (fit.e_step.sweeps, fit.e_step.kernel) == (2, audiobayes.inference.GridMetropolis)
    assert load("denoised").speech.shape == (400,)
