"""A NumPyro model bound to its arguments: the only place that engines get priors and variances from."""

import functools
import math
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, PyTree, Scalar
from numpyro import handlers

from audiobayes.inference.tracing.compilation import KEPT, compiled
from audiobayes.inference.tracing.outlines import Outline, fill, split
from audiobayes.inference.tracing.recording import Form, record_model, shape_of
from audiobayes.inference.tracing.sites import Site, Trace, is_latent, is_observed, is_parameter, unwrap
from audiobayes.inference.tracing.snapshots import Snapshot
from audiobayes.inference.tracing.tape import Constants

type Values = dict[str, PyTree]


class UnsupportedModel(ValueError):
    """The engine would give a wrong answer for this model. The message names the site and says why."""


class OtherFamily(UnsupportedModel):
    """The model observes nothing of the kind that the engine is for."""


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """What the model computed when it was bound. Nothing that happens to the function later can change that."""

    arrays: list[Array]  # among the arguments
    mask: Bool[Array, "..."] | None  # false where the observation is missing or held out
    constants: tuple[Constants, Constants]  # that the form's two tapes read
    form: Form
    # These three are left behind on the way into `jit`.
    source: Snapshot = field(default_factory=lambda: Snapshot(None))  # the outline of `(args, kwargs, model)`
    name: str = "model"
    is_built_in: bool = False  # whether the model and all its parts are the library's own

    @classmethod
    def bind(
        cls, model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], mask: Any = None
    ) -> "Program":
        if isinstance(model, Program) and mask is None:
            return model
        outline, arrays = split((args, kwargs, model))
        arrays, mask = _copied((arrays, None if mask is None else np.asarray(mask, bool)))
        code = [each for each in outline.description if not isinstance(each, str)]
        built_in = all(map(_is_the_librarys, code))
        shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), (tuple(arrays), mask))
        form, constants = (_record_once if built_in else _record)(outline, shapes[0], shapes[1], jnp.result_type(float))
        source = Snapshot(None, outline.skeleton) if built_in else Snapshot.of(outline.skeleton, *code)
        while isinstance(model, functools.partial):
            model = model.func
        return cls(arrays, mask, constants, form, source, getattr(model, "__name__", "model"), built_in)

    @property
    def call(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """The model, its positional arguments and its keyword arguments, as they were when it was bound."""
        args, kwargs, model = fill(self.source.restore(), self.arrays)
        return model, args, kwargs

    def with_data(self, data: Array) -> Self:
        """The same model with other `data` in place of its first array, which is the recording or its spectrum."""
        return replace(self, arrays=[jnp.asarray(data, self.arrays[0].dtype), *self.arrays[1:]])

    @property
    def outline(self) -> Trace:
        """The trace with a `Slot` for each array: enough to tell names, classes and shapes."""
        return self.form.sites.outline.skeleton

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name, site in self.outline.items() if is_parameter(site))

    @property
    def latents(self) -> tuple[str, ...]:
        return tuple(name for name, site in self.outline.items() if is_latent(site))

    @property
    def observed(self) -> tuple[str, ...]:
        return tuple(name for name, site in self.outline.items() if is_observed(site))

    @property
    def sampled(self) -> tuple[str, ...]:
        """Every site with a density, factors too."""
        return tuple(name for name, site in self.outline.items() if site["type"] == "sample")

    @property
    def size(self) -> int:
        """How many numbers are observed, or 1."""
        return max(1, sum(math.prod(self.outline[name]["value"].shape) for name in self.observed))

    def readers(self, names: Collection[str]) -> tuple[str, ...]:
        """The sites whose density involves any of these."""
        return tuple(name for name in self.sampled if not self.reads(self.outline[name]["terms"]).isdisjoint(names))

    def observing(self, kind: type) -> str:
        """The one site that observes a distribution of this kind."""
        names = [name for name in self.observed if isinstance(unwrap(self.outline[name]), kind)]
        if len(names) != 1:
            error = UnsupportedModel if names else OtherFamily
            raise error(f"site '{', '.join(self.observed)}' must be one observed {kind.__name__}, with linear sources")
        return names[0]

    def start(self, names: Collection[str], seed: int | Array = 0) -> Values:
        """The starting values of these parameters or latent sites."""
        part = {name: self.form.start.outline.skeleton[name] for name in names}
        return self.form.start.replay(part, self.constants[0], [*self._data, jax.random.key(seed)]) if part else {}

    def starts_at_random(self) -> bool:
        return self.form.start.needs([self.form.start.outline.skeleton[name] for name in self.parameters])[-1]

    def reads(self, part: Any) -> frozenset[str]:
        """The parameters and latent sites that a part of the outline is computed from."""
        owners = [name for name, each in sorted(self.shapes.items()) for _ in jax.tree.leaves(each)]
        return frozenset(
            name for name, used in zip(owners[::-1], self.form.sites.needs(part)[::-1], strict=False) if used
        )

    def evaluate(self, part: Any, values: Values) -> Any:
        """A part of the outline at `values`. Whatever they leave out takes its starting value."""
        needed = self.reads(part)
        values = self.start(needed - set(values)) | values

        def leaves(name: str) -> list[Any]:
            shapes = self.shapes[name]
            return jax.tree.leaves(jax.tree.map(_conform, shapes, values[name]) if name in needed else shapes)

        inputs = [leaf for name in sorted(self.shapes) for leaf in leaves(name)]
        return self.form.sites.replay(part, self.constants[1], [*self._data, *inputs])

    def site(self, name: str, values: Values) -> Site:
        return self.evaluate({key: each for key, each in self.outline[name].items() if key != "terms"}, values)

    def trace(self, values: Values) -> Trace:
        """The model's sites at `values`."""
        return {name: self.site(name, values) for name in self.outline}

    def terms(self, values: Values, names: Collection[str]) -> dict[str, Array]:
        """The log density of each element of these sites."""
        return self.evaluate({name: self.outline[name]["terms"] for name in names}, values)

    def terms_given(self, params: Values, names: Collection[str]) -> Callable[[Values], dict[str, Array]]:
        """`terms` as a function of the latent sites, with all that does not involve them worked out beforehand."""
        known, latents = self.conformed(params), sorted(self.latents)
        inputs = [
            leaf
            for name in sorted(self.shapes)
            for leaf in ([None] if name in latents else jax.tree.leaves(known[name]))
        ]
        rest = self.form.sites.staged(
            {n: self.outline[n]["terms"] for n in names}, self.constants[1], [*self._data, *inputs]
        )
        return lambda values: rest([_conform(self.shapes[name], values[name]) for name in latents])

    def conformed(self, values: Values) -> Values:
        """With the types and shapes that the model's sites have."""
        return {name: jax.tree.map(_conform, self.shapes[name], each) for name, each in values.items()}

    def log_density(self, values: Values, without: Collection[str] = ()) -> Scalar:
        """The sum over sample sites and factors, leaving out those named."""
        terms = self.terms(values, [name for name in self.sampled if name not in without])
        return sum((each.sum() for each in terms.values()), jnp.zeros(()))

    def holding(self, params: Values) -> None:
        """Run as a NumPyro model in which only the latent sites are free."""
        with handlers.block(hide_fn=lambda site: site["type"] == "param"), handlers.substitute(data=params):
            handlers.condition(self, params)()

    def __call__(self) -> None:
        """A program is itself a NumPyro model, with no arguments."""
        values: Values = {}
        for name in self.outline:
            site = self.site(name, values)
            if site["type"] == "param":
                values[name] = numpyro.param(name, site["value"], **site["kwargs"])
            elif site["type"] == "deterministic" or not (site["is_observed"] or name in self.shapes):
                numpyro.deterministic(name, site["value"])
            else:
                values[name] = self._sample(site, values)

    def _sample(self, site: Site, values: Values) -> Array:
        name, law = site["name"], site["fn"]
        if name in self.reads(self.outline[name]["fn"]):  # a chain from `scan`, whose law needs its value
            value = numpyro.sample(name, law.mask(False))
            numpyro.factor(f"{name}/density", self.terms(values | {name: value}, [name])[name].sum())
            return value
        with ExitStack() as stack:
            for plate, size, axis in site["plates"]:
                stack.enter_context(numpyro.plate(plate, size, dim=axis))
            if site["scale"] is not None:
                stack.enter_context(handlers.scale(scale=site["scale"]))
            observed = site["value"] if site["is_observed"] else None
            return numpyro.sample(name, law, obs=observed, infer=dict.fromkeys(site["infer"], site["value"]))

    @property
    def _data(self) -> list[Array]:
        return self.arrays if self.mask is None else [*self.arrays, self.mask]

    @property
    def shapes(self) -> Values:
        """Of each parameter and latent site."""
        return jax.tree.map(shape_of, self.form.start.outline.skeleton)

    def tree_flatten(self) -> tuple[Any, Form]:
        return (self.arrays, self.mask, self.constants), self.form

    @classmethod
    def tree_unflatten(cls, form: Form, children: Any) -> "Program":
        return cls(*children, form)  # type: ignore[call-arg]

    def __reduce__(self) -> tuple[Any, ...]:
        return _bind_again, (self.source, jax.device_get(self.arrays), jax.device_get(self.mask))


