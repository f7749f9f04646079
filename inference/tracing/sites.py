"""What kind of thing each site of a NumPyro trace is, and what is inside its wrappers."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array
from numpyro.distributions import (
    Delta,
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    Unit,
    constraints,
)

type Site = dict[str, Any]
type Trace = dict[str, Site]


def is_parameter(site: Site) -> bool:
    """Whether the driver seeks one best value for the site."""
    return site["type"] == "param" or (_is_unobserved(site) and "start" in site["infer"])


def is_latent(site: Site) -> bool:
    """Whether an E-step must integrate the site out."""
    return _is_unobserved(site) and not is_parameter(site) and not isinstance(unwrap(site), Delta)


def is_observed(site: Site) -> bool:
    """A `factor` is not an observation."""
    return site["type"] == "sample" and site["is_observed"] and not isinstance(unwrap(site), Unit)


def constraint_of(site: Site) -> constraints.Constraint:
    return site["kwargs"].get("constraint", constraints.real) if site["type"] == "param" else site["fn"].support


def elementwise(constraint: constraints.Constraint) -> constraints.Constraint:
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def is_positive(constraint: constraints.Constraint) -> bool:
    """Whether it allows the positive numbers, all of them."""
    lower = getattr(elementwise(constraint), "lower_bound", None)
    bounded = hasattr(elementwise(constraint), "upper_bound") or constraint.is_discrete
    return isinstance(lower, int | float) and lower == 0 and not bounded


def layers(site: Site) -> list[Distribution]:
    """The site's distribution, and then what is left as each wrapper of a plate, mask or `to_event` comes off."""
    found = [site["fn"]]
    while type(found[-1]) in (ExpandedDistribution, MaskedDistribution, Independent):
        found.append(found[-1].base_dist)
    return found


def unwrap(site: Site) -> Any:
    return layers(site)[-1]


def masks_of(site: Site) -> list[Any]:
    """Each mask, with the number of the distribution's axes that `to_event` has hidden from it."""
    events = unwrap(site).event_dim
    return [(law._mask, law.event_dim - events) for law in layers(site) if type(law) is MaskedDistribution]


def site_weight(site: Site) -> Array:
    """How much each element of the unwrapped distribution counts, after masks and `handlers.scale`."""
    shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
    weight = jnp.ones(shape[: len(shape) - unwrap(site).event_dim])
    scale = (1.0 if site["scale"] is None else site["scale"]), site["fn"].event_dim - unwrap(site).event_dim
    for factor, hidden in (*masks_of(site), scale):
        weight *= jnp.reshape(factor, (*jnp.shape(factor), *[1] * hidden))
    return weight


def _is_unobserved(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]
