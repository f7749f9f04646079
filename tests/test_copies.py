"""What comes out can replace what went in: speakers, timecode, tags, depth and bit rate."""

import struct

import av
import numpy as np
import pytest
import soundfile
from recordings import RATE, encode, hiss, played

from audiobayes.audio import files

TAGS = {"title": "Prise n° 1", "artist": "Zoë"}


def copy(source, target):
    file = files.AudioFile(source, warn=pytest.fail)
    with files.writing({target: file.description}) as (append,):
        append(file[:])
    copied = files.AudioFile(target, warn=pytest.fail)
    assert (copied.shape, copied.rate) == (file.shape, file.rate)
    return target


def graded(channels, rate=RATE):
    """Each channel 3 dB under the one before, and too high for a subwoofer."""
    time = np.arange(rate // 2)[:, None] / rate
    return 0.5 * np.sin(2 * np.pi * time * (700 + 90 * np.arange(channels))) * 0.7 ** (np.arange(channels) % 8)


@pytest.mark.parametrize(
    ("layout", "suffix"),
    [
        *[("5.1", suffix) for suffix in (".wav", ".rf64", ".flac", ".aiff", ".caf", ".opus")],
        *[(layout, suffix) for layout in ("3.0", "5.0", "7.1") for suffix in (".ogg", ".opus")],
        *[("6.1", ".ogg"), ("2.1", ".wav"), ("hexagonal", ".flac"), ("5.0", ".m4a")],
    ],
)
def test_each_channel_keeps_its_speaker(tmp_path, layout, suffix):
    encode(tmp_path / "in.wav", "pcm_s16le", graded(av.AudioLayout(layout).nb_channels, 48_000), 48_000, layout)
    speakers, levels, _ = played(tmp_path / "in.wav")
    output = copy(tmp_path / "in.wav", tmp_path / f"out{suffix}")
    assert played(output)[0] == speakers
    np.testing.assert_allclose(played(output)[1], levels, rtol=0.1)


@pytest.mark.parametrize("suffix", [".ogg", ".m4a"])
def test_lossy_surround_sound_can_be_written_as_it_came(tmp_path, suffix):
    audio = graded(6, 48_000) * (np.arange(6) != 3)
    encode(tmp_path / "in.m4a", "aac", audio, 48_000, "5.1", bit_rate=384_000)
    output = copy(tmp_path / "in.m4a", tmp_path / f"out{suffix}")
    np.testing.assert_allclose(played(output)[1], audio.std(0), atol=0.01)


@pytest.mark.parametrize("origin", ["in.wav", "in.flac"])
@pytest.mark.parametrize("channels", [3, 5, 6, 7, 8, 12])
@pytest.mark.parametrize("suffix", [".opus", ".ogg", ".m4a"])
def test_an_array_keeps_every_microphone_or_is_refused(tmp_path, origin, channels, suffix):
    audio = graded(min(channels, 8) if origin == "in.flac" else channels, 48_000)
    soundfile.write(tmp_path / origin, audio, 48_000)
    if (suffix == ".m4a" and channels >= 6) or (suffix == ".ogg" and channels == 6):
        with pytest.raises(ValueError, match="subwoofer"):
            copy(tmp_path / origin, tmp_path / f"out{suffix}")
    else:
        output = copy(tmp_path / origin, tmp_path / f"out{suffix}")
        np.testing.assert_allclose(files.read(output)[0].std(0), audio.std(0), rtol=0.1)


def test_speakers_that_vorbis_does_not_know_are_refused(tmp_path):
    encode(tmp_path / "in.wav", "pcm_s16le", graded(3), layout="2.1")
    with pytest.raises(ValueError, match="no layout for the speakers FL FR LFE"):
        copy(tmp_path / "in.wav", tmp_path / "out.ogg")


@pytest.mark.parametrize("suffix", [".wav", ".rf64", ".flac", ".ogg", ".opus", ".mp3"])
def test_the_timecode_and_tags_go_there_and_back(tmp_path, suffix):
    tags = TAGS | {"time_reference": str(2**32 + 5)}
    encode(tmp_path / "in.wav", "pcm_s24le", hiss(0.3), tags=tags, muxer={"write_bext": "1"})
    there = copy(tmp_path / "in.wav", tmp_path / f"out{suffix}")
    assert tags.items() <= played(there)[2].items()
    assert tags.items() <= played(copy(there, tmp_path / "back.wav"))[2].items()


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.aiff", "pcm_s16be"), ("a.caf", "pcm_s16be")])
def test_other_containers_keep_their_title(tmp_path, name, codec):
    encode(tmp_path / name, codec, hiss(0.3), tags={"title": "Take 1"})
    assert played(copy(tmp_path / name, tmp_path / "out" / name))[2]["title"] == "Take 1"
    assert played(copy(tmp_path / name, tmp_path / "out.flac"))[2]["title"] == "Take 1"


def test_a_recorders_notes_and_markers_are_copied_to_the_byte(tmp_path):
    soundfile.write(path := tmp_path / "in.wav", hiss(0.3, 1)[:-1], RATE, "PCM_24")  # an odd number of bytes
    notes = b"iXML\x09\0\0\0<BWFXML/>\0" + b"cue \x1c\0\0\0" + struct.pack("<III4sIII", 1, 1, 99, b"data", 0, 0, 99)
    data = path.read_bytes() + notes
    path.write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])
    assert copy(path, tmp_path / "out.wav").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.flac", "flac"), ("a.m4a", "aac")])