def starting_params(program: Program, seed: int, given: Values) -> Values:
    if unknown := sorted(set(given) - set(program.parameters)):
        raise ValueError(f"the model has no parameters named {unknown}; it has {sorted(program.parameters)}")
    return _start(program, np.uint32(seed), _copied(given))


@compiled()
def _start(program: Program, seed: Array, given: Values) -> Values:
    missing = program.start([name for name in program.parameters if name not in given], seed)
    return program.conformed(missing | given)


def _record(outline: Outline, arrays: tuple[Any, ...], mask: Any, precision: Any) -> tuple[Form, Any]:
    form, constants = record_model(outline.skeleton, list(arrays), mask)
    return form, tuple((numbers, _copied(found)) for numbers, found in constants)


_record_once = functools.lru_cache(KEPT)(_record)  # the library's own models read nothing that could change


def _bind_again(source: Snapshot, arrays: list[Any], mask: Any) -> Program:
    args, kwargs, model = fill(source.restore(), arrays)
    return Program.bind(model, args, kwargs, mask)


def _copied(tree: PyTree) -> PyTree:
    """JAX may share a NumPy array's memory, which its owner is free to change."""
    with jax.core.eval_context():  # or under `jit` they would be tracers, and be cached as such
        return jax.tree.map(lambda each: each if isinstance(each, jax.Array) else jax.device_put(np.array(each)), tree)


def _conform(shape: jax.ShapeDtypeStruct, value: Any) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, shape.dtype), shape.shape)


def _is_the_librarys(code: Any) -> bool:
    plain = code in (bool, int, float, str, functools.partial)
    return plain or str(getattr(code, "__module__", "")).partition(".")[0] in ("audiobayes", "numpyro")
