"""Take the arrays out of nested values, distributions among them, and put others back in."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform


@dataclass(frozen=True)
class Slot:
    """Stands in an outline for an array. One array in two places has one slot."""

    index: int
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Outline:
    """A value with slots for its arrays. Two are equal if they have the same classes, shapes and constants."""

    description: tuple[Any, ...]  # functions, classes and text
    skeleton: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Outline) and self.description == other.description

    def __hash__(self) -> int:
        return hash(self.description)


def split(value: Any, numbers_too: bool = False) -> tuple[Outline, list[Any]]:
    """The outline and the arrays. With `numbers_too`, a distribution's plain floats count as arrays."""
    arrays: list[Any] = []
    slots: dict[int, Slot] = {}
    description: list[Any] = []

    def take(leaf: Any, owner: Any) -> Any:
        if isinstance(leaf, np.ndarray | jax.Array):
            leaf = slots.get(id(leaf)) or slots.setdefault(id(leaf), add(leaf))
        elif isinstance(leaf, weakref.ref):  # a transform's note of its inverse
            leaf = None
        elif numbers_too and isinstance(leaf, float | np.floating) and isinstance(owner, Distribution):
            leaf = add(leaf)
        description.extend([leaf] if isinstance(leaf, FunctionType | type) else [type(leaf), repr(leaf)])
        return leaf

    def add(array: Any) -> Slot:
        arrays.append(array)
        return Slot(len(arrays) - 1, np.shape(array), jax.typeof(array).dtype)

    skeleton = _rebuild(value, take, description.append)
    return Outline(tuple(description), skeleton), arrays


def fill(skeleton: Any, arrays: Any) -> Any:
    """`arrays` is indexed by slot."""
    return _rebuild(skeleton, lambda leaf, _: arrays[leaf.index] if isinstance(leaf, Slot) else leaf)


def slots_in(skeleton: Any) -> list[Slot]:
    """Every slot, as often as it appears."""
    leaves: list[Any] = []
    _rebuild(skeleton, lambda leaf, _: leaves.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return [leaf for leaf in leaves if isinstance(leaf, Slot)]


def _rebuild(
    value: Any, change: Callable[[Any, Any], Any], note: Callable[[Any], None] = lambda _: None, owner: Any = None
) -> Any:
    """`jax.tree.map` that also opens partials, and keeps the fields that a distribution's author did not declare."""

    def visit(node: Any) -> Any:
        if not isinstance(node, opened):
            return change(node, owner)
        note(type(node))
        if isinstance(node, functools.partial):
            function, args, keywords = _rebuild((node.func, node.args, node.keywords), change, note)
            return functools.partial(function, *args, **keywords)
        fields = _rebuild(vars(node), change, note, node)
        if not isinstance(node, Distribution) and all(fields[name] is vars(node)[name] for name in fields):
            return node  # `constraints.positive` and its like are known by identity
        twin = object.__new__(type(node))
        vars(twin).update(fields)
        return twin

    opened = Distribution, Constraint, Transform, functools.partial
    leaves, layout = jax.tree.flatten(value, is_leaf=lambda node: isinstance(node, opened))
    note(str(layout))
    return jax.tree.unflatten(layout, [visit(leaf) for leaf in leaves])
