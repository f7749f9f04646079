"""What a file keeps of a fit: the model's name and arguments, the estimates, the plan and the posterior."""

import dataclasses
import functools
import importlib
import inspect
import os
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpyro import distributions

from audiobayes import models
from audiobayes.audio.lapped import MDCT, OFSTFT
from audiobayes.inference.convolutive.mean_field import ConvolutiveMeanField
from audiobayes.inference.convolutive.sparse_mode import SparseMode
from audiobayes.inference.e_step import EStep
from audiobayes.inference.general.engines import Variational
from audiobayes.inference.impulses.mean_field import ImpulseMeanField
from audiobayes.inference.impulses.quadrature import FineQuadrature
from audiobayes.inference.impulses.warm_up import NoImpulses
from audiobayes.inference.m_step import MStep
from audiobayes.inference.metropolis import GridMetropolis, MetropolisHastings, PriorMetropolis
from audiobayes.inference.planning import ENGINES, Plan
from audiobayes.inference.posterior import Posterior
from audiobayes.inference.program import Program, Values, starting_params
from audiobayes.inference.saving.archive import Archive, Unsaveable
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.inference.tracing.sites import site_weight, unwrap

SET_BY_PREPARE = "sites", "owned", "found", "prior_is_fitted", "gaussian", "identity", "has_gaps", "blocks"
OTHER_ENGINES = ConvolutiveMeanField, FineQuadrature, ImpulseMeanField, MetropolisHastings, NoImpulses, SparseMode


@functools.cache
def vocabulary() -> dict[str, Any]:
    """All that a saved fit may name: this library's models and engines, and NumPyro's distributions."""
    laws = {
        f"numpyro.{name}": law
        for name, law in vars(distributions).items()
        if isinstance(law, type) and issubclass(law, distributions.Distribution)
    }
    modules = [
        importlib.import_module(each.name) for each in pkgutil.walk_packages(models.__path__, "audiobayes.models.")
    ]
    defined = {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if callable(member) and getattr(member, "__module__", "") == module.__name__ and not name.startswith("_")
    }
    others = *map(type, ENGINES), *OTHER_ENGINES, Variational, GridMetropolis, PriorMetropolis, MDCT, OFSTFT
    return laws | defined | {each.__name__: each for each in others}


