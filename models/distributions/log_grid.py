"""A fixed grid for integrating over the logarithm of a positive variable."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

# The step is finest at 0, where stable laws peak sharply, and coarse in the far tails.
_PLACES, _STEPS = [-25, -7, -0.6, 0, 0.6, 14, 24, 60], [0.5, 0.06, 0.04, 5e-4, 0.04, 0.04, 0.1, 0.6]


def _grid() -> Float[np.ndarray, " points"]:
    points = [float(_PLACES[0])]
    while points[-1] < _PLACES[-1]:
        points.append(points[-1] + np.interp(points[-1], _PLACES, _STEPS))
    return np.array(points)


LOG_GRID = _grid()


def log_masses(prior: Distribution) -> Float[Array, "points *batch"]:
    """The log probability that `prior` gives to the neighbourhood of each point of `exp(LOG_GRID)`."""
    shape = (-1, *(1,) * len(prior.batch_shape))
    values = jnp.asarray(np.exp(LOG_GRID).reshape(shape))
    inside = prior.support(values)
    log_density = prior.log_prob(jnp.where(inside, values, prior.support.feasible_like(values)))
    heights = jnp.where(inside & ~jnp.isnan(log_density), log_density, -jnp.inf) + LOG_GRID.reshape(shape)
    masses = heights + np.log(np.gradient(LOG_GRID)).reshape(shape)
    # Each end also takes what lies beyond it: a tail that goes on falling as it does there, within what is missing.
    ends, next_in = jnp.maximum(heights[np.array([[0, -1], [1, -2]])], -1e4)
    steps = np.diff(LOG_GRID)[[0, -1]].reshape(shape)
    tails = jnp.exp(ends) / jnp.maximum((next_in - ends) / steps, 1e-3) + 1e-18
    missing = jnp.maximum(1 - jnp.exp(masses).sum(0), 0)
    beyond = jnp.log(tails * jnp.minimum(missing / tails.sum(0), 1) * (tails > 1e-6) + 1e-37)
    return masses.at[np.array([0, -1])].set(jnp.logaddexp(jnp.maximum(masses[np.array([0, -1])], -1e4), beyond))
