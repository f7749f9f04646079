"""Separation with known filters: normalise and pad the recording, fit a method's model, and render the sources."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import fft

from audiobayes.audio.convolution import Coefficients, Mixer, period_for
from audiobayes.audio.lapped import MDCT, OFSTFT, LappedTransform
from audiobayes.audio.stft import STFT
from audiobayes.inference.convolutive.mean_field import ConvolutiveMeanField
from audiobayes.inference.driver import Fit, fit
from audiobayes.inference.e_step import EStep
from audiobayes.inference.convolutive.expectation_propagation import ExpectationPropagation
from audiobayes.inference.convolutive.narrowband import Narrowband
from audiobayes.inference.program import Program, Values
from audiobayes.inference.convolutive.posterior import draw_sources, fitted_problem
from audiobayes.inference.convolutive.sparse_mode import SparseMode
from audiobayes.models.convolutive import gaussian_sources, sparse_sources, student_sources
from audiobayes.models.narrowband import narrowband_sources
from audiobayes.separation import Images, Separated, Sources

TRANSFORMS = {"mdct": MDCT, "ofstft": OFSTFT}
SHORTEST_WINDOW, LONGEST_WINDOW = 0.001, 2.0  # seconds


class Method(NamedTuple):
    model: Callable[..., Any]
    e_step: EStep
    iterations: int
    window: float  # seconds
    transform: str = "mdct"


METHODS = {
    "expectation-propagation": Method(student_sources, ExpectationPropagation(), 100, 0.064),
    "mean-field": Method(gaussian_sources, ConvolutiveMeanField(), 100, 0.064),
    "narrowband": Method(narrowband_sources, Narrowband(), 100, 0.128),
    "sparse": Method(sparse_sources, SparseMode(), 300, 0.128, "ofstft"),
}


class Scene(NamedTuple):
    """A recording whose channels have unit power and whose filters have unit energy, and the way back."""

    mixture: Float[np.ndarray, "samples channels"]
    filters: Float[np.ndarray, "sources taps channels"]
    channel_gains: Float[np.ndarray, " channels"]  # zero for a dead channel
    source_gains: Float[np.ndarray, " sources"]
    shape: tuple[int, ...]  # of the input
    dtype: np.dtype

    @classmethod
    def normalise(cls, audio: np.ndarray, filters: Sequence[np.ndarray]) -> "Scene":
        mixture = audio.reshape(len(audio), -1).astype(float)
        channel_gains = np.sqrt(np.mean(mixture**2, axis=0))
        taps = max(256, 1 << (max(map(len, filters)) - 1).bit_length())
        stacked = np.stack([np.pad(each, ((0, taps - len(each)), (0, 0))) for each in filters])
        stacked = stacked * (_reciprocal(channel_gains) if channel_gains.any() else 1.0)
        source_gains = _reciprocal(np.sqrt(np.sum(stacked**2, axis=1).mean(-1)))
        mixture, stacked = mixture * _reciprocal(channel_gains), stacked * source_gains[:, None, None]
        return cls(mixture, stacked, channel_gains, source_gains, audio.shape, audio.dtype)

    def padded(self, transforms: Sequence[LappedTransform]) -> tuple[np.ndarray, Bool[np.ndarray, "samples 1"]]:
        """The mixture at the longest length that shares its compilation, and which of those samples were recorded."""
        recorded, taps = len(self.mixture), self.filters.shape[1]
        samples = period_for(recorded + taps, transforms) - taps
        return np.pad(self.mixture, ((0, samples - recorded), (0, 0))), np.arange(samples)[:, None] < recorded

    def restore(self, images: np.ndarray, sources: np.ndarray) -> tuple[Images, Sources]:
        samples = len(self.mixture)
        images = (images[:, :samples] * self.channel_gains).reshape(-1, *self.shape)
        return images.astype(self.dtype), (sources[:, :samples] * self.source_gains[:, None]).astype(self.dtype)


def separate_with_filters(
    audio: Float[np.ndarray, "samples *channels"],
    rate: int,
    filters: Sequence[Float[np.ndarray, "taps channels"]],
    *,
    method: str | None = None,
    model: Callable[..., Any] | None = None,
    transform: str | None = None,
    overlap: float = 0.5,
    window: float | Sequence[float] | None = None,
    iterations: int | None = None,
    seed: int = 0,
) -> Separated:
    """`separate` for arrays that have been checked."""
    chosen = _choose(METHODS, "method", method or "expectation-propagation")
    windows = _window_lengths(chosen.window if window is None else window, rate, len(filters))
    kind = _choose(TRANSFORMS, "transform", transform or chosen.transform)
    transforms = tuple(kind(length, overlap) for length in windows)
    iterations = chosen.iterations if iterations is None else iterations
    run = functools.partial(fit, model or chosen.model, e_step=chosen.e_step, iterations=iterations, seed=seed)
    scene, sampler = Scene.normalise(audio, filters), None
    mixture, recorded = scene.padded(transforms)
    if isinstance(chosen.e_step, Narrowband):
        if transform is not None or overlap != 0.5 or len(windows) > 1:
            raise ValueError("the narrowband method uses one STFT: it takes no transform, overlap or list of windows")
        fitted, images, sources = _fit_narrowband(run, scene, mixture, STFT(rate, windows[0] / rate))
    else:
        fitted = run(mixture, scene.filters, transforms, mask=recorded)
        images, sources = _render(scene, fitted, fitted.state.posterior.mean)
        sampler = None if isinstance(chosen.e_step, SparseMode) else functools.partial(_draw, scene, fitted)
    return Separated(images, audio - images.sum(0), sources, fitted, rate, sampler=sampler)


def _choose[T](choices: dict[str, T], what: str, name: str) -> T:
    if name not in choices:
        raise ValueError(f"the {what} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name]


def _window_lengths(window: float | Sequence[float], rate: int, sources: int) -> list[int]:
    """In samples. The shortest is rounded to suit the FFT, and the others to powers of two times it."""
    seconds = np.atleast_1d(np.asarray(window, float))
    if seconds.shape not in ((1,), (sources,)):
        raise ValueError(f"give one window length or one for each of the {sources} sources, not {seconds.size}")
    if not np.all((seconds >= SHORTEST_WINDOW) & (seconds <= LONGEST_WINDOW)):
        raise ValueError(f"a window must last from {SHORTEST_WINDOW} to {LONGEST_WINDOW} seconds, not {window}")
    shortest = 16 * fft.next_fast_len(max(1, round(seconds.min() * rate / 16)), real=True)
    return [shortest << round(math.log2(each / seconds.min())) for each in seconds]


def _render(scene: Scene, fitted: Fit, coefficients: Coefficients) -> tuple[Images, Sources]:
    return scene.restore(*jax.device_get(_signals(fitted_problem(fitted)[0].mixer, coefficients)))


def _draw(scene: Scene, fitted: Fit, seed: int, index: int) -> tuple[Images, Sources]:
    return _render(scene, fitted, draw_sources(fitted, jax.random.fold_in(jax.random.key(seed), index)))


@jax.jit
def _signals(mixer: Mixer, coefficients: Coefficients) -> tuple[Array, Array]:
    return mixer.images(coefficients).mT, mixer.sources(coefficients)


def _fit_narrowband(
    run: Callable[..., Fit], scene: Scene, mixture: np.ndarray, stft: STFT
) -> tuple[Fit, Images, Sources]:
    spectrum = stft.analyse(mixture)
    responses = fft.rfft(scene.filters, stft.length, axis=1)  # what lasts longer than a window is lost
    fitted = run(spectrum, responses, mask=spectrum.any((0, 2)))
    means = np.moveaxis(np.asarray(_wiener(fitted.e_step, fitted.program, fitted.params)), 0, -1)
    images = [stft.synthesise(means[..., [j]] * each[:, None], len(mixture)) for j, each in enumerate(responses)]
    return fitted, *scene.restore(np.stack(images), stft.synthesise(means, len(mixture)).T)


@functools.partial(jax.jit, static_argnums=0)
def _wiener(e_step: Narrowband, program: Program, params: Values) -> Array:
    mixture, value, _ = e_step.read(program, params)
    return mixture.source_means(value)


def _reciprocal(gains: np.ndarray) -> np.ndarray:
    return np.divide(1, gains, out=np.zeros_like(gains), where=gains > 0)
