"""The posterior over a model's impulses, in the form that every impulse engine shares."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpyro.distributions import Distribution

from audiobayes.audio.arrays import add_up
from audiobayes.models.distributions.complex_gaussian import Bins, ChannelBins, log_density

type Impulses = Float[Array, "bands frames"]


class ImpulseTarget(NamedTuple):
    """Independent impulses, one per band and frame. In the diagonal basis the variance is `base + impulse * slope`."""

    power: ChannelBins  # of the observation
    base: ChannelBins
    slope: ChannelBins
    weight: Bins  # from masks and tempering
    membership: Float[Array, "bands frequencies"] | None  # None where each bin has its own impulse
    prior: Distribution | None  # None for a Gaussian model

    @property
    def shape(self) -> tuple[int, int]:
        frequencies, frames = self.weight.shape
        return frequencies if self.membership is None else len(self.membership), frames

    def spread(self, impulse: Impulses) -> Bins:
        """Each bin's impulse."""
        if self.membership is None or len(impulse) == 1:
            return impulse
        return impulse[self.membership.argmax(0)]

    def pool(self, terms: Bins) -> Impulses:
        """The weighted sum over each impulse's bins."""
        return terms * self.weight if self.membership is None else self.membership @ (terms * self.weight)

    def is_heard(self) -> Bool[Array, "bands frames"]:
        """Whether any of an impulse's bins is observed."""
        return self.pool(jnp.ones_like(self.weight)) > 0

    def variance(self, impulse: Impulses) -> ChannelBins:
        return self.base + self.spread(impulse)[:, None] * self.slope

    def log_likelihood(self, impulse: Impulses) -> Impulses:
        """Up to a term that does not involve the impulse."""
        # Splitting the channels first lets the compiler vectorise this, the innermost loop, five times better.
        channels = zip(*(jnp.unstack(each, axis=1) for each in (self.power, self.base, self.slope)), strict=True)
        spread = self.spread(impulse)
        return self.pool(add_up(log_density(power, base + spread * slope) for power, base, slope in channels))
