"""`separate`: split a recording into its sources."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from audiobayes.audio_draws import AudioSampler, check_count, credible_band
from audiobayes.inputs import as_audio, as_filters
from audiobayes.notebook_view import players
from audiobayes.options import check_separate_options
from audiobayes.report import TITLE, call_text, write_report

if TYPE_CHECKING:
    from xarray import DataTree

    from audiobayes.inference.driver import Fit

type Images = Float[np.ndarray, "sources samples *channels"]
type Sources = Float[np.ndarray, "sources samples"]


@dataclass(frozen=True, repr=False)
class Separated:
    """`images.sum(0) + residual` is the input. Mono input shaped (samples,) gives no channel axis."""

    images: Images  # each source as every microphone heard it
    residual: Float[np.ndarray, "samples *channels"]
    sources: Sources | None = None  # dry, where filters were given
    fit: "Fit | None" = None  # to the normalised, padded recording
    rate: float | None = None
    sampler: Callable[[int, int], tuple[Any, Any]] | None = field(default=None, kw_only=True)  # (seed, index)
    settings: str = field(default="", kw_only=True)  # the call that gave this result

    def __repr__(self) -> str:
        return f"Separated into {len(self.images)} sources of shape {self.residual.shape}"

    def draws(self, count: int = 20, *, dry: bool = False, seed: int = 0) -> Float[np.ndarray, "draws sources ..."]:
        """Independent posterior draws of the images or, with `dry`, of the sources, at the fitted parameters."""
        if self.sampler is None:
            raise ValueError("this separation has no draws: use the default method or mean-field, on one uncut block")
        if dry and self.sources is None:
            raise ValueError("a blind separation has no dry sources: draw its images")
        check_count(count)
        return np.stack([self.sampler(seed, index)[dry] for index in range(count)])

    def credible_band(
        self, probability: float = 0.9, count: int = 20, *, dry: bool = False, seed: int = 0
    ) -> tuple[Images, Images]:
        """Lower and upper signals, between which each sample lies with that posterior probability."""
        return credible_band(partial(self.draws, dry=dry, seed=seed), probability, count)

    def posterior(self, chains: int | None = None, draws: int | None = None, **options: Any) -> "DataTree":
        """Draws for ArviZ, with time in seconds.

        A blind model with impulses gives their chains, 4 of 1,000 by default, as `inference.posterior` describes.
        Any other gives independent draws, 2 chains of 10 by default, of the dry `sources` or else of the `images`.
        """
        import arviz

        if isinstance(self.sampler, AudioSampler) and self.sampler.has_impulses:
            sizes = 4 if chains is None else chains, 1000 if draws is None else draws
            return self.sampler.fit.posterior(*sizes, axes=self.sampler.axes, **options)
        sizes, dry = (2 if chains is None else chains, 10 if draws is None else draws), self.sources is not None
        name, signals = "sources" if dry else "images", self.draws(sizes[0] * sizes[1], dry=dry, **options)
        return arviz.from_dict(
            {"posterior": {name: signals.reshape(*sizes, *signals.shape[1:])}},
            dims={name: ["source", "time", "channel"][: signals.ndim - 1]},
            coords={"time": np.arange(len(self.residual)) / (self.rate or 1)},
        )

    def report(self, path: str | os.PathLike[str], title: str = TITLE, overwrite: bool = False) -> None:
        """Write one HTML page with players, spectrograms, diagnostics and the settings."""
        write_report(self, path, title, overwrite)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a netCDF file that `audiobayes.load` opens."""
        from audiobayes.storage import save

        save(self, path, overwrite)

    def _repr_html_(self) -> str:
        signals = {f"Source {number}": image for number, image in enumerate(self.images, 1)}
        return players(repr(self), {"Input": self.images.sum(0) + self.residual} | signals, self.rate)


def separate(
    audio: ArrayLike,
    rate: int,
    *,
    filters: Sequence[ArrayLike] | None = None,
    sources: int | None = None,
    model: Callable[..., Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> Separated:
    """Separate `audio`, shaped (samples,) or (samples, channels), given either `filters` or a number of `sources`.

    `filters` holds each source's impulse response, shaped (taps, channels), at the audio's rate. The options are then:

    - `method`: `"expectation-propagation"` (the default), `"mean-field"`, `"narrowband"` or `"sparse"`.
    - `transform`: `"mdct"` or `"ofstft"`, whose `overlap` is 0.25, 0.5 or 0.75.
    - `window`: its length in seconds, or a length for each source.
    - `iterations`: the most to run.
    - `model`: a NumPyro model in place of the method's own, called as `model(mixture, filters, transforms)`.
    """
    check_separate_options({"filters": filters, "sources": sources, "model": model, "seed": seed, **options})
    mixture = as_audio(audio, rate)
    options |= {"model": model, "seed": seed}
    if filters is not None:
        options["filters"] = as_filters(filters, rate, mixture.shape[1])
    elif sources is not None:
        options["sources"] = sources
    from audiobayes.block_separation import separate_array  # JAX loads only once the input has passed

    result = separate_array(mixture.reshape(np.shape(audio)), rate, **options)
    return replace(result, settings=call_text("separate", rate, options))
