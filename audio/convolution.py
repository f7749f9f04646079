"""From time-frequency coefficients to microphone signals and back, by FFT. No matrix of atoms is ever built."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from audiobayes.audio.arrays import add_up
from audiobayes.audio.grids import interpolate
from audiobayes.audio.lapped import LappedTransform

# One array for each group of sources that share a transform.
type Coefficients = tuple[Float[Array, "parts sources frequencies frames"], ...]
type Signals = Float[Array, "channels period"]  # time comes last inside, where the FFT wants it
type Spectra = Complex[Array, "sources bins"]


def period_for(samples: int, transforms: Sequence[LappedTransform]) -> int:
    """A length of at least `samples` that suits the FFT and every transform.

    There are five to an octave, so clips of similar length share one compilation.
    """
    unit = math.lcm(*(math.lcm(each.window_length, 2 * each.hop) for each in transforms))
    units = -(-samples // unit)
    octave = 2 ** max(units.bit_length() - 5, 0)
    return unit * octave * next(size for size in (2, 4, 8, 12, 16, 18, 20, 24, 27, 32) if size * octave >= units)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mixer:
    """The linear map `x_i = sum_j a_ij * synthesise(s_j)`, with circular convolution over one period.

    A `colour` divides each source's coefficients by a smooth gain over frequency, and filters the synthesised signal
    by the same gain. The two nearly cancel: they only reshape how each atom leaks into its neighbours' frequencies.
    """

    responses: Complex[Array, "sources channels bins"]
    colour: Float[Array, "sources bands"] | None
    transforms: tuple[LappedTransform, ...] = field(metadata={"static": True})
    group_sizes: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        filters: Float[Array, "sources taps channels"],
        transforms: Sequence[LappedTransform],
        shapes: Sequence[Any],
    ) -> "Mixer":
        """For coefficients of these `shapes`, with no colour."""
        responses = jnp.fft.rfft(jnp.swapaxes(filters, 1, 2), shapes[0][-1] * transforms[0].hop)
        return cls(responses, None, tuple(transforms), tuple(shape[1] for shape in shapes))

    @property
    def period(self) -> int:
        return 2 * (self.responses.shape[-1] - 1)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each group's coefficients."""
        groups = zip(self.transforms, self.group_sizes, strict=True)
        return [(transform.parts, size, *transform.shape(self.period)) for transform, size in groups]

    def groups(self, per_source: Array) -> list[Array]:
        return jnp.split(per_source, np.cumsum(self.group_sizes)[:-1])

    def mix(self, coefficients: Coefficients) -> Signals:
        return jnp.fft.irfft(self.mix_spectra(self.synthesise(coefficients)))

    def adjoint(self, signals: Signals) -> Coefficients:
        spectra = jnp.fft.rfft(signals)
        return self.analyse(add_up(a.conj() * x for a, x in zip(self.responses.swapaxes(0, 1), spectra, strict=True)))

    def sources(self, coefficients: Coefficients) -> Float[Array, "sources period"]:
        return jnp.fft.irfft(self.synthesise(coefficients))

    def images(self, coefficients: Coefficients) -> Float[Array, "sources channels period"]:
        return jnp.fft.irfft(self.responses * self.synthesise(coefficients)[:, None])

    def mix_spectra(self, spectra: Spectra) -> Complex[Array, "channels bins"]:
        return add_up(a * s for a, s in zip(self.responses, spectra, strict=True))

    def synthesise(self, coefficients: Coefficients) -> Spectra:
        """The FFT of the dry sources."""
        groups = zip(self.transforms, coefficients, self.coefficient_gains(), strict=True)
        signals = jnp.concatenate([transform.synthesise(group / gain) for transform, group, gain in groups])
        return jnp.fft.rfft(signals) * self.bin_gains()

    def analyse(self, spectra: Spectra) -> Coefficients:
        """The adjoint of `synthesise`."""
        signals = self.groups(jnp.fft.irfft(spectra * self.bin_gains()))
        groups = zip(self.transforms, signals, self.coefficient_gains(), strict=True)
        return tuple(transform.analyse(group) / gain for transform, group, gain in groups)

    def coefficient_gains(self) -> list[Float[Array, "sources frequencies 1"] | float]:
        if self.colour is None:
            return [1.0] * len(self.transforms)
        groups = zip(self.transforms, self.groups(self.colour), strict=True)
        return [interpolate(colour, transform.frequencies)[..., None] for transform, colour in groups]

    def bin_gains(self) -> Float[Array, "sources bins"] | float:
        return 1.0 if self.colour is None else bands_to_bins(self.colour, self.period)


def bands_to_bins(values: Float[Array, "*batch bands"], period: int) -> Float[Array, "*batch bins"]:
    """Interpolate from equal bands to the bins of a real FFT."""
    return jnp.concatenate([interpolate(values, period // 2), values[..., -1:]], axis=-1)
