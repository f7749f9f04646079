"""Read PCM and FLAC with soundfile."""

import os
from dataclasses import replace
from pathlib import Path

import soundfile

from audiobayes.audio.files import chunks
from audiobayes.audio.files.description import PIECE, Description, Pieces, count_samples, unreadable

UNKNOWN_LENGTH = 2**63 - 1


def survey(path: Path) -> tuple[Description, int, list[str]]:
    """Decode the whole file, and return its description, its length and what is wrong with it."""
    with _open(path) as file:
        tags = {name.replace("tracknumber", "track"): text for name, text in file.copy_metadata().items()}
        tags.pop("software", None)
        speakers, timecode = chunks.speakers_and_timecode(path, file.channels)
        description = Description(file.samplerate, file.channels, file.subtype, speakers, tags | timecode, origin=path)
        container, declared = file.format, file.frames
    samples = count_samples(path, pieces(path))
    faults = [f"its header says {declared / description.rate:.2f} s"] if samples < declared < UNKNOWN_LENGTH else []
    if container in ("FLAC", "AIFF"):  # libsndfile gives neither their speakers nor all their tags
        from audiobayes.audio.files import ffmpeg_reader

        speakers, tags, held = ffmpeg_reader.inspect(path)
        if container == "FLAC" and held > samples:
            raise unreadable(path, f"its header counts {samples} samples, but it holds {held}")
        description = replace(description, speakers=speakers, tags=description.tags | tags)
    return description, samples, faults


def pieces(path: Path) -> Pieces:
    with _open(path) as file:
        left = file.frames  # asked for more, the FLAC decoder would trip over a trailing tag
        try:
            while len(piece := file.read(min(PIECE, left), always_2d=True)):
                left -= len(piece)
                yield piece
        except soundfile.LibsndfileError as error:
            raise unreadable(path, error.error_string) from error


def native(path: Path) -> bytes | Path:
    """A Unix name need not be valid UTF-8, which soundfile would insist on."""
    return os.fsencode(path.absolute()) if os.name == "posix" else path


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Stop soundfile from seeking after every read, which fails in a FLAC of unknown length."""
        return False


def _open(path: Path) -> soundfile.SoundFile:
    if path.suffix.lower() in (".raw", ".pcm"):
        raise unreadable(path, "raw samples do not say their format, rate or channels", "-f s16le -ar 48000 -ac 1 ")
    try:
        file = _Stream(native(path))
    except soundfile.LibsndfileError as error:
        raise unreadable(path, error.error_string) from error
    if file.format == "OGG" or file.subtype.startswith("MPEG"):  # libsndfile might stop early
        file.close()
        suffix = ".ogg" if file.format == "OGG" else ".mp3"
        raise ValueError(f"{path} holds {file.subtype_info}, which its name does not say: rename it to end in {suffix}")
    return file
