"""The scale of stable noise, measured in the pauses."""

import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.distributions.log_grid import LOG_GRID, log_masses
from audiobayes.models.impulses import stable


def noise_scale(
    power: Float[np.ndarray, "frequencies frames"], alpha: float, channels: int
) -> Float[np.ndarray, "frequencies 1"]:
    """Fontaine et al.'s eq. 17, made consistent: the median power, over that of stable noise of unit scale."""
    median = np.median(power, axis=1, keepdims=True) if power.size else np.ones((len(power), 1), np.float32)
    return (median + 1e-9 * median.mean() + 1e-12) / _unit_median(alpha, channels)


@functools.cache
def _unit_median(alpha: float, channels: int) -> float:
    """Given the impulse, the summed power has a gamma law. Average its distribution function over the impulse."""
    masses = (
        np.exp(compiled()(log_masses)(stable(alpha))) if alpha < 2 else np.eye(len(LOG_GRID))[np.abs(LOG_GRID).argmin()]
    )
    powers = np.geomspace(0.05, 500, 100)
    below = special.gammainc(channels, channels * powers[:, None] * np.exp(-LOG_GRID)) @ masses / masses.sum()
    return float(np.interp(0.5, below, powers))
