"""Check a run's outputs before the work starts: none may take an input's place, by whatever path."""

import os
from collections.abc import Sequence
from pathlib import Path

from audiobayes.audio import files
from audiobayes.audio.files.publishing import located

type Paths = Sequence[Path | None]  # None for a flag that was not given


def check(outputs: Paths, inputs: Paths, overwrite: bool) -> None:
    check_apart(outputs, inputs)
    for path in filter(None, outputs):
        files.check_free(path, overwrite)


def check_apart(outputs: Paths, inputs: Paths) -> None:
    """Of a folder among the `inputs`, every recording inside is an input too."""
    originals = {_identity(path) for path in inputs if path}
    seen = set()
    for path in filter(None, outputs):
        place = located(path)
        if (name := os.path.normcase(place)) in seen:
            raise ValueError(f"{path} is named as two different outputs")
        seen.add(name)
        if _identity(place) in originals:
            raise ValueError(f"{path} is an input, and inputs are never overwritten: choose another output")
        is_recording = place.suffix.lower() in files.READERS and place.is_file()
        if is_recording and not originals.isdisjoint(map(_identity, place.parents)):
            raise ValueError(
                f"{path} is an input, since it lies in an input folder, and inputs are never overwritten: "
                "choose an output folder outside it or, if it holds only earlier results, delete those first"
            )


def earlier_sources(folder: Path, own: list[Path]) -> list[Path]:
    """What an earlier `separate` may have left in `folder`, apart from this run's `own` inputs and outputs."""
    place, known = Path(os.path.realpath(folder)), set(map(_identity, own))
    patterns = ("*.wav", "dry/*.wav") if (place / "residual.wav").exists() else ("source_*.wav", "dry/*.wav")
    found = (path for pattern in patterns for path in place.glob(pattern) if _identity(path) not in known)
    return sorted(folder / path.relative_to(place) for path in found)


def _identity(path: Path) -> tuple[int, int] | str:
    """The same for every name of one file: through links, `..`, or another case where the system ignores it."""
    real = os.path.realpath(path)
    if os.path.exists(real) and (status := os.stat(real)).st_ino:  # some network drives number no files
        return status.st_dev, status.st_ino
    return os.path.normcase(real)
