"""Make a file appear whole or not at all, and never in the place of one that should stay."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a hidden path to write to, which becomes `path` if the block ends well and is removed if not."""
    check_free(path, overwrite)
    target = located(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming_failure(path):
            draft.touch(0o600 if target.exists() else 0o666)  # what it replaces may be private
        yield draft
        with naming_failure(path), draft.open("rb+") as file:
            os.fsync(file.fileno())
        if overwrite:
            _replace(draft, target)
        elif not _create(draft, target):
            raise _taken(path)
    finally:
        draft.unlink(missing_ok=True)


def check_free(path: Path, overwrite: bool) -> None:
    target = located(path)
    if path.name in ("", "..") or (target.exists() and not target.is_file()):
        raise ValueError(f"cannot write {path}: it is a folder or a device")
    if not (nearest := next(folder for folder in target.parents if folder.exists())).is_dir():
        raise ValueError(f"cannot write {path}: {nearest} is not a folder")
    if os.path.lexists(target) and not overwrite:
        raise _taken(path)


def located(path: Path) -> Path:
    """Where a write to `path` lands. `new/../a.wav` does not exist while `new` is missing, and yet it is `a.wav`."""
    return Path(os.path.realpath(path.parent), path.name)


@contextlib.contextmanager
def naming_failure(path: Path) -> Iterator[None]:
    """The system's error would name the hidden draft, or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def _replace(draft: Path, target: Path) -> None:
    if target.exists():
        if hasattr(os, "chown"):
            for owner in (-1, target.stat().st_uid):  # only root may give a file away, but others may keep its group
                with contextlib.suppress(OSError):
                    os.chown(draft, owner, target.stat().st_gid)
        with contextlib.suppress(PermissionError):  # a memory card's file system has no permissions
            shutil.copymode(target, draft)
    draft.replace(target)


def _create(draft: Path, target: Path) -> bool:
    """Take the name only if it is still free: another run may have taken it during the work."""
    try:
        try:
            os.link(draft, target)
        except OSError:  # a memory card's file system has no links either
            target.touch(exist_ok=False)
            draft.replace(target)
    except FileExistsError:
        return False
    return True


def _taken(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists: choose another name, or ask to overwrite it (--overwrite)")
