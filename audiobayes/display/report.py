"""One self-contained HTML page about a result: listen to it, look at it, and see whether to trust it."""

import base64
import html
import io
import os
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from audiobayes.audio import files
from audiobayes.display.notebook_view import player

TITLE = "audiobayes report"
MOST_SAMPLES = 4_800_000  # over all players: 13 MB of the page
MOST_SECONDS, MOST_SPECTROGRAMS = 60, 8
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }}
h1, pre {{ overflow-wrap: anywhere }}
h2 {{ margin-top: 2rem; border-bottom: 1px solid #ddd }}
img, audio, table {{ width: 100% }}
th {{ width: 7rem; text-align: left }}
pre {{ padding: 1rem; white-space: pre-wrap; background: #f4f4f4 }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def write_report(
    result: Any,
    path: str | os.PathLike[str],
    title: str = TITLE,
    overwrite: bool = False,
    *,
    start: float = 0.0,
    seconds: float = 0.0,
) -> None:
    """Describe a `Denoised` or a `Separated`, which may be the part from `start` on of a recording of `seconds`."""
    with files.atomic(Path(path), overwrite) as draft:
        sections = {
            "Listen": _text(_summary(result, start, seconds)) + _players(result),
            "Spectrograms": _spectrograms(result),
            "Impulses and diagnostics": _impulses(result),
            "Convergence": _convergence(result),
            "Settings": _settings(result),
        }
        body = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in sections.items())
        draft.write_text(PAGE.format(title=html.escape(title), body=body), "utf-8", errors="replace")


def call_text(function: str, rate: float, options: dict[str, Any]) -> str:
    """The Python call that gave a result. An array or a function stands under its own name."""

    def shown(name: str, value: Any) -> str:
        if name in ("filters", "noise", "prior"):
            return name
        return getattr(value, "__name__", None) or repr(value.tolist() if isinstance(value, np.ndarray) else value)

    given = [f"{name}={shown(name, value)}" for name, value in ({"seed": 0} | options).items() if value is not None]
    return f"audiobayes.{function}({', '.join(['audio', str(rate), *given])})"


def _signals(result: Any) -> dict[str, np.ndarray]:
    shown = slice(round(MOST_SECONDS * result.rate))
    residual = result.residual[shown]
    if not hasattr(result, "images"):
        return {"Before": result.audio[shown], "After": result.speech[shown], "Residual": residual}
    sources = {f"Source {number}": image[shown] for number, image in enumerate(result.images, 1)}
    return {"Mixture": sum(sources.values()) + residual, "Residual": residual} | sources


def _summary(result: Any, start: float, seconds: float) -> str:
    length, channels = len(result.residual) / result.rate, result.residual[0].size
    described = f"{max(seconds, length):.1f} s of {channels}-channel audio at {result.rate:g} Hz."
    if seconds > length:
        described += f" This page shows its loudest block: times count from {start:.1f} s into the recording."
    elif length > MOST_SECONDS:
        described += f" This page shows the first {MOST_SECONDS} s."
    return described


def _players(result: Any) -> str:
    signals = _signals(result)
    clips = {name: each.reshape(len(each), -1)[:, :2] for name, each in signals.items()}
    length = min(len(signals["Residual"]), MOST_SAMPLES // sum(clip.shape[1] for clip in clips.values()))
    peak = max(float(np.abs(clip[:length]).max()) for clip in clips.values()) or 1.0
    rows = (
        f"<tr><th>{name}</th><td>{player(0.9 / peak * clip[:length], result.rate)}</td></tr>"
        for name, clip in clips.items()
    )
    note = f"The players hold {length / result.rate:.1f} s of up to two channels, all at one gain."
    return f"<table>{''.join(rows)}</table>{_text(note)}"


def _spectrograms(result: Any) -> str:
    from audiobayes import plots

    signals = list(_signals(result).items())[:MOST_SPECTROGRAMS]

    def draw(axes: Sequence[Any]) -> None:
        peak = None
        for ax, (name, signal) in zip(axes, signals, strict=True):
            peak = plots.spectrogram(signal, result.rate, ax, peak=peak, title=name).images[0].get_clim()[1]

    return _picture(draw, len(signals), "Spectrograms on one colour scale")


def _impulses(result: Any) -> str:
    from audiobayes import plots
    from audiobayes.inference.diagnostics.verdicts import verdict

    if result.fit is None or not result.fit.inferred.has_maps:
        return _text("This model has no impulses to sample, so there is no map and there are no chains to judge.")
    if not np.ptp(next(iter(_signals(result).values())), axis=0).any():
        return _text("The recording is silent, so there is nothing to sample.")
    tree = result.posterior()
    picture = _picture(lambda axes: plots.posterior_map(tree, ax=axes[0]), 1, "Map of the impulses", height=3.4)
    meaning = "An impulse is how far the noise rises above its steady level. Clicks and knocks show as bright stripes."
    return _text(meaning) + picture + _text(verdict(tree).text)


def _convergence(result: Any) -> str:
    from audiobayes import plots

    if result.fit is None:
        return _text("The recording is silent, so nothing was fitted.")
    picture = _picture(lambda axes: plots.objective(result, axes[0]), 1, "The objective by iteration")
    early = " This model stops early on purpose: more iterations barely change the audio."
    return _text(f"{result.fit!r}. Higher is better.{early if result.fit.program.name == 'guided' else ''}") + picture


def _settings(result: Any) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("audiobayes", "numpyro", "jax"))
    return f"<pre>{html.escape(result.settings)}</pre>" + _text(f"With {versions}.")


def _text(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def _picture(draw: Callable[[Sequence[Any]], object], rows: int, description: str, height: float = 2.4) -> str:
    from matplotlib.figure import Figure  # not pyplot, which would need a display and keep the figure

    figure, image = Figure(figsize=(9, height * rows), layout="constrained"), io.BytesIO()
    draw(list(figure.subplots(rows, squeeze=False)[:, 0]))
    figure.savefig(image, format="png", dpi=110)
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
