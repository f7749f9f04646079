"""One result for every task. `Denoised` and `Separated` are views of it."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from audiobayes import storage
from audiobayes.analysis import Parts, sources_by_draw
from audiobayes.audio.blocks import Block, cut, gather, join
from audiobayes.audio.downmix import Downmix, reference_channel
from audiobayes.display.notebook_view import players
from audiobayes.display.report import TITLE, write_report
from audiobayes.inference.diagnostics.export import Axes, check_request
from audiobayes.inference.driver import Fit
from audiobayes.inference.tracing.snapshots import Snapshot
from audiobayes.inputs import as_audio
from audiobayes.pieces import Piece
from audiobayes.pipeline import Run, Task, fit_blocks

if TYPE_CHECKING:
    from xarray import DataTree

type Signal = Float[np.ndarray, "samples *channels"]


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """What every result has. A recording of several blocks keeps its loudest block's fit, and repeats the others.

    Attributes:
        audio: The input, with full scale at 1.
        rate: Its samples a second.
        residual: What no source accounts for, shaped like the input.
        block: The samples, from `start` to `stop`, that `fit`, `clip` and `posterior` describe.
        settings: The call that gave this result.
    """

    audio: Signal
    rate: int
    parts: Parts
    piece: Piece
    block: Block
    task: Snapshot | None = None  # for the other blocks
    settings: str = ""
    residual: Signal = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "residual", self.audio - self._images(self.parts).sum(0))

    @classmethod
    def of(cls, task: Task, audio: Float[np.ndarray, "samples channels"], is_flat: bool, settings: str) -> Self:
        again = Snapshot.of(task, *vars(task).values()) if len(task.blocks(*audio.shape)) > 1 else None
        parts = gather(run := Run(task, audio), len(audio))
        return cls(audio[:, 0] if is_flat else audio, task.rate, parts, run.piece, run.block, again, settings)

    @property
    def fit(self) -> Fit:
        """To the normalised, padded recording. None for a separation of silence."""
        return self.piece.fits[0].fit if self.piece.fits else None  # type: ignore[return-value]

    @property
    def clip(self) -> Any:
        """What the model was given: a `Clip`, a `BlindClip`, or a mixture with its filters and transforms."""
        _, args, _ = self._fitted.fit.program.call
        return args[0] if len(args) == 1 else args

    @property
    def axes(self) -> Axes | None:
        """The time and frequency of each bin that the model saw."""
        axes = self.piece.fits[0].rendering.axes if self.piece.fits else None
        return axes and axes._replace(times=axes.times + self.block.start / self.rate)

    @property
    def excerpt(self) -> Self:
        """The result for `block` alone."""
        audio, whole = self.audio[self.block.span], Block(0, self.block.length, 0)
        return (
            self
            if len(audio) == len(self.audio)
            else replace(self, audio=audio, parts=self.piece.parts, block=whole, task=None)
        )

    def to_audio(self, draws: Mapping[str, ArrayLike]) -> Float[np.ndarray, "draws ..."]:
        """The sources' mean in `block`, given each of any sampler's `draws` of the model's sites, at `fit.params`."""
        first = self._fitted
        found = [
            self.piece.combine(lambda each, own=sources: each.rendering.audio(own) if each is first else each.mean())  # type: ignore[misc]
            for sources in sources_by_draw(first.fit.program, draws, first.fit.params)
        ]
        return self._shown(np.stack(found))

    def posterior(self, chains: int | None = None, draws: int | None = None, **options: Any) -> "DataTree":
        """Draws for ArviZ, in seconds and hertz. The options are those of `inference.posterior`.

        Latent sites over a spectrum give their chains, 4 of 1,000 by default. Otherwise there are independent draws,
        2 chains of 10 by default, of the `speech`, of the dry `sources`, or else of the `images`.
        """
        import arviz

        if self.axes and self.fit.program.latents:
            return self.fit.posterior(chains, draws, axes=self.axes, **options)
        sizes, parts = check_request(chains, draws, (2, 10), fewest=1), self._draws
        name, dimensions, signals = self._named(parts(sizes[0] * sizes[1], **options))
        tree = arviz.from_dict(
            {"posterior": {name: signals.reshape(*sizes, *signals.shape[1:])}},
            dims={name: dimensions[: signals.ndim - 1]},
            coords={"time": np.arange(len(self.audio)) / self.rate},
        )
        tree.attrs = {"kernel": "independent", "accuracy": self.fit.inferred.accuracy if self.fit else "exact"}
        return tree

    def report(self, path: str | os.PathLike[str], title: str = TITLE, overwrite: bool = False) -> None:
        """Write one HTML page with players, spectrograms, diagnostics and the settings."""
        start, seconds = self.block.start / self.rate, len(self.audio) / self.rate
        write_report(self.excerpt, path, title, overwrite, start=start, seconds=seconds)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a netCDF file that `audiobayes.load` opens."""
        fields = {
            name: getattr(self, name) for name in ("audio", "rate", "parts", "piece", "block", "task", "settings")
        }
        storage.save(type(self).__name__, fields, path, overwrite)

    @property
    def _fitted(self) -> Any:
        if not self.piece.fits:
            raise ValueError("the recording is silent, so nothing was fitted")
        return self.piece.fits[0]

    @property
    def _columns(self) -> Float[np.ndarray, "samples channels"]:
        return self.audio.reshape(len(self.audio), -1)

    def _images(self, parts: Parts) -> np.ndarray:
        return parts[..., 0] if self.audio.ndim == 1 else parts[..., : self.audio.shape[1]]

    def _shown(self, parts: Parts) -> np.ndarray:
        """As the view shows them."""
        return self._images(parts)

    def _named(self, parts: Parts) -> tuple[str, list[str], np.ndarray]:
        raise NotImplementedError

    def _pieces(self) -> Iterator[tuple[Block, Piece]]:
        if self.task is None:
            return iter([(self.block, self.piece)])
        return fit_blocks(self.task.restore(), self._columns)

    def _joined(self, make: Callable[[Block, Piece], np.ndarray]) -> np.ndarray:
        return gather(join((block, make(block, piece)) for block, piece in self._pieces()), len(self.audio))

    def _draws(self, count: int, seed: int = 0) -> Float[np.ndarray, "draws sources samples columns"]:
        if count < 1:
            raise ValueError(f"the number of draws must be at least 1, not {count}")

        def departures(block: Block, piece: Piece) -> np.ndarray:
            own = (seed + block.start) % 2**32
            return np.stack([piece.combine(lambda each, n=n: each.draw(own, n)) for n in range(count)]) - piece.parts  # type: ignore[misc]

        return self.parts + self._joined(departures)

    def _band(self, probability: float, count: int, seed: int) -> tuple[Parts, Parts]:
        """Student's prediction interval: exact for a Gaussian posterior, however few the draws."""
        from scipy.special import stdtrit

        if not 0 < probability < 1 or count < 2:
            raise ValueError(f"a band needs a probability in (0, 1) and 2 draws or more, not {probability} and {count}")
        draws = self._draws(count, seed)
        reach = float(stdtrit(count - 1, (1 + probability) / 2) * np.sqrt(1 + 1 / count)) * draws.std(0, ddof=1)
        return draws.mean(0) - reach, draws.mean(0) + reach


