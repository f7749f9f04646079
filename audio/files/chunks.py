"""The chunks of WAV, AIFF and their kin, for what libsndfile keeps to itself: true sizes, timecode and speakers."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from audiobayes.audio.files.description import Description, mask_of, speakers_of, unreadable


class Grammar(NamedTuple):
    first: int  # where the first chunk starts
    header: str  # a chunk's name and size, for `struct`
    alignment: int
    counted: int = 0  # bytes of the header that the size includes
    carried: tuple[bytes, ...] = ()  # chunks that stay true when only the samples change


class Chunk(NamedTuple):
    name: bytes
    start: int  # of its content
    size: int


WAVE_NOTES = b"bext", b"iXML", b"axml", b"chna", b"cart", b"LIST", b"cue ", b"smpl", b"id3 ", b"ID3 ", b"_PMX", b"guan"
AIFF_NOTES = b"NAME", b"AUTH", b"(c) ", b"ANNO", b"COMT", b"MARK", b"INST", b"CHAN", b"ID3 "
GRAMMARS = {  # by a file's first four bytes
    b"RIFF": Grammar(12, "<4sI", 2, carried=WAVE_NOTES),
    b"RF64": Grammar(12, "<4sI", 2, carried=WAVE_NOTES),
    b"RIFX": Grammar(12, ">4sI", 2),
    b"riff": Grammar(40, "<4s12xQ", 8, counted=24),
    b"FORM": Grammar(12, ">4sI", 2, carried=AIFF_NOTES),
    b"caff": Grammar(8, ">4sQ", 1, carried=(b"info", b"chan", b"mark", b"regn", b"strg")),
}
SAMPLES = b"data", b"SSND", b"BODY"
UNKNOWN_SIZE = 2**32 - 1  # from a writer that could not go back
STRAY_BYTES = 1024  # more than this after the last chunk is taken for audio
TRAILING_TAGS = b"ID3", b"TAG", b"APETAGEX"
EXTENSIBLE, MASK = b"\xfe\xff", slice(20, 24)  # in `fmt `
TIMECODE, BEXT_SIZE = slice(338, 346), 602  # in `bext`: samples since midnight
BY_MASK = 1 << 16  # Apple's layout tag for "see the mask"


def size_faults(path: Path, samples_read: int) -> list[str]:
    """Compare the size that the header gives the samples with the file's. Refuse a file whose header hides audio."""
    size = path.stat().st_size
    with path.open("rb") as file:
        chunks = list(_walk(file))
        if not (samples := next((chunk for chunk in chunks if chunk.name in SAMPLES), None)):
            return []
        if (missing := samples.start + samples.size - size) > 0:
            unknown = samples.size == UNKNOWN_SIZE or samples.size >= 2**62
            return [] if unknown else [f"it ends {missing} bytes sooner than its header says"]
        end = max(chunk.start + chunk.size for chunk in chunks if chunk.start + chunk.size <= size)
        if _only_tags_or_padding(file, end):
            return []
        flags = "-ignore_length 1 " if _read(file, 8, 4) == b"WAVE" else ""
    fault = f"it holds {size - end} bytes more than its header says"
    read_regardless = samples_read and not samples.size  # libsndfile mends a file that it left unclosed
    if size - end > STRAY_BYTES and not read_regardless:
        raise unreadable(path, fault, flags)
    return [fault]


def speakers_and_timecode(path: Path, channels: int) -> tuple[tuple[str, ...], dict[str, str]]:
    found = dict(_contents(path, (b"fmt ", b"bext")))
    fmt, timecode = found.get(b"fmt ", b""), found.get(b"bext", b"")[TIMECODE]
    mask = int.from_bytes(fmt[MASK], "little") if fmt.startswith(EXTENSIBLE) else 0
    return speakers_of(mask, channels), {"time_reference": str(int.from_bytes(timecode, "little"))} if timecode else {}


