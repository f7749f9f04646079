"""Blocks are cut to 6 s here, so that a few seconds of audio take the way that hours would."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from audiobayes import denoise, examples, load, pipeline, separate
from audiobayes.audio import blocks
from audiobayes.audio.metrics import si_sdr
from audiobayes.cli.jobs import DenoisingJob, SeparationJob
from audiobayes.denoising.recipes import Denoising
from audiobayes.separation import blind, known_filters, matching

RATE = 16_000


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(pipeline, "BLOCK_SECONDS", (6,))
    for task in (blind.BlindSeparation, known_filters.FilteredSeparation):
        monkeypatch.setattr(task, "shortest_block", 5)


def decibels(part, whole):
    return 10 * np.log10(np.mean(part**2) / np.mean(whole**2))


def seams(samples, overlap):
    inside = np.zeros(samples, bool)
    for block in blocks.cut(samples, 6 * RATE, overlap):
        inside[block.start + block.step : block.stop] = True
    return inside


@settings(deadline=None, derandomize=True, database=None)
@given(samples=st.integers(1, 2000), overlap=st.integers(0, 50), room=st.integers(1, 200))
def test_cutting_and_joining_gives_back_the_whole(samples, overlap, room):
    whole, longest = np.random.default_rng(0).normal(size=(3, samples, 2)), 4 * overlap + room
    cuts = blocks.cut(samples, longest, overlap)
    lengths = [block.length for block in cuts]
    assert max(lengths) <= min(longest, min(lengths) + 1)
    np.testing.assert_array_equal(blocks.gather(blocks.join((b, whole[:, b.span]) for b in cuts), samples), whole)


def test_blocks_that_disagree_are_joined_without_a_step():
    cuts = blocks.cut(900, 500, 100)
    joined = blocks.gather(blocks.join((block, np.full((500, 1), 1.0 * k)) for k, block in enumerate(cuts)), 900)
    assert (joined[0], joined[-1]) == (0, 1)
    assert np.abs(np.diff(joined[:, 0])).max() < 0.02


def test_denoising_in_blocks_has_no_seams_and_scores_as_short_clips_do(tmp_path):
    scene = examples.noisy_scene(seconds=19)
    mixture, truth = scene.mixture[3 * RATE :], scene.speech[3 * RATE :]  # puts both seams in speech
    result = denoise(mixture, RATE)
    middle = np.s_[2 * RATE : 14 * RATE]  # two clips, each with a seam well inside
    clips = np.concatenate([denoise(clip, RATE).speech for clip in np.split(mixture[middle], 2)])
    error, clip_error = (result.speech - truth)[middle], clips - truth[middle]
    inside = seams(len(truth), RATE)[middle]
    assert decibels(error, clip_error) < 0.5
    assert decibels(error[inside], clip_error[inside]) < 0.5

    np.testing.assert_allclose(result.apply(truth) + result.apply(mixture - truth), result.speech, atol=1e-4)
    assert si_sdr(result.mono, truth[:, 0]) > 8
    assert result.axes.times[0] == pytest.approx(result.block.start / RATE, abs=0.15)

    result.save(tmp_path / "long.nc")
    loaded = load(tmp_path / "long.nc")
    np.testing.assert_array_equal(loaded.speech, result.speech)
    np.testing.assert_allclose(loaded.draws(1), result.draws(1), atol=1e-4)


@pytest.mark.parametrize("speech_first", [True, False])
def test_the_noise_floor_holds_through_a_block_without_speech(speech_first):
    scene, pause = examples.noisy_scene(seconds=11), np.s_[RATE // 2 : 2 * RATE]
    speech = np.roll(scene.speech[: 6 * RATE], RATE) * (np.arange(6 * RATE) > 2.5 * RATE)[:, None]
    speech = np.pad(speech[: 5 * RATE], ((0, 6 * RATE) if speech_first else (6 * RATE, 0), (0, 0)))
    output = denoise(speech + scene.noise, RATE).speech
    floors = [decibels(output[start:][pause], scene.noise[start:][pause]) for start in (0, 6 * RATE)]
    assert max(floors) < -20


def test_a_fit_that_would_take_too_much_memory_is_refused_at_once(monkeypatch):
    monkeypatch.undo()
    with pytest.raises(ValueError, match="limit of 4 GB"):
        separate(np.ones((8 * RATE, 8), np.float32), RATE, filters=np.ones((32, 20 * RATE, 8), np.float32))
    task = Denoising(48_000)
    assert max(len(choices[0].taken) for choices in task.groups(np.random.default_rng(0).normal(size=(99, 32)))) == 11
    assert task.blocks(8 * 48_000, 32)[0].length <= 6 * 48_000


def test_speech_spans_count_from_the_start_of_the_recording():
    scene = examples.noisy_scene(seconds=11)
    speech = denoise(scene.mixture, RATE, speech_spans=[(6.5, 11)]).speech
    assert speech[: 6 * RATE].std() < 0.01 * scene.mixture.std()
    assert si_sdr(speech[7 * RATE :, 0], scene.speech[7 * RATE :, 0]) > 8


def test_a_file_streams_in_flat_memory_and_equals_the_array(tmp_path):
    mixture, peaks = examples.noisy_scene(seconds=10).mixture, []
    for repeats in (1, 2, 6):  # the first compiles
        audio = np.concatenate([*[mixture] * repeats, mixture[:RATE]]).astype(np.float32)
        soundfile.write(tmp_path / f"{repeats}.wav", audio, RATE, "FLOAT")
        tracemalloc.start()
        DenoisingJob(tmp_path / f"{repeats}.wav", tmp_path / "out.wav", {}, overwrite=True).run()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        if repeats == 1:
            np.testing.assert_allclose(soundfile.read(tmp_path / "out.wav")[0], denoise(audio, RATE).speech, atol=1e-4)
    assert peaks[2] < peaks[1] + audio.nbytes / 3


def test_reverberation_is_carried_across_blocks(tmp_path):
    scene = examples.convolutive_mixture(seconds=10.75)
    result = separate(scene.mixture, RATE, filters=scene.filters)
    clip = separate(scene.mixture[: 6 * RATE], RATE, filters=scene.filters).images
    error, inside = result.images - scene.images, seams(len(scene.mixture), RATE + 4000)
    assert decibels(error[:, : 6 * RATE], clip - scene.images[:, : 6 * RATE]) < 0.5
    assert decibels(error[:, inside], error[:, ~inside]) < 1
    assert decibels(result.sources - scene.sources, scene.sources) < -6

    filters = [tmp_path / f"{name}.wav" for name in ("a", "b", "c")]
    for path, audio in zip([tmp_path / "mixture.wav", *filters], [scene.mixture, *scene.filters], strict=True):
        soundfile.write(path, audio, RATE, "DOUBLE")
    SeparationJob(tmp_path / "mixture.wav", tmp_path / "out", {}, filters).run()
    for name, expected in {"b": result.images[1], "dry/c": result.sources[2], "residual": result.residual}.items():
        np.testing.assert_allclose(soundfile.read(tmp_path / "out" / f"{name}.wav")[0], expected, atol=1e-6)


def test_tails_are_the_end_of_a_full_convolution():
    rng = np.random.default_rng(0)
    sources, filters = rng.normal(size=(2, 50)), [rng.normal(size=(taps, 2)) for taps in (9, 4)]
    for tail, source, taps in zip(known_filters.tails_of(sources, filters), sources, filters, strict=True):
        expected = np.convolve(source, taps[:, 1])[50:]
        np.testing.assert_allclose(tail[:, 1], np.pad(expected, (0, len(tail) - len(expected))), atol=1e-12)


def test_blind_sources_keep_their_outputs_whatever_order_each_fit_finds(monkeypatch):
    scene, calls = examples.convolutive_mixture(2, 3, reverberation=0.1, seconds=14), []
    truth = np.stack([scene.images[0], np.roll(scene.images[1], 12_000, axis=0)])
    mixture, fit_block = scene.mixture + (truth - scene.images).sum(0), pipeline._fit_block

    def swapping(*arguments, **options):
        calls.append(result := fit_block(*arguments, **options))
        result.parts[:] = result.parts[:: (-1) ** len(calls)].copy()
        return result

    monkeypatch.setattr(pipeline, "_fit_block", swapping)
    images = separate(mixture, RATE, sources=2).images[..., 0]
    assert len(calls) == 3
    assert min(max(si_sdr(image, true) for image in images) for true in truth[..., 0]) > 8


def test_a_talker_split_in_two_is_put_together_again():
    images = examples.convolutive_mixture(2, reverberation=0.1).images
    halves = images[1] * (np.arange(6 * RATE)[:, None] < 3 * RATE)
    split = np.stack([halves, images[1] - halves])
    known, heard = (matching.covariances(each, RATE) for each in (images, split))
    assert matching.routes(known, heard, images[:, :0], split[:, :0]).tolist() == [[0, 0], [1, 1]]