def test_cover_art_is_kept(tmp_path, name, codec):
    encode(tmp_path / name, codec, hiss(0.3), picture="cover")
    with av.open(str(copy(tmp_path / name, tmp_path / "out" / name))) as file:
        assert next(file.decode(video=0)).width == 16


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.opus", "libopus"), ("a.m4a", "aac")])
@pytest.mark.parametrize("bit_rate", [32_000, 128_000])
def test_the_bit_rate_is_kept(tmp_path, name, codec, bit_rate):
    original = encode(tmp_path / name, codec, hiss(1.5, rate=24_000), 24_000, bit_rate=bit_rate)
    assert copy(tmp_path / name, tmp_path / "out" / name).stat().st_size == pytest.approx(len(original), rel=0.2)


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_the_quality_of_vorbis_is_kept(tmp_path, level):
    soundfile.write(path := tmp_path / "a.ogg", hiss(), RATE, compression_level=level)
    assert copy(path, tmp_path / "b.ogg").stat().st_size == pytest.approx(path.stat().st_size, rel=0.15)


@pytest.mark.parametrize("suffix", [".m4a", ".caf", ".flac", ".wav"])
@pytest.mark.parametrize("origin", ["a.m4a", "a.caf"])
def test_24_bit_alac_loses_no_bit(tmp_path, origin, suffix):
    audio = np.round(hiss(0.3) * 2**13) / 2**23
    if origin == "a.caf":
        soundfile.write(tmp_path / origin, audio, RATE, "ALAC_24")
    else:
        encode(tmp_path / origin, "alac", audio, format="s32p")
    np.testing.assert_array_equal(files.read(copy(tmp_path / origin, tmp_path / f"b{suffix}"))[0], audio)


@pytest.mark.parametrize("suffix", [".ogg", ".mp3", ".opus", ".m4a"])
@pytest.mark.parametrize(("samples", "rate"), [(300, 16_000), (4800, 48_000), (24_001, 16_000)])
def test_a_lossy_copy_starts_and_ends_on_the_same_sample(tmp_path, suffix, samples, rate):
    soundfile.write(tmp_path / "a.wav", audio := hiss(samples / rate, rate=rate), rate)
    twice = copy(copy(tmp_path / "a.wav", tmp_path / f"b{suffix}"), tmp_path / f"c{suffix}")
    assert np.correlate(files.read(twice)[0][:2000, 0], audio[:2000, 0], "same").argmax() == min(samples, 2000) // 2
