"""The fields of a result as a netCDF file, and back."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from audiobayes.analysis import FromSpectrum
from audiobayes.audio.blocks import Block
from audiobayes.audio.framing import Framing
from audiobayes.audio.stft import STFT
from audiobayes.denoising.priors import SpeechPrior
from audiobayes.denoising.recipes import Denoising
from audiobayes.inference.driver import Fit
from audiobayes.inference.saving.archive import Archive
from audiobayes.inference.saving.fits import can_save, engine_parts, fit_parts, rebuilt_fit, vocabulary
from audiobayes.inference.tracing.snapshots import Snapshot
from audiobayes.pieces import Fitted, Group, Piece, Repair
from audiobayes.separation.blind import BlindSeparation
from audiobayes.separation.known_filters import FilteredSeparation
from audiobayes.separation.scene import FromFilters
from audiobayes.storage_version_1 import Unknown, read_version_1

# Files hold these classes' names and their fields' names, so neither may change without a new format version.
RECORDS = (
    *(Block, Piece, Fitted, Group, Repair, FromSpectrum, FromFilters, Unknown, Framing, STFT),
    *(Denoising, BlindSeparation, FilteredSeparation, SpeechPrior),
)
GIVEN_AGAIN = "given again"  # stands for a function of the user's


def save(kind: str, fields: dict[str, Any], path: str | os.PathLike[str], overwrite: bool) -> None:
    piece, task = fields["piece"], fields["task"] and fields["task"].restore()
    fits = [fit_parts(each.fit.inferred, each.fit.plan) for each in piece.fits]
    piece = replace(piece, audio=None, fits=tuple(each._replace(fit=None) for each in piece.fits))
    if task is None:
        piece = replace(piece, parts=None)
    else:
        task = replace(task, e_step=task.e_step and engine_parts(task.e_step))
        task = replace(task, model=task.model if can_save(task.model) else GIVEN_AGAIN)
        task = (
            replace(task, prior=GIVEN_AGAIN)
            if not isinstance(getattr(task, "prior", None), SpeechPrior | None)
            else task
        )
    archive = _archive()
    contents = {"kind": kind, "fits": archive.encode(fits, "fit")}
    archive.write(
        path, contents | {"result": archive.encode(fields | {"piece": piece, "task": task}, "result")}, overwrite
    )


def load(path: str | os.PathLike[str], model: Callable[..., Any] | None, prior: Any) -> tuple[str, Any]:
    """The kind of thing that was saved, and then a `Fit` or a result's fields."""
    archive = _archive()
    contents = archive.read(path)
    try:
        if "kind" in contents:
            fits = [Fit(*rebuilt_fit(parts, model)) for parts in archive.decode(contents["fits"])]
            return contents["kind"], _whole(archive.decode(contents["result"]), fits, model, prior)
        fit = Fit(*rebuilt_fit(archive.decode(contents["fit"]), model)) if "fit" in contents else None
        return read_version_1(archive, contents, fit) if "result" in contents else ("Fit", fit or contents["fit"])
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} does not hold a result that this audiobayes can rebuild: {error}") from error


def _archive() -> Archive:
    return Archive(vocabulary() | {record.__name__: record for record in RECORDS})


def _whole(fields: dict[str, Any], fits: list[Fit], model: Any, prior: Any) -> dict[str, Any]:
    piece, task, audio = fields["piece"], fields["task"], fields["audio"][fields["block"].span]
    fitted = tuple(each._replace(fit=fit) for each, fit in zip(piece.fits, fits, strict=True))
    parts = fields["parts"] if task is None else piece.parts
    fields["piece"] = replace(piece, audio=audio.reshape(len(audio), -1), parts=parts, fits=fitted)
    if task is None:
        return fields
    given = {
        name: each for name, each in (("model", model), ("prior", prior)) if getattr(task, name, None) == GIVEN_AGAIN
    }
    task = replace(task, e_step=task.e_step and task.e_step["engine"](**task.e_step["settings"]))
    task = replace(task, **{name: each or _missing(name) for name, each in given.items()})
    return fields | {"task": Snapshot.of(task, *vars(task).values())}


def _missing(name: str) -> Callable[..., None]:
    def refuse(*_: Any) -> None:
        raise ValueError(f"the other blocks need the function that was their {name}: pass it as load(path, {name}=...)")

    return refuse
