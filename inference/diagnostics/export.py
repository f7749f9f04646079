"""Draws as an ArviZ DataTree, with each site under its own name and with time and frequency as coordinates."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from audiobayes.audio.stft import OVERLAP, STFT
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.compilation import compiled

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

type Places = tuple[Int[np.ndarray, " bins"], Int[np.ndarray, " bins"]]  # bands and frames

MOST_VALUES = 100_000_000  # chains x draws x bins that are kept


class Axes(NamedTuple):
    """Where a spectrum's bins lie. Frames past the last of `times` are padding."""

    times: Float[np.ndarray, " frames"]
    frequencies: Float[np.ndarray, " frequencies"]
    units: tuple[str, str] = ("s", "Hz")

    @classmethod
    def of(cls, stft: STFT, samples: int) -> "Axes":
        return cls(stft.times(-(-samples // stft.hop) + OVERLAP - 1), stft.frequencies)

    @classmethod
    def counting(cls, frequencies: int, frames: int) -> "Axes":
        return cls(np.arange(frames), np.arange(frequencies), ("frame", "index"))

    def of_bands(self, membership: Any) -> "Axes":
        """A band lies at its centre."""
        if membership is None:
            return self
        members = np.asarray(membership)
        return self._replace(frequencies=members @ self.frequencies / np.maximum(members.sum(1), 1))

    def count(self, bins: int | ArrayLike) -> int:
        """How many `bins` asks for, once it has been checked."""
        if isinstance(bins, int | np.integer) and bins >= 1:
            return int(bins)
        pairs = np.asarray(bins, float)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not pairs.size:
            raise ValueError("bins must be a number of bins, 1 or more, or a list of (time, frequency) pairs")
        # The last band reaches as far above its centre as the first lies above zero.
        ends = self.times[-1], self.frequencies[-1] + 1.1 * self.frequencies[0]
        if not np.all((pairs >= np.minimum([self.times[0], 0], 0)) & (pairs <= ends)):
            raise ValueError(f"bins must be (time, frequency) pairs from 0 to about ({ends[0]:.3g}, {ends[1]:.0f})")
        return len(pairs)

    def coordinates(self, places: Places | None = None) -> dict[str, Any]:
        """Of the whole grid, or of some bins."""
        time, frequency = ({"units": unit} for unit in self.units)
        if places is None:
            return {"time": ("time", self.times, time), "frequency": ("frequency", self.frequencies, frequency)}
        return {
            "bin": np.arange(len(places[0])),
            "time": ("bin", self.times[places[1]], time),
            "frequency": ("bin", self.frequencies[places[0]], frequency),
        }


def check_request(chains: Any, draws: Any, default: tuple[int, int], fewest: int = 4) -> tuple[int, int]:
    chains, draws = default[0] if chains is None else chains, default[1] if draws is None else draws
    if not all(isinstance(count, int | np.integer) for count in (chains, draws)) or chains < 1 or draws < fewest:
        wanted = f"1 chain or more and {fewest} draws or more"
        raise ValueError(f"ask for {wanted}, in whole numbers, not {chains} and {draws}")
    return int(chains), int(draws)


def check_size(values: int) -> None:
    if values > MOST_VALUES:
        raise ValueError(f"{values:,} values are more than the limit of {MOST_VALUES:,}: keep fewer bins or draws")


def pick(bins: int | ArrayLike, sizes: Float[np.ndarray, "bands frames"], grid: Axes, seed: int) -> Places:
    """`sizes` is NaN where nothing was observed."""
    if not isinstance(bins, int | np.integer):
        times, frequencies = np.asarray(bins, float).T[..., None]
        return np.abs(frequencies - grid.frequencies).argmin(1), np.abs(times - grid.times).argmin(1)
    order = np.argsort(-sizes, axis=None)[: np.isfinite(sizes).sum()]
    if not len(order):
        raise ValueError("the recording is silent, so it says nothing about the impulses")
    largest, others = np.split(order, [(bins + 1) // 2])
    chosen = others[np.sort(np.random.default_rng(seed).permutation(len(others))[: bins // 2])]
    return np.divmod(np.concatenate([largest, chosen]), sizes.shape[1])


def by_draw(coordinates: dict[str, Any], **variables: np.ndarray) -> "Dataset":
    """Arrays shaped (chains, draws) or (chains, draws, bins)."""
    from xarray import Dataset

    chains, draws = next(iter(variables.values())).shape[:2]
    return Dataset(
        {name: (("chain", "draw", "bin")[: value.ndim], value) for name, value in variables.items()},
        {"chain": np.arange(chains), "draw": np.arange(draws), **coordinates},
        {"sample_dims": ["chain", "draw"]},
    )


def spectrum_shape(program: Program) -> tuple[int, ...] | None:
    """Of the observation, if it is shaped (frequencies, frames, channels)."""
    shapes = (program.outline[name]["value"].shape for name in program.observed)
    return next((shape for shape in shapes if len(shape) == 3), None)


def observed_data(program: Program, params: Values, axes: Axes) -> "Dataset":
    """The spectrum that the model saw, as real numbers, which every netCDF reader takes."""
    from xarray import Dataset

    spectrum = np.asarray(_spectrum(program, params))[:, : len(axes.times)]
    dimensions = "frequency", "time", "channel"
    parts = {"power": np.abs(spectrum) ** 2, "phase": np.angle(spectrum)}
    return Dataset({name: (dimensions, part) for name, part in parts.items()}, axes.coordinates())


def site_axes(program: Program, name: str, shape: tuple[int, ...], axes: Axes | None) -> list[tuple[str, np.ndarray]]:
    """A name and coordinates for each axis of a site: time without the padding, frequency, or its plate's."""
    frequencies, frames, _ = spectrum_shape(program) or (-1, -1, -1)
    site = program.outline.get(name, {"plates": []})
    events = site["fn"].event_dim if "fn" in site else 0
    plates = {len(shape) - events + axis: plate for plate, _, axis in site["plates"]}
    times = [axis for axis, size in enumerate(shape) if size == frames]
    time = next((axis for axis in times if plates.get(axis) == "time"), times[-1] if times else None)
    found: list[tuple[str, np.ndarray]] = []
    for axis, size in enumerate(shape):
        is_free = axes and all(label != "frequency" for label, _ in found)
        if axes and axis == time:
            found.append(("time", axes.times))
        elif axes and is_free and (size == frequencies or (plates.get(axis) == "band" and size < frequencies)):
            band = np.arange(frequencies) * size // frequencies
            found.append(("frequency", axes.of_bands(band == np.arange(size)[:, None]).frequencies))
        else:
            found.append((plates.get(axis, f"{name}_dim_{axis}").replace("/", "_"), np.arange(size)))
    return found


def tree_of(
    program: Program,
    draws: dict[str, np.ndarray],
    axes: Axes | None,
    *,
    places: dict[str, np.ndarray] | None = None,
    statistics: dict[str, np.ndarray] | None = None,
    params: Values | None = None,
    **attributes: str,
) -> "DataTree":
    """`draws` are shaped (chains, draws, ...). Of a site in `places`, they hold only those flat indices."""
    from xarray import Dataset, DataTree

    shape = spectrum_shape(program)
    axes = axes or (Axes.counting(*shape[:2]) if shape else None)
    chains, length = next(iter(draws.values())).shape[:2]
    counts = {"chain": np.arange(chains), "draw": np.arange(length)}
    variables, coordinates = dict[str, Any](), dict[str, Any](counts)

    def shared(label: str, name: str, dimension: str | None, values: np.ndarray) -> str:
        """Sites share a coordinate unless theirs differ."""
        if label in coordinates and not (dimension is None and np.array_equal(coordinates[label][1], values)):
            label = f"{name}_{label}"
        units = (
            {"units": axes.units[label.endswith("frequency")]} if axes and label.endswith(("time", "frequency")) else {}
        )
        coordinates[label] = dimension or label, values, units
        return label

    for site, values in sorted(draws.items(), key=lambda item: item[0] in (places or {})):
        name = site.replace("/", "_")  # netCDF has no slashes in names
        if places and site in places:
            whole = program.shapes[site].shape
            for (label, labels), index in zip(
                site_axes(program, site, whole, axes), np.unravel_index(places[site], whole), strict=True
            ):
                shared(label, name, f"{name}_bin", labels[index])
            variables[name] = ("chain", "draw", f"{name}_bin"), values
        else:
            labelled = site_axes(program, site, values.shape[2:], axes)
            values = values[:, :, *(slice(len(labels)) for _, labels in labelled)]
            variables[name] = ("chain", "draw", *(shared(label, name, None, each) for label, each in labelled)), values
    groups = {"posterior": Dataset(variables, coordinates, {"sample_dims": ["chain", "draw"]})}
    if statistics:
        groups["sample_stats"] = by_draw({}, **statistics)
    if axes and shape and params is not None:
        groups["observed_data"] = observed_data(program, params, axes)
    tree = DataTree.from_dict(groups)
    tree.attrs = attributes
    return tree


@compiled()
def _spectrum(program: Program, params: Values) -> Any:
    slots = (program.outline[name]["value"] for name in program.observed)
    return program.evaluate(next(slot for slot in slots if len(slot.shape) == 3), params)
