"""A recording is read to its end, or named. It is never shortened in silence."""

import struct

import numpy as np
import pytest
import soundfile
from recordings import RATE, encode, hiss

from audiobayes.audio import files

AUDIO = hiss()
CODECS = {".mp3": "libmp3lame", ".opus": "libopus", ".webm": "libopus", ".m4a": "aac", ".aac": "aac"}
SUFFIXES = [*CODECS, ".ogg", ".flac", ".wav", ".rf64", ".w64", ".aiff", ".caf", ".au"]


def make(path):
    if path.suffix in CODECS:
        return encode(
            path, CODECS[path.suffix], AUDIO, muxer={"movflags": "faststart"} if path.suffix == ".m4a" else {}
        )
    soundfile.write(path, AUDIO, RATE)
    return path.read_bytes()


def outcome(path):
    """The seconds that were read, or None for a refusal, and all that was said."""
    said = []
    try:
        file = files.AudioFile(path, said.append)
    except ValueError as error:
        return None, str(error)
    return len(file[:]) / file.rate, "".join(said)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_sound_file_is_read_without_a_word(tmp_path, suffix):
    make(path := tmp_path / f"a{suffix}")
    assert outcome(path) == (pytest.approx(3, abs=0.1), "")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("damage", ["cut", "hole"])
def test_a_file_with_a_part_missing_is_named(tmp_path, suffix, damage):
    data = make(path := tmp_path / f"take{suffix}")
    middle = len(data) * 2 // 3
    path.write_bytes(data[:middle] + (data[middle + 2500 :] if damage == "hole" else b""))
    assert path.name in outcome(path)[1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_joined_files_are_read_whole_or_refused(tmp_path, suffix):
    path = tmp_path / f"two{suffix}"
    path.write_bytes(make(path) + make(path))
    seconds, said = outcome(path)
    if suffix in (".mp3", ".ogg", ".opus", ".aac", ".webm"):
        assert seconds == pytest.approx(6, abs=0.2)
    else:
        assert seconds is None and path.name in said


@pytest.mark.parametrize("suffix", [".mp3", ".ogg"])
def test_a_change_of_rate_is_refused(tmp_path, suffix):
    soundfile.write(fast := tmp_path / f"fast{suffix}", AUDIO, 22_050)
    fast.write_bytes(make(tmp_path / f"a{suffix}") + fast.read_bytes())
    with pytest.raises(ValueError, match="its rate or its channels change"):
        files.read(fast)


def test_a_variable_rate_mp3_without_a_length_header_is_read_whole(tmp_path):
    audio = np.concatenate([AUDIO[:RATE], np.zeros((5 * RATE, 2))])
    encode(tmp_path / "a.mp3", "libmp3lame", audio, muxer={"write_xing": "0"}, options={"abr": "1"}, bit_rate=96_000)
    assert outcome(tmp_path / "a.mp3") == (pytest.approx(6.1, abs=0.1), "")


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.MOV", "pcm_s24le")])
def test_the_sound_of_a_video_is_read_in_step(tmp_path, name, codec):
    encode(tmp_path / name, codec, AUDIO, picture="video", bit_rate=128_000)
    audio, rate = files.read(tmp_path / name)
    assert (audio.shape, rate) == (AUDIO.shape, RATE)
    assert np.corrcoef(audio[:, 1], AUDIO[:, 1])[0, 1] > 0.9


@pytest.mark.parametrize("counted", [0, 4000])
def test_a_header_that_a_recorder_left_unfinished_is_refused(tmp_path, counted):
    data = bytearray(make(path := tmp_path / "a.wav"))
    data[4:8], data[40:44] = struct.pack("<I", counted + 36), struct.pack("<I", counted)
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"more than its header says.*-ignore_length"):
        files.read(path)


@pytest.mark.parametrize(
    ("counted", "seconds", "said"), [(0, 3, ""), (4096, None, "holds 48000"), (10**6, 3, "62.50 s")]
)
def test_a_flac_is_not_taken_at_its_header(tmp_path, counted, seconds, said):
    data = bytearray(make(path := tmp_path / "a.flac"))
    data[22:26] = struct.pack(">I", counted)
    path.write_bytes(data)
    assert outcome(path)[0] == seconds
    assert said in outcome(path)[1]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg"])
def test_a_trailing_tag_is_no_damage(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(make(path) + b"TAG" + b"A title".ljust(125))
    assert outcome(path) == (pytest.approx(3, abs=0.05), "")


def test_a_name_that_hides_the_format_is_refused(tmp_path):
    data = make(tmp_path / "a.mp3")
    for name, cause in {"a.wav": r"rename it to end in \.mp3", "a.raw": "raw samples"}.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(ValueError, match=cause):
            files.read(tmp_path / name)


def test_a_playlist_does_not_open_other_files(tmp_path):
    make(tmp_path / "other.mp3")
    (tmp_path / "a.mp3").write_text("ffconcat version 1.0\nfile other.mp3\n")
    assert outcome(tmp_path / "a.mp3")[0] is None
