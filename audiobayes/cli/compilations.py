"""Keep compiled programs between runs, in JAX's persistent cache."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

CACHE_BYTES = 256 * 2**20
FOLDER = "JAX_COMPILATION_CACHE_DIR"
DAMAGED = "Error reading persistent compilation cache entry for '(.+?)'"  # JAX's warning


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Enter before JAX is imported, which is when it reads these settings. A cache of the user's own wins."""
    if FOLDER not in os.environ:
        os.environ[FOLDER] = os.fspath(platformdirs.user_cache_path("audiobayes") / "compiled")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not ((damaged := re.match(DAMAGED, str(message))) and _forget(damaged[1])):
            show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", DAMAGED)
        warnings.showwarning = heal_or_show
        yield


def _forget(program: str) -> bool:
    """JAX never rewrites a damaged entry, but it is about to compile the program, and will fill an empty place.

    Its warning names only the program, so the entries for other shapes of audio go too.
    """
    try:
        for entry in Path(os.environ[FOLDER]).glob(f"{glob.escape(program)}-*"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True