def carried_over(origin: Path | None, magic: bytes) -> list[tuple[bytes, bytes]]:
    """The names and contents of the chunks of `origin` that belong in a file that starts with `magic`."""
    if origin is None or magic not in GRAMMARS:
        return []
    with origin.open("rb") as file:
        same_kind = GRAMMARS.get(file.read(4)) == GRAMMARS[magic]
    return _contents(origin, GRAMMARS[magic].carried) if same_kind else []


def label(path: Path, like: Description, carried: list[tuple[bytes, bytes]]) -> None:
    """Add the `carried` chunks, the speakers and the timecode to a file that libsndfile has finished."""
    with path.open("rb+") as file:
        magic, mask = file.read(4), mask_of(like.speakers)
        for chunk in list(_walk(file)):
            file.seek(chunk.start)
            if chunk.name == b"fmt " and file.read(2) == EXTENSIBLE:  # libsndfile guesses a mask from the count
                file.seek(chunk.start + MASK.start)
                file.write(mask.to_bytes(4, "little"))
        made = [(name, content) for name, content in _made_chunks(magic, like) if name not in dict(carried)]
        if carried or made:
            _append(file, magic, carried + made)


def _made_chunks(magic: bytes, like: Description) -> Iterator[tuple[bytes, bytes]]:
    if magic in (b"RIFF", b"RF64") and (timecode := like.tags.get("time_reference", "")).isdecimal():
        yield b"bext", (bytes(TIMECODE.start) + struct.pack("<Q", int(timecode) % 2**64)).ljust(BEXT_SIZE, b"\0")
    if magic in (b"FORM", b"caff") and like.speakers:
        yield b"CHAN" if magic == b"FORM" else b"chan", struct.pack(">III", BY_MASK, mask_of(like.speakers), 0)


def _append(file: IO[bytes], magic: bytes, chunks: list[tuple[bytes, bytes]]) -> None:
    grammar, last = GRAMMARS[magic], list(_walk(file))[-1]
    file.seek(last.start + last.size + -last.size % grammar.alignment)
    for name, content in chunks:
        file.write(struct.pack(grammar.header, name, len(content)) + content + bytes(-len(content) % grammar.alignment))
    if total := {b"RIFF": (4, "<I"), b"FORM": (4, ">I"), b"RF64": (20, "<Q")}.get(magic):
        size = file.tell() - 8
        file.seek(total[0])
        file.write(struct.pack(total[1], size))


def _only_tags_or_padding(file: IO[bytes], start: int) -> bool:
    if _read(file, start, 16).lstrip(b"\0").startswith(TRAILING_TAGS):
        return True
    file.seek(start)
    return not any(block.strip(b"\0") for block in iter(lambda: file.read(2**20), b""))


def _contents(path: Path, names: tuple[bytes, ...]) -> list[tuple[bytes, bytes]]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        wanted = (chunk for chunk in _walk(file) if chunk.name in names and chunk.start + chunk.size <= size)
        return [(chunk.name, _read(file, chunk.start, chunk.size)) for chunk in wanted]


def _walk(file: IO[bytes]) -> Iterator[Chunk]:
    """The chunks in turn, up to the first bytes that are not one. The last may claim more than the file holds."""
    magic, end = _read(file, 0, 4), os.fstat(file.fileno()).st_size
    if magic in (b".snd", b"dns."):  # AU has only a header and samples
        yield Chunk(b"data", *struct.unpack(">II" if magic == b".snd" else "<II", file.read(8)))
    if (grammar := GRAMMARS.get(magic)) is None:
        return
    position, length = grammar.first, struct.calcsize(grammar.header)
    while position + length <= end:
        name, size = struct.unpack(grammar.header, _read(file, position, length))
        if name in GRAMMARS or not (name.isascii() and name.decode().isprintable()) or size < grammar.counted:
            return
        if (magic, name, size) == (b"RF64", b"data", UNKNOWN_SIZE):
            size = int.from_bytes(_read(file, 28, 8), "little")  # from the `ds64` chunk
        yield Chunk(name, position + length, size - grammar.counted)
        position += length + size - grammar.counted + -size % grammar.alignment
        if size % 2 and _read(file, position - 1, 1).isalpha() and grammar.alignment == 2:
            position -= 1  # some writers leave out the padding


def _read(file: IO[bytes], start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
