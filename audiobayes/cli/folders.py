"""Find the recordings among the inputs, name their outputs, and name whatever is passed over."""

import os
import sys
from collections import Counter
from pathlib import Path

from audiobayes.audio.files import CONTAINERS, READERS


def pair_files(inputs: list[Path], output: Path) -> tuple[dict[Path, Path], list[Path]]:
    """Each output with its recording, and the linked folders that were not entered.

    A folder's structure is kept; of several folders, each keeps its name too.
    """
    if len(inputs) == 1 and not inputs[0].is_dir() and output.suffix and not output.is_dir():
        return {output: inputs[0]}, []
    if output.is_file() or (output.suffix.lower() in CONTAINERS and not output.is_dir()):
        raise ValueError(f"{output} must be a folder, since the input is a folder or several files")
    mirrored: list[tuple[Path, Path]] = []
    linked: list[Path] = []
    for given in dict.fromkeys(inputs):
        root = output if given.is_dir() and len(inputs) == 1 else output / Path(os.path.abspath(given)).name
        sources = _audio_under(given, output, linked) if given.is_dir() else [given]
        mirrored += [(root / source.relative_to(given), source) for source in sources]
    pairs: dict[Path, Path] = {}
    for target, (_, source) in zip(_writable([mirror for mirror, _ in mirrored]), mirrored, strict=True):
        if pairs.setdefault(target, source) != source:
            raise ValueError(f"{pairs[target]} and {source} would both be written to {target}")
    return pairs, linked


def _writable(paths: list[Path]) -> list[Path]:
    """A video, or a format that is only read, becomes a WAV: `clip.wav` or, if that name is wanted, `clip.mov.wav`."""
    short = [path if path.suffix.lower() in CONTAINERS else path.with_suffix(".wav") for path in paths]
    wanted = Counter(str(path).casefold() for path in short)
    return [
        name if name == path or wanted[str(name).casefold()] == 1 else path.with_name(f"{path.name}.wav")
        for path, name in zip(paths, short, strict=True)
    ]


def _audio_under(folder: Path, output: Path, linked: list[Path]) -> list[Path]:
    """Adds links to folders to `linked`. A folder that cannot be listed counts as a recording, and so as a failure."""
    found: list[Path] = []

    def unlisted(error: OSError) -> None:
        print(f"Passed over: {error.filename}: {error.strerror}", file=sys.stderr)
        found.append(Path(error.filename))

    for parent, folders, names in folder.walk(on_error=unlisted):
        for path in sorted(parent / name for name in folders + names):
            if reason := _reason_to_pass(path, output):
                print(f"Passed over: {path}: {reason}", file=sys.stderr)
                if path.name in folders:
                    folders.remove(path.name)
                elif os.path.isdir(path):
                    linked.append(path)
            elif path.name not in folders:
                found.append(path)
    if not found:
        raise ValueError(f"there are no audio files in {folder}")
    return sorted(found)


def _reason_to_pass(path: Path, output: Path) -> str | None:
    if path.name.startswith("."):  # such as macOS's `._take.wav`
        return "it is hidden"
    if not os.path.isdir(path):
        return None if path.suffix.lower() in READERS else "its name does not end like an audio file's"
    if os.path.realpath(path) == os.path.realpath(output):
        return "it is the output folder"
    return "it is a link to a folder; name it as an input to denoise it" if path.is_symlink() else None