class Denoised(Result):
    """`speech + residual` is the input."""

    @property
    def speech(self) -> Signal:
        """As each microphone heard it, shaped like the input."""
        return self._shown(self.parts)

    @cached_property
    def mono(self) -> Float[np.ndarray, " samples"]:
        """The speech at the first microphone that holds it well, plus any speech that only another channel holds."""
        return self._downmixed(self.parts[0])

    def apply(self, other: ArrayLike, mono: bool = False) -> Signal:
        """Pass another signal of the input's shape through the filter that was fitted to the input."""
        audio = as_audio(other, self.rate)
        if audio.shape != self._columns.shape:
            raise ValueError(f"the filter was fitted to audio shaped {self.audio.shape}, not {np.shape(other)}")
        parts = self._joined(
            lambda block, piece: piece.combine(lambda each: each.mean(audio[block.span]), audio[block.span])
        )
        return self._downmixed(parts[0]) if mono else self._shown(parts)

    def draws(self, count: int = 20, *, seed: int = 0) -> Float[np.ndarray, "draws samples *channels"]:
        """Independent posterior draws of the speech at the fitted parameters. They average to `speech`."""
        return self._shown(self._draws(count, seed))

    def credible_band(self, probability: float = 0.9, count: int = 20, *, seed: int = 0) -> tuple[Signal, Signal]:
        """Lower and upper signals, between which each sample of the speech lies with that posterior probability."""
        lower, upper = self._band(probability, count, seed)
        return self._shown(lower), self._shown(upper)

    def __repr__(self) -> str:
        seconds, channels = len(self.audio) / self.rate, self._columns.shape[1]
        return f"Denoised {seconds:.3g} s of {channels}-channel audio at {self.rate:g} Hz. {self.fit!r}"

    def _repr_html_(self) -> str:
        return players(repr(self), {"Input": self.audio, "Speech": self.speech, "Residual": self.residual}, self.rate)

    def _shown(self, parts: Parts) -> np.ndarray:
        return self._images(parts[..., 0, :, :])

    def _named(self, parts: Parts) -> tuple[str, list[str], np.ndarray]:
        return "speech", ["time", "channel"], self._shown(parts)

    def _downmixed(self, audio: Float[np.ndarray, "samples channels"]) -> Float[np.ndarray, " samples"]:
        speech, sound = self.parts[0], np.zeros(audio.shape[1], bool)
        for group, *_ in self.piece.fits:
            sound[group.taken] |= group.served & (group.live == group.served).all()
        reference, blocks = reference_channel(speech, sound), cut(len(audio), round(30 * self.rate), round(self.rate))
        mixed = ((each, Downmix.of(speech[each.span], self.rate, reference)(audio[each.span])) for each in blocks)
        return gather(join(mixed), len(audio))[:, 0]


