"""Read compressed audio, and the sound of videos, with PyAV."""

import contextlib
import threading
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

import av
from av.container import InputContainer

from audiobayes.audio.files.description import (
    SPEAKERS,
    Description,
    Pieces,
    count_samples,
    mask_of,
    speakers_of,
    unreadable,
)

# No playlists, which would make FFmpeg open other files.
DEMUXERS = "mp3,ogg,mov,aac,caf,amr,asf,ac3,eac3,ape,wv,matroska,avi,flac,aiff,wav,w64,au,mpegts"
CODECS = {"mp3": "MPEG_LAYER_III", "pcm_mulaw": "ULAW", "pcm_alaw": "ALAW", "pcm_s8": "PCM_S8"}
SAMPLE_FORMATS = {"u8": "PCM_U8", "s16": "PCM_16", "s32": "PCM_32", "flt": "FLOAT", "dbl": "DOUBLE"}
OPUS_RATES = 8_000, 12_000, 16_000, 24_000, 48_000
# These describe the old encoding, not the recording.
TECHNICAL_TAGS = {
    *("encoder", "major_brand", "minor_version", "compatible_brands", "handler_name", "vendor_id", "duration"),
    *("itunsmpb", "waveformatextensible_channel_mask"),
}
PADDING = 3200  # samples that an encoder may add, and a header count
LONGEST_JUMP = 0.02  # seconds; time stamps are rounded, but by less
LONGEST_OGG_PAGE = 65_307

_LOG_LOCK = threading.Lock()


def survey(path: Path) -> tuple[Description, int, list[str]]:
    """Decode the whole file, and return its description, its length and what is wrong with it."""
    with _log() as log, opened(path) as (container, stream):
        decoder = _Decoder(path, stream)
        samples = count_samples(path, iter(decoder))
        said = " ".join(message for _, _, message in log)
        if "duplicated MOOV" in said:
            raise ValueError(f"cannot read {path}: it is several MP4 files joined, and only the first can be decoded")
        faults = decoder.faults
        if not faults and any(level <= av.logging.ERROR for level, _, _ in log):
            faults.append("part of it is damaged or missing")
        if "concatenated" in said:
            faults.append("it seems to be several files joined")
        if "Estimating duration" not in said and (declared := _declared_seconds(container, stream)):
            tolerance = max(PADDING, decoder.longest_frame) / stream.cctx.rate
            if abs(declared - samples / decoder.rate) > tolerance:
                faults.append(f"its header says {declared:.2f} s")
        if container.format.name == "ogg" and not _ends_in_last_page(path):
            faults.append("its end is missing")
        if (tracks := len(container.streams.audio)) > 1:
            faults.append(f"it has {tracks} sound tracks, of which only the main one is used")
        lossy = not stream.cctx.codec.lossless
        measured = round(8 * decoder.bytes * decoder.rate / max(samples, 1))
        # Vorbis is set by a quality, which its nominal rate reveals and its actual rate does not.
        nominal = stream.cctx.bit_rate or 0
        bit_rate = nominal if stream.cctx.name == "vorbis" and 0 < nominal < 2**31 else measured
        labels = _speakers(stream), _tags(container, stream), bit_rate * lossy
        return Description(decoder.rate, stream.cctx.channels, _subtype(stream), *labels, path), samples, faults


def pieces(path: Path) -> Pieces:
    with opened(path) as (_, stream):
        yield from _Decoder(path, stream)


def inspect(path: Path) -> tuple[tuple[str, ...], dict[str, str], int]:
    """The speakers, the tags and the number of samples in the packets, without decoding."""
    with opened(path) as (container, stream):
        ticks = sum(packet.duration or 0 for packet in container.demux(stream))
        return _speakers(stream), _tags(container, stream), round(ticks * stream.time_base * stream.cctx.rate)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.AudioStream]]:
    try:
        # An absolute path, since FFmpeg would take the start of `take:1.mp3` for a protocol.
        with av.open(str(path.absolute()), "r", container_options={"format_whitelist": DEMUXERS}) as container:
            stream = container.streams.best("audio")
            if not isinstance(stream, av.AudioStream):
                raise ValueError(f"cannot read {path}: it has no sound that can be decoded")
            yield container, stream
    except av.error.PatchWelcomeError as error:
        raise unreadable(path, "its rate or its channels change, or its codec is a rare one") from error
    except av.FFmpegError as error:
        raise unreadable(path, str(error.strerror)) from error


