"""`separate` with known filters, on small synthetic rooms. Most clips share one compilation."""

import functools

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

import audiobayes
from audiobayes.models.convolutive import student_sources
from audiobayes.models.spectra import smooth_nmf

RATE, SAMPLES = 4000, 6000


def notes(rng):
    """Gliding tones that come and go, so that sources differ in time and frequency."""
    time = np.arange(SAMPLES) / RATE
    tones = np.sin(2 * np.pi * (rng.uniform(200, 1500, (12, 1)) + rng.uniform(-50, 50, (12, 1)) * time) * time)
    return np.sum(tones * np.exp(-(((time - rng.uniform(0, 1.5, (12, 1))) / 0.1) ** 2)), axis=0)


def scene(seed=0, sources=3, channels=2):
    rng = np.random.default_rng(seed)
    dry = np.stack([notes(rng) for _ in range(sources)])
    rooms = [rng.normal(size=(n, channels)) * np.exp(-np.arange(n) / 40)[:, None] for n in (200, 150, 90)[:sources]]
    filters = [np.pad(room, ((40, 0), (0, 0))) for room in rooms]
    return dry, filters, images_of(dry, filters)


def images_of(dry, filters):
    return np.stack([fftconvolve(s[:, None], h, axes=0)[:SAMPLES] for s, h in zip(dry, filters, strict=True)])


def sdr(estimates, references):
    errors, truths = (np.sum(x.reshape(len(x), -1) ** 2, axis=1) for x in (estimates - references, references))
    return 10 * np.log10(truths / errors)


DRY, FILTERS, IMAGES = scene()
MIXTURE = IMAGES.sum(0) + 0.01 * IMAGES.sum(0).std() * np.random.default_rng(1).normal(size=IMAGES[0].shape)


@pytest.fixture(scope="module")
def result():
    return audiobayes.separate(MIXTURE, RATE, filters=FILTERS)


def test_the_default_separates_and_lines_up_with_the_dry_sources(result):
    assert sdr(result.images, IMAGES).mean() > 15
    assert sdr(result.sources, DRY).min() > 8  # the filters' delay of 40 samples would leave less than 0
    np.testing.assert_allclose(result.images.sum(0) + result.residual, MIXTURE, atol=1e-9)


def test_the_default_stops_by_itself():
    assert len(audiobayes.separate(MIXTURE, RATE, filters=FILTERS, iterations=1000).fit.objective) < 300


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("decibels", [-20, -35])
def test_each_microphone_gets_its_noise_level(decibels, seed):
    """With a spare microphone. Without one, the sources can pass for some of the noise."""
    _, filters, images = scene(seed=1, sources=2, channels=3)
    variances, clean = 10 ** (decibels / 10) * np.array([1, 0.25, 0.5]), images.sum(0)
    noisy = clean + np.sqrt(variances) * clean.std(0) * np.random.default_rng(2).normal(size=clean.shape)
    fitted = audiobayes.separate(noisy, RATE, filters=filters, window=[0.032, 0.12], seed=seed).fit
    assert np.abs(10 * np.log10(np.asarray(fitted.params["noise_variance"]) / variances)).max() < 2


def test_permuting_the_filters_permutes_the_outputs(result):
    order = [2, 0, 1]
    permuted = audiobayes.separate(MIXTURE, RATE, filters=[FILTERS[j] for j in order])
    assert sdr(permuted.images, result.images[order]).min() > 50


def test_gains_change_nothing(result):
    gains = np.array([1e-6, 1e3])
    filters = [h * gains * 10.0**j for j, h in enumerate(FILTERS)]
    scaled = audiobayes.separate(MIXTURE * gains, RATE, filters=filters)
    assert sdr(scaled.images / gains, result.images).min() > 50
    assert sdr(scaled.sources * 10.0 ** np.arange(3)[:, None], result.sources).min() > 50


def test_a_shorter_clip_needs_no_new_compilation_and_its_end_is_not_taken_for_silence(result):
    cut = audiobayes.separate(MIXTURE[:5901], RATE, filters=FILTERS)
    assert cut.fit.state.recording.signals.shape == result.fit.state.recording.signals.shape
    assert sdr(cut.images[:, -300:].reshape(1, -1), IMAGES[:, 5601:5901].reshape(1, -1)) > 10


