import io
import os
import struct
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
from recordings import disk_with_room_for

from audiobayes.audio import files
from audiobayes.audio.files import writer

RATE = 16_000
TONES = 0.5 * np.sin(np.arange(5 * RATE)[:, None] * [0.05, 0.11])


@pytest.mark.parametrize(
    ("name", "container", "subtype", "tolerance"),
    [
        *[("a.wav", "WAV", f"PCM_{bits}", 0) for bits in ("U8", 16, 24, 32)],
        ("a.wav", "WAV", "FLOAT", 0),
        ("a.wav", "WAV", "DOUBLE", 0),
        ("a.wav", "WAV", "ULAW", 1e-3),
        ("a.WAV", "WAVEX", "PCM_24", 0),
        ("a.wav", "RF64", "PCM_16", 0),
        ("a.flac", "FLAC", "PCM_24", 0),
        ("a.aif", "AIFF", "PCM_16", 0),
        ("a.ogg", "OGG", "VORBIS", 0.15),
        ("a.mp3", "MP3", "MPEG_LAYER_III", 0.15),
    ],
)
def test_a_copy_keeps_the_samples_the_rate_and_the_format(tmp_path, name, container, subtype, tolerance):
    original, copy = tmp_path / name, tmp_path / "café au lait" / name
    soundfile.write(original, TONES, RATE, subtype, format=container)
    source = files.AudioFile(original)
    files.write(copy, source[:], source.rate, source.subtype)
    assert (soundfile.info(copy).subtype, soundfile.info(copy).samplerate) == (subtype, RATE)
    np.testing.assert_allclose(soundfile.read(copy)[0], soundfile.read(original)[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("name", "asked", "stored"),
    [("a.flac", "FLOAT", "PCM_24"), ("a.flac", "PCM_U8", "PCM_S8"), ("a.wav", "MPEG_LAYER_III", "PCM_16")],
)
def test_the_nearest_sample_format_stands_in(tmp_path, name, asked, stored):
    files.write(tmp_path / name, TONES, RATE, asked)
    assert soundfile.info(tmp_path / name).subtype == stored


@pytest.mark.parametrize("name", ["a.flac", "a.mp3"])
def test_slices_in_any_order_equal_the_whole(tmp_path, name):
    soundfile.write(tmp_path / name, TONES + np.random.default_rng(0).uniform(-0.2, 0.2, TONES.shape), RATE)
    whole, file = soundfile.read(tmp_path / name)[0], files.AudioFile(tmp_path / name)
    for start, stop in [(0, 10), (5, 40_000), (39_000, 39_001), (70_000, 90_000), (32_768, 65_536), (65_536, 65_537)]:
        np.testing.assert_allclose(file[start:stop], whole[start:stop], atol=1e-5)


def test_a_wav_of_unknown_length_is_read_to_its_end(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONES, RATE)
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", 2**32 - 1)
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_allclose(files.read(tmp_path / "a.wav")[0], TONES, atol=1e-4)


def test_public_format_samples_are_read_or_come_with_advice(corpus):
    samples = sorted(path for path in (corpus.parent / "formats").rglob("*") if path.is_file())
    if not samples:
        pytest.skip("no formats/ folder beside the corpus")
    for path in samples:
        try:
            expected = soundfile.read(path, always_2d=True)[0]
        except ValueError:  # a FLAC of unknown length, which soundfile cannot read in one go
            assert files.read(path)[0].any()
        except soundfile.LibsndfileError:
            with pytest.raises(ValueError, match="ffmpeg -i"):
                files.read(path)
        else:
            np.testing.assert_allclose(files.read(path)[0], expected, rtol=0, atol=1e-6 * (path.suffix == ".ogg"))


def test_unreadable_files_name_the_cause(tmp_path):
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(100))
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    soundfile.write(tmp_path / "nan.wav", np.full(9, np.nan), RATE, "FLOAT")
    soundfile.write(tmp_path / "whole.flac", TONES, RATE)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "whole.flac").read_bytes()[:20_000])
    causes = {"a.m4a": "ffmpeg", "cut.flac": "cannot read", "empty.wav": "empty", "nan.wav": "finite", "b": "no such"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            files.read(tmp_path / name)


def test_a_peak_above_full_scale_is_never_clipped(tmp_path):
    with pytest.warns(UserWarning, match="stored as 32-bit float"):
        files.write(tmp_path / "a.wav", 4 * TONES, RATE)
    with pytest.warns(UserWarning, match="6.02 dB above full scale, so it is turned down"):
        files.write(tmp_path / "a.flac", 4 * TONES, RATE)
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.wav")[0], 4 * TONES, atol=1e-6)
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.flac")[0], 2 * TONES, atol=1e-4)


def test_near_silence_is_stored_as_silence(tmp_path):
    files.write(tmp_path / "a.wav", 1e-4 * TONES, RATE, "PCM_U8")
    assert not soundfile.read(tmp_path / "a.wav")[0].any()


def test_a_wav_too_long_for_its_header_becomes_rf64(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "WAV_LIMIT", 1000)
    files.write(tmp_path / "a.wav", TONES, RATE)
    assert (soundfile.info(tmp_path / "a.wav").format, soundfile.info(tmp_path / "a.wav").frames) == ("RF64", 5 * RATE)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "cause"),
    [
        ("a.mp3", RATE, 3, "cannot hold 3 channels"),
        ("a.flac", RATE, 9, "cannot hold 9 channels"),
        ("a.ogg", 384_000, 2, "at 384000 Hz"),
        ("a.opus", 44_100, 2, "at 44100 Hz"),
        ("a.m4a", 12_345, 2, "at 12345 Hz"),
        ("a.mov", RATE, 2, "must end in"),
    ],
)
def test_a_format_that_cannot_hold_the_audio_is_refused_before_the_work(tmp_path, name, rate, channels, cause):
    with pytest.raises(ValueError, match=cause):
        files.writing({tmp_path / name: files.Description(rate, channels)}).__enter__()


