"""Write PCM, FLAC, Vorbis and MP3 with soundfile."""

import contextlib
import io
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile

from audiobayes.audio.files import chunks, surround
from audiobayes.audio.files.description import PIECE, Description, Pieces
from audiobayes.audio.files.libsndfile_reader import native

HIGHEST_VORBIS_RATE = 200_000  # above it, libsndfile crashes the process
VORBIS_LEVELS = [0.6, *np.linspace(0, 1, 11)]  # of compression; the default comes first, so that it wins a tie
NOMINAL_BIT_RATE = slice(48, 52)  # in the first page of a Vorbis stream
# By their lowest sample rate: the lowest and highest bit rate, and the samples in a frame.
MP3_VERSIONS = {32_000: (32_000, 320_000, 1152), 16_000: (8_000, 160_000, 576), 0: (8_000, 64_000, 576)}
MP3_NOTE_BYTES = 230
MAGIC = {"WAV": b"RIFF", "RF64": b"RF64", "AIFF": b"FORM", "CAF": b"caff"}
TAGS = "title", "artist", "album", "date", "comment", "genre", "track", "copyright", "license"


def can_hold(container: str, like: Description) -> bool:
    if like.subtype == "VORBIS" and like.rate > HIGHEST_VORBIS_RATE:
        return False
    try:
        with _open(io.BytesIO(), container, like) as file:
            file.write(np.zeros((1, like.channels)))  # FLAC's limits apply only now
    except soundfile.LibsndfileError:
        return False
    return True


def write(path: Path, container: str, like: Description, pieces: Pieces) -> None:
    if container not in ("FLAC", "OGG", "MP3"):
        carried = chunks.carried_over(like.origin, MAGIC.get(container, b""))
        has_tags = any(
            name in (b"info", b"NAME", b"AUTH", b"ANNO") or content[:4] == b"INFO" for name, content in carried
        )
        _encode(path, container, like, pieces, {} if has_tags else like.tags)
        chunks.label(path, like, carried)
    elif like.origin or like.tags or like.speakers:  # libsndfile knows few tags, and no speakers
        from audiobayes.audio.files import ffmpeg_writer

        with tempfile.TemporaryDirectory(".partial", ".", path.parent) as folder:
            _encode(plain := Path(folder, "plain"), container, like, pieces, {})
            if container == "MP3":
                with plain.open("rb") as audio, path.open("wb") as file:
                    file.write(ffmpeg_writer.id3_tag(like))
                    shutil.copyfileobj(audio, file)
            else:
                ffmpeg_writer.copy_with_labels(plain, path, container, like)
    else:
        _encode(path, container, like, pieces, {})


def _encode(path: Path, container: str, like: Description, pieces: Pieces, tags: dict[str, str]) -> None:
    columns = surround.vorbis_columns(like) if container == "OGG" else list(range(like.channels))
    try:
        with _open(native(path), container, like, **_compression(container, like)) as file:
            for name in (name for name in TAGS if tags.get(name)):
                with contextlib.suppress(soundfile.LibsndfileError):  # the container has no place for it
                    setattr(file, name.replace("track", "tracknumber"), tags[name].encode(errors="replace").decode())
            for piece in pieces:
                file.write(piece[:, columns])
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that a write was whole
        raise OSError("is the disk full?") from error
    _check_room(path)


def _open(target: IO[bytes] | bytes | Path, container: str, like: Description, **settings: Any) -> soundfile.SoundFile:
    kind = "WAVEX" if container == "WAV" and like.speakers else container
    return soundfile.SoundFile(target, "w", like.rate, like.channels, like.subtype, format=kind, **settings)


def _compression(container: str, like: Description) -> dict[str, Any]:
    """libsndfile takes no bit rate, but a level of compression from 0 to 1."""
    if not like.bit_rate or container not in ("OGG", "MP3"):
        return {}
    if container == "OGG":
        return {"compression_level": _vorbis_level(like)}
    lowest, highest, frame = next(row for rate, row in MP3_VERSIONS.items() if like.rate >= rate)
    level = np.clip((highest - like.bit_rate) / (highest - lowest), 0, 0.99)
    # The exact length is noted in a frame, which a low constant rate leaves too small for it.
    roomy = like.bit_rate / 8 * frame / like.rate >= MP3_NOTE_BYTES
    return {"compression_level": level, "bitrate_mode": "CONSTANT" if roomy else "AVERAGE"}


def _vorbis_level(like: Description) -> float:
    """Ask the encoder what bit rate each level would give. It says only up to about 48 kHz."""
    probe = replace(like, rate=min(like.rate, 48_000))

    def nominal(level: float) -> int:
        with _open(stream := io.BytesIO(), "OGG", probe, compression_level=level) as file:
            file.write(np.zeros((1, like.channels)))
        return int.from_bytes(stream.getvalue()[NOMINAL_BIT_RATE], "little", signed=True)

    return min(VORBIS_LEVELS, key=lambda level: abs(nominal(level) - like.bit_rate))


def _check_room(path: Path) -> None:
    """Fail if `path` cannot grow: libsndfile says nothing when the disk fills under an encoder's last frames."""
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(PIECE))
        file.truncate(size)
