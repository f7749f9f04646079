"""Score audio files, channel by channel and in flat memory, for `audiobayes score`."""

from pathlib import Path

import numpy as np

from audiobayes import inputs
from audiobayes.audio import files, metrics
from audiobayes.audio.metrics import Signal


def score_files(
    estimate: Path,
    reference: Path,
    noise: Path | None = None,
    filtered_speech: Path | None = None,
    filtered_noise: Path | None = None,
) -> list[dict[str, float]]:
    """Every score that the given files allow, for each channel. A mono file stands for every channel."""
    if (noise or filtered_noise) and not (noise and filtered_noise and filtered_speech):
        raise ValueError("SIW-SNR needs all of --noise, --filtered-speech and --filtered-noise")
    paths = [path for path in (reference, estimate, filtered_speech, noise, filtered_noise) if path]
    opened = _open_alike(paths)
    return [
        _scores(opened[0].rate, *(metrics.Channel(file, index % file.channels) for file in opened))
        for index in range(max(file.channels for file in opened))
    ]


def table(rows: list[dict[str, float]]) -> str:
    lines = [["channel", *rows[0]]]
    for number, row in enumerate(rows, 1):
        lines.append([str(number), *("undefined" if np.isnan(score) else f"{score:.3f}" for score in row.values())])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def _scores(rate: int, speech: Signal, estimate: Signal, *parts: Signal) -> dict[str, float]:
    scores = {"SI-SDR (dB)": metrics.si_sdr(estimate, speech), "STOI": metrics.stoi(estimate, speech, rate)}
    if parts:
        scores["SIW-SD (dB)"] = metrics.siw_sd(speech, parts[0], rate)
    if len(parts) == 3:
        filtered_speech, noise, filtered_noise = parts
        scores["SIW-SNR gain (dB)"] = metrics.siw_snr_gain(speech, noise, filtered_speech, filtered_noise, rate)
    return scores


def _open_alike(paths: list[Path]) -> list[files.AudioFile]:
    opened = [files.AudioFile(path) for path in paths]
    widest = max(opened, key=lambda file: file.channels)
    for file in opened:
        if (file.rate, len(file)) != (widest.rate, len(widest)) or file.channels not in (1, widest.channels):
            raise ValueError(f"cannot compare {_described(file)} with {_described(widest)}")
    inputs.check_rate(widest.rate)
    inputs.check_channels(widest.channels)
    return opened


def _described(file: files.AudioFile) -> str:
    return f"{file.path} ({len(file)} samples, {file.channels} channels, {file.rate} Hz)"
