"""The distribution of microphone signals, given the sources' time-frequency coefficients."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Normal, constraints

from audiobayes.audio.convolution import Mixer, period_for
from audiobayes.audio.lapped import LappedTransform
from audiobayes.models.distributions.sources import Mixture, Sources

type Filters = Float[Array, "sources taps channels"]


def coefficient_shapes(samples: int, filters: Filters, transforms: Sequence[LappedTransform]) -> list[tuple[int, ...]]:
    """(parts, sources, frequencies, frames) for one transform that all sources share, or for one transform each.

    The frames run past the recording by at least the filters' length. Time is circular, so these last frames also
    stand for whatever sounded just before the recording began.
    """
    sources, taps, _ = filters.shape[-3:]
    if len(transforms) not in (1, sources):
        raise ValueError(f"give one transform or one for each of the {sources} sources, not {len(transforms)}")
    period = period_for(samples + taps, transforms)
    return [(each.parts, sources // len(transforms), *each.shape(period)) for each in transforms]


class ConvolutiveMixture(Mixture):
    """`x[t, i] ~ N(sum_j (filters[j, :, i] * synthesise(s_j))[t], noise_variance[i])`, for `t < samples`.

    `coefficients` holds an array for each of `transforms`, shaped as `coefficient_shapes` says.
    Where `noise_variance` is a `numpyro.param` the engines learn it in closed form.
    """

    support = constraints.real
    pytree_data_fields = ("coefficients", "filters", "noise_variance")
    pytree_aux_fields = ("transforms",)

    def __init__(
        self,
        coefficients: Sequence[Array],
        transforms: Sequence[LappedTransform],
        filters: Filters,
        noise_variance: ArrayLike,
        samples: int,
    ) -> None:
        self.coefficients, self.transforms = tuple(coefficients), tuple(transforms)
        self.filters, self.noise_variance = filters, noise_variance
        channels, needed = filters.shape[-1], coefficient_shapes(samples, filters, transforms)
        if (given := [group.shape[-4:] for group in coefficients]) != needed:
            raise ValueError(f"the coefficients are shaped {given} but must be {needed}")
        if np.shape(noise_variance)[-1:] not in ((), (1,), (channels,)):
            raise ValueError(f"give one noise variance or one for each channel, not {np.shape(noise_variance)}")
        batches = [*(group.shape[:-4] for group in coefficients), filters.shape[:-3], np.shape(noise_variance)[:-2]]
        super().__init__((*jnp.broadcast_shapes(*batches), samples, channels))

    @property
    def mixer(self) -> Mixer:
        return Mixer.of(self.filters, self.transforms, [group.shape for group in self.coefficients])

    @property
    def mean(self) -> Float[Array, "*batch samples channels"]:
        def mix(filters: Filters, *groups: Array) -> Array:
            mixer = Mixer.of(filters, self.transforms, [group.shape for group in groups])
            return mixer.mix(groups).T[: self.batch_shape[-2]]

        groups = ",".join(f"(p{n},j{n},f{n},n{n})" for n in range(len(self.coefficients)))
        return jnp.vectorize(mix, signature=f"(j,l,i),{groups}->(t,i)")(self.filters, *self.coefficients)

    def sources(self, value: Array, observed: Array, key: PRNGKeyArray | None = None, white: Any = None) -> Sources:
        """The coefficients decide them."""
        return Sources(self.mixer.images(self.coefficients).mT, self.mixer.sources(self.coefficients))

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return self.mean + jnp.sqrt(self.noise_variance) * jax.random.normal(key, self.shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        return Normal(self.mean, jnp.sqrt(self.noise_variance)).log_prob(value)
