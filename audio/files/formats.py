"""Which library reads a file, and which container and sample format a file is written in."""

from pathlib import Path

import soundfile

from audiobayes.audio.files.description import Description

# libsndfile stops at a header's count, or at the end of the first of several joined streams. FFmpeg reads on.
READERS = {
    suffix: library
    for library, suffixes in {
        "libsndfile": ".wav .wave .bwf .rf64 .w64 .flac .aif .aiff .aifc .au .snd .sph .nist .voc",
        "ffmpeg": ".mp3 .mp2 .ogg .oga .opus .spx .m4a .m4b .m4r .aac .caf .amr .wma .ac3 .eac3 .ape .wv .mka .weba "
        ".mp4 .m4v .mov .3gp .3gpp .3ga .mkv .webm .avi .wmv",
    }.items()
    for suffix in suffixes.split()
}
CONTAINERS = {
    **{f".{name.lower()}": name for name in ("WAV", "FLAC", "OGG", "MP3", "M4A", "AIFF", "RF64", "W64", "CAF", "AU")},
    **{".bwf": "WAV", ".aif": "AIFF", ".aifc": "AIFF", ".oga": "OGG", ".opus": "OGG"},
}
BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ALAC_16": 16, "ALAC_24": 24}
FLOATS = ("FLOAT", "DOUBLE")
# Best first. Any other becomes 16-bit: lossy codecs need no more, and block codecs such as ADPCM would pad the length.
NEAREST_SUBTYPES = {
    **{name: [name, "PCM_24"] for name in (*FLOATS, "PCM_32", "PCM_24")},
    **{name: [name, "PCM_S8", "PCM_U8"] for name in ("PCM_S8", "PCM_U8")},
    **{name: [name] for name in ("ULAW", "ALAW")},
    **{name: ["PCM_24"] for name in ("ALAC_20", "ALAC_24", "DWVW_24")},
    "ALAC_32": ["PCM_32", "PCM_24"],
}


def output_format(path: Path, like: Description) -> tuple[str, str]:
    """The container that `path` names, and its nearest sample format or codec to that of `like`."""
    suffix = path.suffix.lower()
    match container := CONTAINERS.get(suffix):
        case None:
            raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(CONTAINERS)}")
        case "MP3":
            return container, "MPEG_LAYER_III"
        case "OGG":
            return container, "OPUS" if like.subtype == "OPUS" or suffix == ".opus" else "VORBIS"
        case "M4A" if like.subtype.startswith("ALAC"):
            return container, "ALAC_16" if like.subtype == "ALAC_16" else "ALAC_24"
        case "M4A":
            return container, "AAC"
    choices = (*NEAREST_SUBTYPES.get(like.subtype, ()), "PCM_16")
    return container, next(subtype for subtype in choices if soundfile.check_format(container, subtype))
