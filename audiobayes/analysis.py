"""A recording in the form that a model is given, and the way from a model's sources back to audio."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Complex, Float
from numpy.typing import ArrayLike

from audiobayes.audio.framing import Framing
from audiobayes.inference.diagnostics.export import Axes
from audiobayes.inference.posterior import sources_given
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.distributions.sources import Sources

type Parts = Float[np.ndarray, "sources samples columns"]  # the images' channels, and then the dry source if any


class Rendering(ABC):
    """The way back to audio."""

    count: int  # of the sources that are wanted

    @abstractmethod
    def audio(self, sources: Sources) -> Parts: ...

    @property
    def axes(self) -> Axes | None:
        """The time and frequency of each bin, where the model sees a spectrum."""
        return None

    def white(self, program: Program, rng: np.random.Generator) -> Any:
        """The noise behind a draw, where independent numbers would not do."""
        return None


@dataclass(frozen=True)
class FromSpectrum(Rendering):
    framing: Framing
    count: int
    samples: int  # the framing's may go on into a noise clip
    directions: Complex[np.ndarray, "frequencies channels directions"] | None = None  # that the model was reduced to

    @property
    def axes(self) -> Axes:
        return Axes.of(self.framing.stft, len(self.framing.sounding))

    def spectrum(self, audio: Float[np.ndarray, "samples channels"]) -> np.ndarray:
        """Of another signal of the recording's shape."""
        spectrum = self.framing.analyse(np.pad(audio, ((0, len(self.framing.sounding) - len(audio)), (0, 0))))
        return spectrum if self.directions is None else spectrum @ self.directions.conj()

    def audio(self, sources: Sources) -> Parts:
        spectra = np.asarray(sources.images)[: self.count]
        spectra = spectra if self.directions is None else spectra @ self.directions.mT
        return np.stack([self.framing.synthesise(each)[: self.samples] for each in spectra])

    def white(self, program: Program, rng: np.random.Generator) -> Any:
        """Overlapping frames are not independent, and bins drawn as if they were would mostly cancel in synthesis."""
        sources, *bins, channels = jax.eval_shape(_given, program, {}).images.shape
        noise = rng.standard_normal((self.framing.padded_length, channels, sources), np.float32)
        white = np.moveaxis(self.framing.stft.analyse(noise), -1, 0)
        return white if list(white.shape[1:3]) == bins else None


@dataclass(frozen=True, repr=False)
class Prepared:
    """A recording made ready for a model, to fit with any of NumPyro's own tools.

    Attributes:
        args: What a model is called with: a `Clip`, a `BlindClip`, or a mixture with its filters and transforms.
        mask: False in the padding and in digital silence.
    """

    args: tuple[Any, ...]
    mask: np.ndarray
    rendering: Rendering

    @property
    def clip(self) -> Any:
        """The one argument or, with known filters, all three."""
        return self.args[0] if len(self.args) == 1 else self.args

    def bind(self, model: Callable[..., Any]) -> Program:
        """`model` on this recording, with the padding masked: a NumPyro model that takes no arguments."""
        return Program.bind(model, self.args, {}, self.mask)

    def to_audio(
        self, model: Callable[..., Any], draws: Mapping[str, ArrayLike], params: Mapping[str, Any] | None = None
    ) -> Float[np.ndarray, "draws sources samples channels"]:
        """The sources' mean given each of a sampler's `draws`, which are arrays with the draws along their first axis.

        `params` holds the values of the model's parameters; any that it leaves out stay at their start.
        """
        program = model if isinstance(model, Program) else self.bind(model)
        return np.stack([self.rendering.audio(each) for each in sources_by_draw(program, draws, params or {})])[
            ..., : self.channels
        ]

    @property
    def channels(self) -> int | None:
        """Without the column of dry sources."""
        return None if isinstance(self.rendering, FromSpectrum) else -1


def sources_by_draw(program: Program, draws: Mapping[str, ArrayLike], params: Mapping[str, Any]) -> Any:
    drawn = {name: np.asarray(each) for name, each in draws.items() if name in program.shapes}
    for name in program.latents:
        if name not in drawn or drawn[name].shape[1:] != program.shapes[name].shape:
            raise ValueError(f"the draws must hold site '{name}', shaped (draws, *{program.shapes[name].shape})")
    known = {name: each for name, each in params.items() if name in program.shapes}
    for index in range(min(map(len, drawn.values()), default=1)):
        yield _compiled_given(program, known | {name: each[index] for name, each in drawn.items()})


def _given(program: Program, values: Values) -> Sources:
    return sources_given(program, program, values)


_compiled_given = compiled()(_given)
