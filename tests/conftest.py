import os
import signal
import sys
import warnings
from pathlib import Path

import pytest

# Tests, and the commands that they start, share what they compile. JAX reads these when it is imported.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))
os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))  # which also makes JAX lock the folder
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


@pytest.fixture(scope="session")
def corpus():
    """Real recordings in speech/, noise/, music/ and rooms/. Tests that need them are skipped without."""
    if "AUDIOBAYES_CORPUS" not in os.environ:
        pytest.skip("set AUDIOBAYES_CORPUS to a folder of real recordings")
    return Path(os.environ["AUDIOBAYES_CORPUS"])


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder. Returns None, or the error's text."""
    from audiobayes import cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["audiobayes", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code or None

    return run


@pytest.fixture(scope="module")
def quick_compilation():
    """For arrays so small that optimising the code takes far longer than running it."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
