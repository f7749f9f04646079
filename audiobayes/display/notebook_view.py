"""How a result shows in a notebook: a line of text, and a player for each signal."""

import base64
import html
import io

import numpy as np
import soundfile

MOST_SAMPLES = 750_000  # over all players, which keeps the view to about 2 MB
MOST_PLAYERS = 10


def players(summary: str, signals: dict[str, np.ndarray], rate: float | None) -> str:
    """The start of each signal's first channel, all at one gain so that their levels can be compared."""
    heading = f"<p><strong>{html.escape(summary)}</strong></p>"
    if rate is None:
        return heading
    shown = dict(list(signals.items())[:MOST_PLAYERS])
    clips = {name: each.reshape(len(each), -1)[: MOST_SAMPLES // len(shown), 0] for name, each in shown.items()}
    peak = max(float(np.abs(clip).max()) for clip in clips.values()) or 1.0
    rows = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{player(0.9 * clip / peak, rate)}</td></tr>"
        for name, clip in clips.items()
    )
    seconds = max(map(len, clips.values())) / rate
    note = f"{len(shown)} of {len(signals)} signals: the first {seconds:.3g} s of the first channel, at one gain."
    return f"<div>{heading}<table>{rows}</table><p>{note}</p></div>"


def player(clip: np.ndarray, rate: float) -> str:
    wave = io.BytesIO()
    soundfile.write(wave, clip, round(rate), "PCM_16", format="WAV")
    return f'<audio controls src="data:audio/wav;base64,{base64.b64encode(wave.getvalue()).decode()}"></audio>'