def save_fit(posterior: Posterior, plan: Plan, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    archive = Archive(vocabulary())
    archive.write(path, {"fit": archive.encode(fit_parts(posterior, plan), "fit")}, overwrite)


def fit_parts(posterior: Posterior, plan: Plan) -> dict[str, Any]:
    program, params = posterior.program, posterior.params
    model, args, kwargs = program.call
    parts: dict[str, Any] = {"args": args, "kwargs": kwargs, "mask": program.mask, "history": posterior.history}
    parts |= {
        "params": jax.tree.leaves(params),
        "posterior": posterior.arrays(),
        "plan": (plan.sites, plan.passed_over),
    }
    if can_save(model):
        parts["model"] = _with_defaults(model, args, kwargs)
    else:  # the caller must supply it again, and its density tells whether it is the same
        parts["own_model"] = {"name": program.name, "log_density": float(_log_density(program, params, None))}
    if can_save(params):
        parts["params"] = params
    return parts | engine_parts(posterior.e_step)


def rebuilt_fit(parts: dict[str, Any], model: Callable[..., Any] | None) -> tuple[Any, ...]:
    """The fields of a `Fit`. Nothing is checked or planned again: the file says what was done."""
    own = parts.get("own_model")
    if own and model is None:
        raise ValueError(f"this fit used a model of your own, {own['name']!r}: pass it as load(path, model=...)")
    if model is not None and not own:
        raise ValueError("this fit used one of the library's models, which the file names: load it without `model`")
    program = Program.bind(model or parts["model"], parts["args"], parts["kwargs"], parts["mask"])
    if "plan" not in parts:
        parts = _from_version_1(parts, program)
    shapes, saved = {name: program.shapes[name] for name in program.parameters}, jax.tree.leaves(parts["params"])
    fits = [each.shape for each in jax.tree.leaves(shapes)] == [np.shape(each) for each in saved]
    params = starting_params(program, 0, jax.tree.unflatten(jax.tree.structure(shapes), saved)) if fits else {}
    if own and not (fits and _is_same(program, params, own["log_density"], parts.get("at"))):
        raise ValueError(
            f"the model differs from the one that was fitted, {own['name']!r}: pass it with the same settings"
        )
    known = {field.name for field in dataclasses.fields(parts["engine"])}
    e_step = parts["engine"](**{name: each for name, each in parts["settings"].items() if name in known})
    e_step = e_step.prepare(program, params)
    fresh = e_step.posterior(e_step, program, params, e_step.kept(_fresh_state(e_step, program, params)), {})
    plan = Plan(e_step, MStep(), *(parts.get("plan") or (e_step.explain(program), {})))
    return program, plan, params, fresh.restored(jax.device_put(parts["posterior"])), parts["history"]


def can_save(value: Any) -> bool:
    try:
        Archive(vocabulary()).encode(value, "")
    except Unsaveable:
        return False
    return True


def _from_version_1(parts: dict[str, Any], program: Program) -> dict[str, Any]:
    """The splitting engines' colour was a parameter, and a model was known by its density with every latent at 1."""
    params, arrays = dict(parts["params"]), dict(parts.get("posterior", {}))
    colour = None if "colour" in program.parameters or "mean" not in arrays else params.pop("colour", None)
    arrays |= {
        name: each for name, each in (("colour", colour), ("covariances", parts.get("covariances"))) if each is not None
    }
    ones = {name: np.ones(program.shapes[name].shape) for name in program.latents}
    return parts | {"params": params, "posterior": arrays, "at": (ones, colour)}


def _is_same(program: Program, params: Values, log_density: float, at: Any) -> bool:
    return bool(np.isclose(_log_density(program, params, at), log_density, rtol=1e-4, equal_nan=True))


def engine_parts(e_step: EStep) -> dict[str, Any]:
    """An engine of the user's own is recorded as the first of ours that reads the same posterior."""
    changed = [field.name for field in dataclasses.fields(e_step) if getattr(e_step, field.name) != field.default]
    settings = {name: getattr(e_step, name) for name in changed if name not in SET_BY_PREPARE}
    if can_save(type(e_step)):
        return {"engine": type(e_step), "settings": {name: each for name, each in settings.items() if can_save(each)}}
    for engine in ENGINES:
        if engine.posterior is e_step.posterior and engine.posterior is not Posterior:
            return {"engine": type(engine), "settings": {}}
    return {"engine": type(e_step), "settings": settings}


def _with_defaults(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """Spell out the defaults, which a later release may change."""
    signature = inspect.signature(model)
    given = signature.bind(*args, **kwargs).arguments
    defaults = {n: each.default for n, each in signature.parameters.items() if each.default is not each.empty}
    return functools.partial(model, **{n: each for n, each in defaults.items() if n not in given and can_save(each)})


@compiled()
def _log_density(program: Program, params: Values, at: Any) -> jax.Array:
    latents, colour = at or ({}, None)
    if colour is None:
        return program.log_density(params | latents)
    site = program.site(name := program.observing(models.ConvolutiveMixture), params | latents)
    law = unwrap(site)
    mean = replace(law.mixer, colour=colour).mix(law.coefficients).T[: len(site["value"])]
    terms = site_weight(site) * distributions.Normal(mean, law.noise_variance**0.5).log_prob(site["value"])
    return terms.sum() + program.log_density(params | latents, without=[name])


@compiled(0)
def _fresh_state(e_step: EStep, program: Program, params: Values) -> Any:
    return e_step.init(program, params, jax.random.key(0))