@pytest.mark.parametrize("links", [True, False])
def test_of_two_writers_to_one_name_the_later_fails(tmp_path, monkeypatch, links):
    if not links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    with pytest.raises(FileExistsError), files.atomic(tmp_path / "a") as slow, files.atomic(tmp_path / "a") as quick:
        slow.write_text("slow"), quick.write_text("quick")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["quick"]


@pytest.mark.skipif(os.name != "posix", reason="needs permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_overwriting_keeps_the_permissions(tmp_path, mode):
    (path := tmp_path / "a").touch()
    path.chmod(mode)
    with files.atomic(path, overwrite=True) as draft:
        assert draft.stat().st_mode & 0o077 == 0
    assert path.stat().st_mode & 0o777 == mode


def test_an_old_file_survives_a_refusal_and_an_interrupt(tmp_path):
    path = tmp_path / "a.wav"
    path.write_bytes(b"precious")
    with pytest.raises(FileExistsError):
        files.write(path, TONES, RATE)
    with pytest.raises(KeyboardInterrupt), files.writing({path: files.Description(RATE, 2)}, True) as (append,):
        append(TONES)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"precious"


@pytest.mark.parametrize("stage", ["working", "encoding", "closing"])
@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3", "a.m4a"])
def test_a_full_disk_leaves_no_file(tmp_path, monkeypatch, stage, name):
    path = tmp_path / name
    files.write(path, TONES, RATE)
    room = path.stat().st_size - 10 if stage == "closing" else path.stat().st_size // 2
    path.unlink()
    if stage != "working":
        monkeypatch.setattr(writer.tempfile, "TemporaryFile", lambda **_: io.BytesIO())
    with disk_with_room_for(room), pytest.raises(OSError, match="cannot write"):
        files.write(path, TONES, RATE)
    assert not list(tmp_path.iterdir())