@pytest.mark.parametrize("fault", ["silence", "gap", "dead channel", "same channels", "deaf filter", "tone"])
def test_broken_recordings_stay_finite_and_bounded(fault):
    mixture, filters = MIXTURE.copy(), [h.copy() for h in FILTERS]
    if fault == "silence":
        mixture[:] = 0
    elif fault == "gap":
        mixture[1000:4000] = 0
    elif fault == "dead channel":
        mixture[:, 0] = 0
    elif fault == "same channels":
        mixture, filters = mixture[:, [0, 0]], [h[:, [0, 0]] for h in filters]
    elif fault == "deaf filter":
        filters[0][:, 1] = 0
        mixture = images_of(DRY, filters).sum(0)
    else:
        mixture = 1 + np.sin(np.arange(SAMPLES)[:, None] * np.array([0.3, 0.3]))
    broken = audiobayes.separate(mixture, RATE, filters=filters)
    assert np.isfinite(broken.sources).all()
    assert np.abs(broken.images).max() <= 3 * np.abs(mixture).max()
    if fault == "dead channel":
        assert not broken.images[..., 0].any() and sdr(broken.images[..., 1], IMAGES[..., 1]).mean() > 2.5
    if fault == "deaf filter":
        assert not broken.images[0, :, 1].any() and sdr(broken.images, images_of(DRY, filters)).min() > 12


def test_draws_differ_and_each_explains_the_mixture(result):
    draws = result.draws(2)
    assert not np.allclose(draws[0], draws[1])
    assert np.std(draws[0].sum(0) - MIXTURE) < 0.03 * MIXTURE.std()
    lower, upper = result.credible_band(0.9, count=6, seed=1)
    assert np.mean((lower <= draws) & (draws <= upper)) == pytest.approx(0.9, abs=0.03)
    posterior = result.posterior(chains=1, draws=1).posterior
    assert posterior["sources"].shape == (1, 1, 3, SAMPLES) and posterior["time"][RATE] == 1


@pytest.mark.parametrize(
    "options, floor",
    [
        ({"method": "mean-field", "transform": "ofstft", "overlap": 0.25, "iterations": 40}, 5),
        ({"method": "narrowband"}, 5),
        ({"method": "sparse"}, 8),
        ({"model": functools.partial(student_sources, spectrum=functools.partial(smooth_nmf, rank=4))}, 12),
    ],
    ids=["mean-field", "narrowband", "sparse", "another model"],
)
def test_other_methods_and_models(options, floor):
    separated = audiobayes.separate(MIXTURE, RATE, filters=FILTERS, **options)
    assert sdr(separated.images, IMAGES).mean() > floor
    assert sdr(separated.sources, DRY).mean() > floor - 5
    assert sdr(separated.draws(1)[0], IMAGES).mean() > floor - 4


def test_a_window_for_each_source():
    _, filters, images = scene(seed=1, sources=2, channels=3)
    separated = audiobayes.separate(images.sum(0), RATE, filters=filters, window=[0.032, 0.12])
    assert [group.shape[2] for group in separated.fit.state.posterior.mean] == [64, 256]
    assert sdr(separated.images, images).min() > 30  # there are more microphones than sources


def test_mono_keeps_its_shape():
    separated = audiobayes.separate(IMAGES[0, :, 0].astype("float32"), RATE, filters=[FILTERS[0][:, 0]])
    assert separated.images.shape == (1, SAMPLES) and separated.residual.shape == (SAMPLES,)
    assert separated.images.dtype == np.float32 and sdr(separated.sources, DRY[:1]) > 10


@pytest.mark.parametrize(
    "options, message",
    [
        ({"filters": None}, "either"),
        ({"sources": 3}, "either"),
        ({"filters": [np.ones((9, 3))]}, "3 channels but the audio has 2"),
        ({"filters": [FILTERS[0], np.zeros((9, 2))]}, "source 2 cannot be heard"),
        ({"method": "magic"}, "mean-field"),
        ({"transform": "wavelet"}, "mdct, ofstft"),
        ({"overlap": 0.75}, "MDCT takes an overlap of 0.5"),
        ({"window": [0.1, 0.2]}, "each of the 3 sources"),
        ({"window": 1024}, "seconds"),
        ({"method": "narrowband", "transform": "mdct"}, "one STFT"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        audiobayes.separate(MIXTURE, RATE, **{"filters": FILTERS} | options)


def test_real_talkers_in_a_measured_room(corpus):
    talkers = [soundfile.read(path)[0][:64_000] for path in sorted((corpus / "speech").iterdir())[-3:]]
    room = sorted((corpus / "rooms").iterdir())[0]
    filters = [soundfile.read(path)[0][:8000, :2] for path in sorted(room.glob("*.wav"))[:3]]
    images = np.stack([fftconvolve(s[:, None], h, axes=0)[:64_000] for s, h in zip(talkers, filters, strict=True)])
    assert sdr(audiobayes.separate(images.sum(0), 16_000, filters=filters).images, images).mean() > 12