class _Decoder:
    """Iterates over a stream's samples. It carries on past damage, and notes the first in `faults`."""

    def __init__(self, path: Path, stream: av.AudioStream) -> None:
        self.path, self.stream = path, stream
        self.rate = _recorded_rate(stream)
        self.faults: list[str] = []
        self.bytes = self.longest_frame = 0

    def __iter__(self) -> Pieces:
        if (self.stream.container.format.name, self.stream.cctx.name) != ("ogg", "vorbis"):
            yield from self._pieces()
            return
        # FFmpeg misplaces the end of a short stream, so drop the lead-in and the padding here.
        self.stream.cctx.options = {"flags2": "+skip_manual"}
        left = self.stream.duration or 0
        for piece, following in pairwise(chain(islice(self._pieces(), 1, None), [None])):
            assert piece is not None
            yield piece[:left] if following is None and left > 0 else piece
            left -= len(piece)

    def _pieces(self) -> Pieces:
        converter = av.AudioResampler("dbl", rate=self.rate)
        for frame in self._frames():
            for converted in converter.resample(frame):
                yield converted.to_ndarray().reshape(converted.samples, -1)

    def _frames(self) -> Iterator[av.AudioFrame | None]:
        """The last is None, which empties the converter."""
        assert isinstance(self.stream.container, InputContainer)
        form, seconds, due = (self.stream.cctx.rate, self.stream.cctx.channels), 0.0, None
        for packet in self.stream.container.demux(self.stream):
            self.bytes += packet.size
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self._note_hole(seconds)
                continue
            for frame in frames:
                if (frame.rate, frame.layout.nb_channels) != form:
                    raise unreadable(self.path, f"its rate or its channels change after {seconds:.2f} s")
                if frame.time is not None:
                    if due is not None and frame.time > due + LONGEST_JUMP:
                        self._note_hole(seconds)
                    due = frame.time + frame.samples / frame.rate
                seconds += frame.samples / frame.rate
                self.longest_frame = max(self.longest_frame, frame.samples)
                yield frame
        yield None

    def _note_hole(self, seconds: float) -> None:
        self.faults = self.faults or [f"part of it is damaged or missing, first at {seconds:.2f} s"]


@contextlib.contextmanager
def _log() -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg reports some damage only to its log, whose settings are global."""
    with _LOG_LOCK, av.logging.Capture() as log:
        level, skip = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        try:
            yield log
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skip)


def _declared_seconds(container: InputContainer, stream: av.AudioStream) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0  # a picture may last longer


def _ends_in_last_page(path: Path) -> bool:
    """Ogg states no length, but flags its last page. A page's header is 27 bytes and a table of its segments' sizes."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2 * LONGEST_OGG_PAGE))
        tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    return len(page) > 26 and bool(page[5] & 4) and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])


def _recorded_rate(stream: av.AudioStream) -> int:
    """FFmpeg decodes all Opus at 48 kHz, but its header remembers the rate that went in."""
    if stream.cctx.name != "opus":
        return stream.cctx.rate
    recorded = int.from_bytes((stream.cctx.extradata or b"")[12:16], "little")
    return next((rate for rate in OPUS_RATES if 0 < recorded <= rate), OPUS_RATES[-1])


def _subtype(stream: av.AudioStream) -> str:
    codec, bits = stream.cctx.codec.canonical_name, stream.cctx.bits_per_raw_sample
    if codec in CODECS or not stream.cctx.codec.lossless or stream.cctx.format is None:
        return CODECS.get(codec, codec.upper())
    if codec == "alac":
        return f"ALAC_{bits}"
    return "PCM_24" if 16 < bits <= 24 else SAMPLE_FORMATS.get(stream.cctx.format.packed.name, "DOUBLE")


def _speakers(stream: av.AudioStream) -> tuple[str, ...]:
    names = tuple(channel.name for channel in stream.cctx.layout.channels)
    in_order = names == tuple(name for name in SPEAKERS if name in names)
    return speakers_of(mask_of(names), len(names)) if in_order else ()


def _tags(container: InputContainer, stream: av.AudioStream) -> dict[str, str]:
    tags = container.metadata | (stream.metadata if container.format.name == "ogg" else {})
    return {_plain(name): text for name, text in tags.items() if name.lower() not in TECHNICAL_TAGS}


def _plain(name: str) -> str:
    """Vorbis comments ignore case, and are mostly in capitals. Other formats' own names may not."""
    return name.lower() if name.isupper() else name
