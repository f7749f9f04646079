"""The `audiobayes` command."""

import signal
import sys
import warnings

from audiobayes.cli import compilations
from audiobayes.cli.commands import app


def main() -> None:
    """Run the command line. A fault in the user's input ends it with one line and status 1."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        with compilations.cached():
            app(prog_name="audiobayes")  # given no list of arguments, Typer expands wildcards on Windows
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        sys.exit(f"Error: {str(error) or type(error).__name__}")
