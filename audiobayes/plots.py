"""Plots of fits and posteriors. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from audiobayes.audio.stft import STFT
from audiobayes.inputs import as_audio

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset, DataTree

RANGE = 80  # dB shown below the peak
MOST_COLUMNS = 2000  # longer pictures are averaged over time


def objective(result: Any, ax: "Axes | None" = None) -> "Axes":
    """The objective by iteration, for a result or a `Fit`."""
    from matplotlib.ticker import MaxNLocator

    ax = _axes(ax)
    ax.plot(_fit(result).objective, marker=".")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Iteration", ylabel="Objective (nats)")
    return ax


def spectrogram(
    audio: ArrayLike, rate: int, ax: "Axes | None" = None, *, peak: float | None = None, title: str = ""
) -> "Axes":
    """The power, averaged over channels, in dB re full scale. `peak` is the top of the colour scale."""
    times, frequencies, level = _levels(audio, rate)
    peak = level.max() if peak is None else peak
    ax = _image(_axes(ax), times, frequencies, level, "Power (dB FS)", vmin=peak - RANGE, vmax=peak, cmap="magma")
    ax.set_title(title, parse_math=False)
    return ax


def before_and_after(result: Any, axes: "Sequence[Axes] | None" = None) -> "Sequence[Axes]":
    """Spectrograms on one colour scale: the input and the speech, or the input and each source's image."""
    if hasattr(result, "images"):
        signals = {"Input": result.images.sum(0) + result.residual}
        signals |= {f"Source {number}": image for number, image in enumerate(result.images, 1)}
    else:
        signals = {"Input": result.audio, "Speech": result.speech}
    if axes is None:
        from matplotlib import pyplot

        size = 8, 2.6 * len(signals)
        axes = pyplot.subplots(len(signals), sharex=True, figsize=size, layout="constrained")[1]
    if len(axes) != len(signals):
        raise ValueError(f"this result needs {len(signals)} axes, not {len(axes)}")
    peak = _levels(signals["Input"], result.rate)[2].max()
    for ax, (title, signal) in zip(axes, signals.items(), strict=True):
        spectrogram(signal, result.rate, ax, peak=peak, title=title)
    return axes


def atoms(result: Any, ax: "Axes | None" = None, *, source: int = 0) -> "Axes":
    """One source's NMF atoms, each in dB below its own peak."""
    values = _factor(result, "atoms", source)
    rate = getattr(result, "rate", None)
    frequencies = np.linspace(0, rate / 2, len(values)) if rate else np.arange(len(values))
    level = _decibels(values / values.max(0))
    ax = _image(_axes(ax), np.arange(values.shape[1]), frequencies, level, "Power (dB re peak)", vmin=-50, vmax=0)
    ax.set(xlabel="Atom", ylabel="Frequency (Hz)" if rate else "Frequency (index)")
    return ax


def activations(result: Any, ax: "Axes | None" = None, *, source: int = 0) -> "Axes":
    """One source's NMF activations, each in dB below its own peak."""
    values = _factor(result, "activations", source)
    times = _frame_times(result, values.shape[1], len(_factor(result, "atoms", source)))
    values = values if times is None else values[:, : len(times)]
    level = _decibels(values / values.max(1, keepdims=True))
    columns = np.arange(values.shape[1]) if times is None else times
    ax = _image(_axes(ax), columns, np.arange(len(values)), level, "Activation (dB re peak)", vmin=-50, vmax=0)
    ax.set(xlabel="Time (frame)" if times is None else "Time (s)", ylabel="Atom")
    return ax


def posterior_map(tree: "DataTree", name: str = "log_impulse", ax: "Axes | None" = None) -> "Axes":
    """`"log_impulse"`, `"sd"`, `"acceptance"`, `"r_hat"` or `"ess"` of `posterior()`, over the spectrogram in grey."""
    if "maps" not in tree:
        raise ValueError("this posterior has no maps: they come from `posterior()` of a model with impulses")
    maps, decibel = tree["maps"].to_dataset(), 10 / np.log(10)
    chains, draws = maps.attrs["chains"], maps.attrs["draws"]
    styles: dict[str, tuple[str, float, dict[str, Any]]] = {
        "log_impulse": ("Impulse (dB)", decibel, {"cmap": "inferno"}),
        "sd": ("Uncertainty of the impulse (dB)", decibel, {"vmin": 0}),
        "acceptance": ("Acceptance (share)", 1, {"vmin": 0, "vmax": 1}),
        "r_hat": ("R-hat", 1, {"vmin": 1, "vmax": 1.5, "cmap": "viridis_r"}),
        "ess": ("ESS (draws)", 1, {"vmin": 0, "vmax": chains * draws}),
    }
    if name not in styles:
        raise ValueError(f"the map must be one of {', '.join(styles)}, not {name!r}")
    (label, scale, style), ax = styles[name], _axes(ax)
    power = tree["observed_data"].to_dataset()["power"].mean("channel")
    level = _decibels(power.values)
    _image(ax, power.time.values, power.frequency.values, level, None, cmap="gray", vmin=level.max() - RANGE)
    limits = ax.get_ylim()
    values = scale * np.minimum(maps[name].values, 1e9)  # a chain that never moved has an infinite R-hat
    _image(ax, maps["time"].values, maps["frequency"].values, values, label, alpha=0.8, **style)
    estimator = maps[name].attrs["estimator"]
    ax.set_title(f"{estimator[0].upper()}{estimator[1:]}\n{chains} chains of {draws} draws", fontsize="medium")
    ax.set(xlabel=f"Time ({power.time.units})", ylabel=f"Frequency ({power.frequency.units})", ylim=limits)
    return ax


