"""Run a model function under NumPyro's handlers, twice, and keep tapes of it: its start, and its sites."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Delta, ExpandedDistribution, GaussianRandomWalk, Independent, Normal, biject_to

from audiobayes.inference.tracing.outlines import Slot, fill
from audiobayes.inference.tracing.sites import Site, Trace, is_latent, is_observed, is_parameter, unwrap
from audiobayes.inference.tracing.tape import Constants, Tape, record

HANDLERS = threading.RLock()  # NumPyro keeps one stack of handlers for all threads


class Form(NamedTuple):
    """All that a model computes. Its inputs are the arrays among its arguments, the mask, and then what follows."""

    start: Tape  # from a random key to a value for each parameter and latent site
    sites: Tape  # from those values to the trace, in which each sample site also has its log density as `terms`


def record_model(call: Any, arrays: list[Any], mask: Any) -> tuple[Form, tuple[Constants, Constants]]:
    """`call` is the outline of `(args, kwargs, model)`."""

    def run(arrays: list[Any], key: Any, choose: Callable[[Site], Any]) -> Trace:
        args, kwargs, model = fill(call, arrays)
        return handlers.trace(handlers.substitute(handlers.seed(model, key), substitute_fn=choose)).get_trace(
            *args, **kwargs
        )

    def start(arrays: list[Any], mask: Any, key: Any) -> dict[str, Any]:
        trace = run(arrays, key, _starting_value)
        params = {name: jax.tree.map(_inexact, site["value"]) for name, site in trace.items() if is_parameter(site)}
        return params | {name: site["value"] for name, site in trace.items() if is_latent(site)}

    def sites(arrays: list[Any], mask: Any, values: dict[str, Any]) -> Trace:
        def choose(site: Site) -> Any:
            free = site["type"] in ("param", "sample") and site["name"] in values
            return values[site["name"]] if free else _starting_value(site)

        trace = _masked(run(arrays, jax.random.key(0), choose), mask)
        kinds = "param", "sample", "deterministic"
        return OrderedDict((name, _kept(site)) for name, site in trace.items() if site["type"] in kinds)

    with HANDLERS:
        first, start_constants = record(start, arrays, mask, jax.eval_shape(jax.random.key, 0))
        second, site_constants = record(sites, arrays, mask, jax.tree.map(shape_of, first.outline.skeleton))
    return Form(first, second), (start_constants, site_constants)


def shape_of(slot: Slot) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(slot.shape, slot.dtype)


def _starting_value(site: Site) -> Any:
    """A latent variable starts in the middle of its support: at 1 if it is positive, and at 0 if it is real."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    shape, law = site["fn"].shape(site["kwargs"]["sample_shape"]), unwrap(site)
    if "start" in site["infer"]:
        start = site["infer"]["start"]
        return start(site["kwargs"]["rng_key"]) if callable(start) else start
    if isinstance(law, Delta):
        return jnp.broadcast_to(law.v, shape)
    if law.support.is_discrete:
        return jnp.asarray(law.support.feasible_like(jnp.zeros(shape, int)), int)
    constrain = biject_to(law.support)
    return constrain(jnp.zeros(constrain.inverse_shape(shape)))


def _masked(trace: Trace, mask: Any) -> Trace:
    """The mask is for the observations that it fits. An observation's batch axes may be hidden by `to_event`."""
    for site in trace.values():
        while site["type"] == "sample" and site["is_observed"] and site["scale"] is None:
            if type(site["fn"]) is not Independent:
                break
            site["fn"] = site["fn"].base_dist
    if mask is None:
        return trace
    fitting = [site for site in trace.values() if is_observed(site) and _fits(mask.shape, site)]
    if not fitting:
        raise ValueError(f"the mask, shaped {mask.shape}, fits none of the model's observations: keep all their frames")
    for site in fitting:
        site["fn"] = site["fn"].mask(mask)
    return trace


def _fits(shape: tuple[int, ...], site: Site) -> bool:
    whole = np.broadcast_shapes(site["fn"].shape(), np.shape(site["value"]))
    batch = whole[: len(whole) - site["fn"].event_dim]
    return len(shape) <= len(batch) and all(
        size in (1, own) for size, own in zip(shape[::-1], batch[::-1], strict=False)
    )


def _kept(site: Site) -> Site:
    kept = {"type": site["type"], "name": site["name"], "value": site["value"]}
    kept["plates"] = [(plate.name, plate.size, plate.dim) for plate in site.get("cond_indep_stack") or []]
    if site["type"] == "param":
        return kept | {"kwargs": {name: each for name, each in site["kwargs"].items() if name == "constraint"}}
    if site["type"] == "deterministic":
        return kept
    law, scale = site["fn"], site["scale"]
    while type(law) is Independent and np.ndim(scale) == 0:
        law = law.base_dist
    kept |= {"fn": site["fn"], "scale": scale, "is_observed": site["is_observed"], "value": jnp.asarray(site["value"])}
    kept["infer"] = {"start": None} if "start" in site["infer"] else {}
    return kept | {"terms": _terms(law, kept["value"]) * (1 if scale is None else scale)}


def _terms(law: Any, value: Any) -> Any:
    """A random walk's are left step by step, so that a block can see which frames they tie together."""
    walk = law.base_dist if type(law) is ExpandedDistribution else law
    if type(walk) is GaussianRandomWalk:
        return Normal(0, jnp.asarray(walk.scale)[..., None]).log_prob(jnp.diff(value, prepend=0))
    return law.log_prob(value)


def _inexact(value: Any) -> Any:
    return jnp.asarray(value).astype(complex if jnp.iscomplexobj(value) else float)
