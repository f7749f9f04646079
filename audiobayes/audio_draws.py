"""Posterior draws as audio, and the credible bands that they give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Complex, Float

from audiobayes.audio.framing import Framing

if TYPE_CHECKING:
    from audiobayes.inference.driver import Fit
    from audiobayes.inference.diagnostics.export import Axes


@dataclass(frozen=True)
class AudioSampler:
    """Draws the first few images of a fit to `framing`'s spectrum."""

    fit: "Fit"
    framing: Framing
    shape: tuple[int, ...]  # of a draw: (sources, samples, *channels)
    directions: Complex[np.ndarray, "frequencies channels directions"] | None = None  # that the fit was reduced to

    def __call__(self, seed: int, index: int) -> tuple[Float[np.ndarray, "sources samples *channels"], None]:
        """The images, and no dry sources."""
        draw, (sources, *_, channels) = self._prepared
        # Overlapping frames are not independent, and bins drawn as if they were would mostly cancel in synthesis.
        noise = np.random.default_rng([seed, index]).standard_normal(
            (self.framing.padded_length, channels, sources), np.float32
        )
        spectra = np.asarray(draw(seed, index, np.moveaxis(self.framing.stft.analyse(noise), -1, 0)))[: self.shape[0]]
        spectra = spectra if self.directions is None else spectra @ self.directions.mT
        return np.stack([self.framing.synthesise(each)[: self.shape[1]] for each in spectra]).reshape(self.shape), None

    @property
    def axes(self) -> "Axes":
        from audiobayes.inference.diagnostics.export import Axes

        return Axes.of(self.framing.stft, len(self.framing.sounding))

    @property
    def has_impulses(self) -> bool:
        return self.fit.e_step.found.impulse is not None  # type: ignore[attr-defined]

    @cached_property
    def _prepared(self) -> tuple[Callable[..., Any], tuple[int, ...]]:
        import jax

        from audiobayes.inference.image_draws import image_sampler

        draw = image_sampler(self.fit)
        return draw, jax.eval_shape(draw, 0, 0).shape


def check_count(count: int) -> None:
    if count < 1:
        raise ValueError(f"the number of draws must be at least 1, not {count}")


def credible_band(draw: Callable[[int], np.ndarray], probability: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Student's prediction interval from `draw(count)`: exact for a Gaussian posterior, however few the draws.

    With impulses a sample is a sum over hundreds of bins, and so is nearly Gaussian.
    """
    from scipy.special import stdtrit

    if not 0 < probability < 1 or count < 2:
        raise ValueError(f"a band needs a probability in (0, 1) and 2 draws or more, not {probability} and {count}")
    draws = draw(count)
    reach = float(stdtrit(count - 1, (1 + probability) / 2) * np.sqrt(1 + 1 / count)) * draws.std(0, ddof=1)
    return draws.mean(0) - reach, draws.mean(0) + reach
