"""Go on from a fit with NumPyro's own tools."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.distributions import constraints

from audiobayes.inference.driver import Fit
from audiobayes.inference.impulses.posterior import impulse_posterior


def fixed_model(fit: Fit) -> Callable[[], None]:
    """The fit's model on its data, with every parameter held at its estimate, so that only latent sites are free."""
    return functools.partial(fit.program.holding, fit.params)


def impulse_guide(fit: Fit) -> Callable[[], None]:
    """A NumPyro guide for `fixed_model(fit)`, for `SVI` or `Predictive`.

    It is log-normal, and starts with the mean and variance of the fit's log impulses, whichever engine found them.
    """
    sites = impulse_posterior(fit.inferred).e_step.found
    values, probabilities = jax.device_get(fit.state.nodes)
    mean = np.broadcast_to(np.sum(probabilities * np.log(values), axis=0), (sites.rows, sites.shape[-1]))
    spread = np.sqrt(np.sum(probabilities * (np.log(values) - mean) ** 2, axis=0) + 1e-8)
    names = {axis: name for name, _, axis in fit.program.outline[sites.impulse]["plates"]}

    def guide() -> None:
        location = numpyro.param(f"{sites.impulse}/location", mean)
        scale = numpyro.param(f"{sites.impulse}/scale", spread, constraint=constraints.positive)
        with (
            numpyro.plate(names.get(-1, "time"), sites.shape[-1], dim=-1),
            numpyro.plate(names.get(-2, "band"), sites.rows, dim=-2),
        ):
            numpyro.sample(sites.impulse, distributions.LogNormal(location, scale))

    return guide
