"""Read and write audio files of any length in pieces. Writes are atomic, and nothing is ever clipped."""

from audiobayes.audio.files.description import Description, Warn
from audiobayes.audio.files.formats import CONTAINERS, READERS
from audiobayes.audio.files.publishing import atomic, check_free
from audiobayes.audio.files.reader import AudioFile, read
from audiobayes.audio.files.writer import write, writing

__all__ = [
    "CONTAINERS",
    "READERS",
    "AudioFile",
    "Description",
    "Warn",
    "atomic",
    "check_free",
    "read",
    "write",
    "writing",
]