def tails(check: "Dataset", ax: "Axes | None" = None) -> "Axes":
    """The result of `tail_check`: how many bins pass each level, in the recording and in the model's replicates."""
    ax, levels = _axes(ax), check["level"].values
    ax.fill_between(levels, *check["replicated"].quantile([0.05, 0.95], "draw"), alpha=0.4, label="Model, 90 %")
    ax.plot(levels, check["observed"], color="black", marker=".", label="Recording")
    ax.set(xlabel="Level over the variance without impulses (dB)", ylabel="Share of bins above", yscale="log")
    ax.legend()
    return ax


def credible_band(
    result: Any, start: float, end: float, ax: "Axes | None" = None, *, probability: float = 0.9
) -> "Axes":
    """The speech at the first microphone from `start` to `end` seconds, inside its credible band."""
    times = np.arange(len(result.audio)) / result.rate
    shown = (times >= start) & (times < end)
    if not shown.any():
        raise ValueError(f"the audio has no samples from {start} to {end} s")
    signals = result.speech, *result.credible_band(probability)
    speech, lower, upper = (signal.reshape(len(times), -1)[shown, 0] for signal in signals)
    ax = _axes(ax)
    ax.fill_between(times[shown], lower, upper, alpha=0.4, label=f"{100 * probability:g} % band")
    ax.plot(times[shown], speech, linewidth=1, label="Posterior mean")
    ax.set(xlabel="Time (s)", ylabel="Amplitude (full scale)")
    ax.legend()
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(8, 3.2), layout="constrained")[1]


def _image(ax: "Axes", x: np.ndarray, y: np.ndarray, values: np.ndarray, label: str | None, **style: Any) -> "Axes":
    """`x` and `y` are the evenly spaced centres of the cells."""

    def ends(centres: np.ndarray) -> tuple[float, float]:
        half = np.ptp(centres) / (2 * len(centres) - 2) if len(centres) > 1 else max(centres[0], 0.5)
        return centres[0] - half, centres[-1] + half

    smoothing = "nearest" if min(values.shape) < 64 else "auto"  # bands and atoms keep their edges
    image = ax.imshow(
        values, origin="lower", aspect="auto", interpolation=smoothing, extent=(*ends(x), *ends(y)), **style
    )
    if label:
        ax.figure.colorbar(image, ax=ax, label=label)
    ax.set(xlabel="Time (s)", ylabel="Frequency (Hz)")
    return ax


def _levels(audio: ArrayLike, rate: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    stft, samples = STFT(rate, 0.032), as_audio(audio, rate)
    power = sum(np.abs(stft.analyse(channel)) ** 2 for channel in samples.T) / np.float32(samples.shape[1])
    starts = np.arange(0, power.shape[1], -(-power.shape[1] // MOST_COLUMNS))
    counts = np.diff(starts, append=power.shape[1])
    times, power = (np.add.reduceat(each, starts, axis=-1) / counts for each in (stft.times(power.shape[1]), power))
    return times, stft.frequencies, _decibels(power)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, 1e-30))


def _fit(result: Any) -> Any:
    if (fit := getattr(result, "fit", result)) is None:
        raise ValueError("this result keeps no fit")
    return fit


def _factor(result: Any, kind: str, source: int) -> np.ndarray:
    stacks = [np.asarray(value) for name, value in sorted(_fit(result).params.items()) if name.endswith(f"/{kind}")]
    factors = [factor for stack in stacks for factor in stack.reshape(-1, *stack.shape[-2:])]
    if not factors:
        raise ValueError(f"this model has no NMF {kind}; the method 'arc' has them")
    if not 0 <= source < len(factors):
        raise ValueError(f"the source must be from 0 to {len(factors) - 1}, not {source}")
    return factors[source]


def _frame_times(result: Any, frames: int, frequencies: int) -> np.ndarray | None:
    """In seconds, without the padding; None for a bare fit, which knows no sample rate."""
    if axes := getattr(result, "axes", None):
        return axes.times
    if not getattr(result, "rate", None):
        return None
    recording = getattr(result.fit.state, "recording", None)  # with known filters, frames tile its period
    hop = (frequencies - 1) / 2 if recording is None else recording.signals.shape[-1] / frames
    return np.arange(0, len(result.residual), hop)[:frames] / result.rate
