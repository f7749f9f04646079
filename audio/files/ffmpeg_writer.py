"""Write Opus and M4A with PyAV, and label what libsndfile has encoded."""

import io
from itertools import chain, pairwise
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

from audiobayes.audio.files import surround
from audiobayes.audio.files.description import Description, Pieces, mask_of
from audiobayes.audio.files.ffmpeg_reader import opened
from audiobayes.audio.files.formats import READERS

MUXERS = {"OGG": "ogg", "M4A": "mp4", "FLAC": "flac"}
ENCODERS = {  # each with the sample format that it takes
    "OPUS": ("libopus", "flt"),
    "AAC": ("aac", "fltp"),
    "ALAC_16": ("alac", "s16p"),
    "ALAC_24": ("alac", "s32p"),
}
USUAL_BITS, USUAL_BIT_RATE, HIGHEST_BIT_RATE = 3, 96_000, 256_000  # for each sample, and for each channel
# Opus's mapping families. FFmpeg's own choice labels a subwoofer without filtering it, but misorders 5.0 and 6.1.
SURROUND, UNRELATED, FFMPEGS_CHOICE = "1", "255", "-1"


def can_hold(container: str, like: Description) -> bool:
    try:
        _encode(io.BytesIO(), container, like, iter([np.zeros((1, like.channels))]))
    except av.FFmpegError:
        return False
    return True


def write(path: Path, container: str, like: Description, pieces: Pieces) -> None:
    _encode(str(path), container, like, pieces)


def copy_with_labels(plain: Path, path: Path, container: str, like: Description) -> None:
    """Copy the encoded audio as it is, into a file with the tags and speakers of `like`."""
    with av.open(str(plain)) as source, av.open(str(path), "w", MUXERS[container]) as output:
        stream = output.add_stream_from_template(source.streams.audio[0])
        if container == "FLAC" and like.speakers:
            output.metadata["WAVEFORMATEXTENSIBLE_CHANNEL_MASK"] = hex(mask_of(like.speakers))
        _label(output, container, like)
        packets = (packet for packet in source.demux() if packet.size)
        for packet, following in pairwise(chain(packets, [None])):
            assert packet is not None
            if following is None and container == "OGG":  # or the encoder's padding would become audio
                packet.duration = (source.streams.audio[0].duration or 0) - (packet.pts or 0)
            packet.stream = stream
            output.mux(packet)


def id3_tag(like: Description) -> bytes:
    """What goes before an MP3's audio. Copying that audio through FFmpeg would lose its exact start and end."""
    with av.open(tag := io.BytesIO(), "w", "mp3", container_options={"write_xing": "0"}) as output:
        output.add_stream("libmp3lame", 48_000)
        _label(output, "MP3", like)
        output.start_encoding()
    return tag.getvalue()


def _encode(target: str | IO[bytes], container: str, like: Description, pieces: Pieces) -> None:
    (encoder, sample_format), (layout, options) = ENCODERS[like.subtype], _layout(like)
    with av.open(target, "w", MUXERS[container]) as output:
        stream = output.add_stream(encoder, like.rate, options)
        assert isinstance(stream, av.AudioStream)
        stream.cctx.layout, stream.cctx.format, stream.cctx.bit_rate = layout, sample_format, _bit_rate(like)
        _label(output, container, like)
        written = 0
        for piece in pieces:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(piece, float).reshape(1, -1), "dbl", layout)
            frame.rate, frame.pts = like.rate, written
            output.mux(stream.encode(frame))
            written += len(piece)
        output.mux(stream.encode(None))


def _layout(like: Description) -> tuple[str, dict[str, str]]:
    """FFmpeg's name for the channels, and the encoder's options for them."""
    if like.subtype == "OPUS":
        family = SURROUND if like.channels in (5, 7) else FFMPEGS_CHOICE
        if surround.suits_ogg(like) and (like.channels != 7 or surround.has_true_subwoofer(like)):
            return "+".join(surround.ogg_speakers(like)), {"mapping_family": family}
        return f"{like.channels} channels", {"mapping_family": UNRELATED}
    speakers = like.speakers if like.channels > 2 and like.speakers else surround.ogg_speakers(like)
    return "+".join(speakers) or f"{like.channels} channels", {}


def _bit_rate(like: Description) -> int:
    wanted = like.bit_rate or like.channels * min(USUAL_BIT_RATE, USUAL_BITS * like.rate)
    return min(wanted, like.channels * HIGHEST_BIT_RATE)


def _label(output: OutputContainer, container: str, like: Description) -> None:
    """Add the tags, and the original's chapters and cover art. The audio stream must be set up already."""
    output.metadata.update(like.tags)
    if not (like.origin and (READERS.get(suffix := like.origin.suffix.lower()) == "ffmpeg" or suffix == ".flac")):
        return
    with opened(like.origin) as (original, _):
        output.set_chapters(original.chapters())
        covers = [each for each in original.streams.video if each.disposition & Disposition.attached_pic]
        if container != "OGG" and covers and covers[0].cctx.name in ("mjpeg", "png"):
            picture, cover = next(original.demux(covers[0])), output.add_stream_from_template(covers[0])
            cover.disposition = Disposition.attached_pic
            cover.metadata.update(covers[0].metadata)
            picture.stream = cover
            output.mux(picture)
