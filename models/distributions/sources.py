"""What a distribution of mixtures can say about the sources in one."""

from typing import Any, NamedTuple, Self

from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution


class Sources(NamedTuple):
    """In the observation's own domain, with the sources along the first axis. What a model lacks is None."""

    images: Any = None  # as the microphones hear them
    dry: Any = None
    coefficients: Any = None  # in a lapped transform, where there are no images

    def first(self, count: int) -> "Sources":
        if self.images is not None and len(self.images) < count:
            raise ValueError(f"{count} sources were asked for, but the model has {len(self.images)}")
        return Sources(*(each if each is None else each[:count] for each in self[:2]), self.coefficients)  # type: ignore[call-arg]


class Mixture(Distribution):
    """A sum of sources, which can be told apart again given its value."""

    def sources(self, value: Array, observed: Array, key: PRNGKeyArray | None = None, white: Any = None) -> Sources:
        """Their mean given the `observed` part of `value`, or with a `key` a draw."""
        raise NotImplementedError

    def hearing(self, other: Self) -> Self:
        """The same filter for another signal, at which the model gave the `other` distribution."""
        return self
