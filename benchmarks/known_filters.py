"""Separation with known filters in hard conditions, and how honest its uncertainty is. Folders are as for slides.py.

python benchmarks/known_filters.py hard SONGS ROOM [--seconds 5]
python benchmarks/known_filters.py uncertainty SONGS ROOM [--seconds 3] [--draws 4]
"""

from pathlib import Path

import numpy as np
import typer
from scenes import RATE
from scipy import signal
from slides import image_sdr, line_ups, record

import audiobayes
from audiobayes.inference.convolutive.mean_field import ConvolutiveMeanField
from audiobayes.inference.driver import fit

app = typer.Typer()
METHODS = ("expectation-propagation", "mean-field")


@app.command()
def hard(songs: Path, room: Path, seconds: float = 5) -> None:
    dry, filters = next(line_ups(songs, room, seconds))
    late = dry.copy()
    late[0, : dry.shape[1] // 2] = 0
    low = signal.fftconvolve(dry, signal.firwin(511, 3900, window=("kaiser", 12), fs=RATE)[None], "same", axes=1)
    conditions = {
        "Plain": (*record(dry, filters), filters),
        "Sources 20 dB apart": (*record(dry * np.geomspace(1, 0.1, len(dry))[:, None], filters), filters),
        "One source silent for half the clip": (*record(late, filters), filters),
        "Nothing above 4 kHz": (*record(low, filters), filters),
        "Noise at -20 dB": (*record(dry, filters, noise=-20), filters),
        "Filters cut to half": (*record(dry, filters), [taps[: len(taps) // 2] for taps in filters]),
    }
    print("| Image SDR, dB | Default | Mean-field |\n|---|---|---|")
    for name, (mixture, images, given) in conditions.items():
        results = (audiobayes.separate(mixture, RATE, filters=given, method=method) for method in METHODS)
        print("|", name, *(f"| {image_sdr(result.images, images):.1f}" for result in results), "|", flush=True)


@app.command()
def uncertainty(songs: Path, room: Path, seconds: float = 3, draws: int = 4) -> None:
    dry, filters = next(line_ups(songs, room, seconds))
    mixture, images = record(dry, filters)
    result = audiobayes.separate(mixture, RATE, filters=filters)
    fitted, frames = result.fit, len(mixture) // 512 - 2  # those wholly inside the recording
    model, args, _ = fitted.program.call
    factored = fit(
        model, *args, e_step=ConvolutiveMeanField(), iterations=0, params=fitted.params, mask=fitted.program.mask
    )
    drawn = np.var([each for each in fitted.posterior(1, draws).posterior["sources"].values[0]], axis=0, ddof=1)
    claims = {
        "Default": fitted.state.posterior.power[0] - fitted.state.posterior.mean[0] ** 2,
        "Mean-field": factored.state.posterior.memory.covariances[0],
    }
    lower, upper = result.credible_band(0.9, draws)
    print("| At the default fit's parameters | Value |\n|---|---|")
    for name, claimed in claims.items():
        ratios = claimed[..., :frames].sum(-1).ravel() / drawn[..., :frames].sum(-1).ravel()
        print(f"| {name} variance over that of the draws, median frequency | {np.median(ratios):.2g} |")
    print(f"| True samples inside the 90 % band | {np.mean((lower < images) & (images < upper)):.0%} |")


if __name__ == "__main__":
    app()
