"""The one check that every fast engine must pass: is its reading of the model the model's own density?"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from audiobayes.inference.e_step import EStep
from audiobayes.inference.m_step import unconstrain
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.inference.tracing.outlines import slots_in
from audiobayes.inference.tracing.sites import constraint_of, elementwise, unwrap

PARAMETER_SPREAD, LATENT_SPREAD = 0.2, 6.0  # of the probe, on the unconstrained scale
TOLERANCE = 1e-3  # nats for each term, and as a share of it


def check_reading(e_step: EStep, program: Program, params: Values) -> None:
    """Raises `UnsupportedModel` unless the two agree, term by term, away from the starting values."""
    for name in program.latents:
        if name not in e_step.sites:
            raise UnsupportedModel(f"site '{name}' is latent, and this engine does not integrate it out")
        for other in set(program.readers([name])) - set(e_step.sites):
            raise UnsupportedModel(f"site '{name}' also acts through '{other}', which this engine would leave out")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((program, params))):
        return  # a kernel that starts under `jit` cannot see the values
    for name, agrees in jax.device_get(_agreement(e_step, program, params)).items():
        if not agrees:
            latent = ", ".join(f"'{each}'" for each in program.latents)
            raise UnsupportedModel(
                f"the density of site '{name}' is not the one that this engine assumes"
                + (f", given {latent}" if latent else "")
                + ": a subclass, a mask, a scale or a coupling may have changed it"
            )


def probe(program: Program, params: Values, pattern: int = 0, latent_spread: float = LATENT_SPREAD) -> Values:
    """Irregular values of every site, so that a term whose strength starts at zero cannot hide."""
    discrete = [name for name in program.latents if constraint_of(program.outline[name]).is_discrete]
    complex_ = [name for name in params if any(leaf.dtype.kind == "c" for leaf in jax.tree.leaves(params[name]))]
    names = [name for name in (*params, *program.latents) if name not in (*discrete, *complex_)]
    free, constrain = unconstrain(program, params | program.start(program.latents), names)

    def moved(name: str) -> Array:
        size = latent_spread if name not in params and program.shapes[name].size > 1 else PARAMETER_SPREAD
        return jax.tree.map(lambda each: each + size * _irregular(each.shape, f"{name}{pattern}"), free[name])

    # An unconstrained covariance must stay one, so square complex matrices are only scaled.
    values = constrain({name: moved(name) for name in names})
    values |= {name: jax.tree.map(lambda each: _nudged(each, PARAMETER_SPREAD), params[name]) for name in complex_}
    for name in discrete:
        support = elementwise(constraint_of(program.site(name, values)))
        low, high = getattr(support, "lower_bound", 0), getattr(support, "upper_bound", 1)
        place = (_irregular(program.shapes[name].shape, f"{name}{pattern}") + 1) / 2
        values[name] = jnp.minimum(low + place * (high + 1 - low), high).astype(int)
    return jax.lax.optimization_barrier(values)  # or the compiler would run the model itself, very slowly


def only_fills(program: Program, slot: object, site: str, *allowed: object) -> str:
    """The parameter that is passed as it is to one place in `site`, acts nowhere else, and has an allowed constraint.

    Only then does a closed form, which knows that one place, find its best value. Otherwise the name is empty.
    """
    params = (each for each in program.outline.values() if each["type"] == "param" and each["value"] == slot)
    if (param := next(params, None)) is None or not any(constraint_of(param) is each for each in allowed):
        return ""
    law = program.outline[site]
    others = slots_in((unwrap(law), law["value"], law["scale"]))
    others.remove(slot)  # type: ignore[arg-type]
    elsewhere = param["name"] in program.reads(others) or program.readers([param["name"]]) != (site,)
    return "" if elsewhere else param["name"]


@compiled(0)
def _agreement(e_step: EStep, program: Program, params: Values) -> dict[str, Array]:
    values = probe(program, params)
    ours = e_step.reading(program, params, values)
    return {name: _same(ours[name], terms) for name, terms in program.terms(values, ours).items()}


def _same(ours: Array, theirs: Array) -> Array:
    if ours.shape != theirs.shape:  # `to_event` has summed the last axes
        ours = ours.sum(range(theirs.ndim, ours.ndim)) if ours.shape[: theirs.ndim] == theirs.shape else ours * jnp.nan
        ours, theirs = (ours, theirs) if ours.shape == theirs.shape else (ours.sum(), theirs.sum())
    close = jnp.abs(ours - theirs) <= TOLERANCE * (1 + jnp.abs(theirs))
    return jnp.all(close | (~jnp.isfinite(ours) & ~jnp.isfinite(theirs)))


def _irregular(shape: tuple[int, ...], salt: str) -> Array:
    """From -1 to 1, by a hash of each element's place: it compiles much faster than a random generator."""
    bits = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.uint32) + np.uint32(1 + sum(salt.encode()) * 7919)
    for multiplier in (0x9E3779B1, 0x85EBCA77):
        bits = (bits ^ (bits >> 15)) * np.uint32(multiplier)
    return ((bits >> 8).astype(float) / 2**23 - 1).reshape(shape)


def _nudged(value: Array, spread: float) -> Array:
    is_matrix = value.ndim > 1 and value.shape[-1] == value.shape[-2]
    return (1 + spread) * value + (0 if is_matrix else spread * (1 + 1j) / 2 * _irregular(value.shape, ""))