class Separated(Result):
    """`images.sum(0) + residual` is the input. Mono input shaped (samples,) gives no channel axis."""

    @property
    def images(self) -> Float[np.ndarray, "sources samples *channels"]:
        """Each source as every microphone heard it."""
        return self._images(self.parts)

    @property
    def sources(self) -> Float[np.ndarray, "sources samples"] | None:
        """Each source without the room, where filters were given."""
        return self.parts[..., -1] if self.parts.shape[-1] > self._columns.shape[1] else None

    def draws(self, count: int = 20, *, dry: bool = False, seed: int = 0) -> Float[np.ndarray, "draws sources ..."]:
        """Independent posterior draws of the images or, with `dry`, of the sources, at the fitted parameters."""
        return self._view(dry)(self._draws(count, seed))

    def credible_band(
        self, probability: float = 0.9, count: int = 20, *, dry: bool = False, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper signals, between which each sample lies with that posterior probability."""
        view = self._view(dry)
        lower, upper = self._band(probability, count, seed)
        return view(lower), view(upper)

    def __repr__(self) -> str:
        return f"Separated into {len(self.images)} sources of shape {self.residual.shape}"

    def _repr_html_(self) -> str:
        signals = {f"Source {number}": image for number, image in enumerate(self.images, 1)}
        return players(repr(self), {"Input": self.audio} | signals, self.rate)

    def _view(self, dry: bool) -> Callable[[Parts], np.ndarray]:
        if dry and self.sources is None:
            raise ValueError("a blind separation has no dry sources: draw its images")
        return (lambda parts: parts[..., -1]) if dry else self._images

    def _named(self, parts: Parts) -> tuple[str, list[str], np.ndarray]:
        dry = self.sources is not None
        return "sources" if dry else "images", ["source", "time", "channel"], self._view(dry)(parts)


def load(
    path: str | os.PathLike[str], model: Callable[..., Any] | None = None, prior: Any = None
) -> Denoised | Separated | Fit:
    """Open what `save` wrote. A file holds no code, so a `model` of your own must be given again.

    So must a function that was the `prior` of a recording of several blocks, whose other blocks are fitted again.
    """
    kind, saved = storage.load(path, model, prior)
    if kind == "Fit":
        return saved
    return Denoised(**saved) if kind == "Denoised" else Separated(**saved)
