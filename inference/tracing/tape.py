"""A recording of what a function computes. Replaying it runs none of the function's code, so nothing can change it."""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var, jaxpr_as_fun, subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr, partial_eval_jaxpr_nounits

from audiobayes.inference.tracing.compilation import precise
from audiobayes.inference.tracing.outlines import Outline, fill, slots_in, split

type Constants = tuple[Any, list[Any]]  # the numbers in one vector, and the arrays


@dataclass(frozen=True)
class Tape:
    """Two functions that differ only in their constants make equal tapes, and so share what is compiled."""

    outline: Outline  # of the result
    fingerprint: bytes
    jaxpr: Jaxpr = field(compare=False, repr=False)
    _pruned: dict[frozenset[int], tuple[Jaxpr, list[bool]]] = field(default_factory=dict, compare=False, repr=False)

    def replay(self, part: Any, constants: Constants, inputs: list[Any]) -> Any:
        """Compute a part of the outline, and no more."""
        wanted = frozenset(slot.index for slot in slots_in(part))
        (jaxpr, used), (numbers, arrays) = self._prune(wanted), constants
        given = [numbers[place] for place in range(len(numbers)) if used[place]]
        given += [each for each, needed in zip([*arrays, *inputs], used[len(numbers) :], strict=True) if needed]
        return fill(part, dict(zip(sorted(wanted), jax.core.eval_jaxpr(jaxpr, [], *given), strict=True)))

    def staged(self, part: Any, constants: Constants, inputs: list[Any]) -> Callable[[list[Any]], Any]:
        """Replay now all that does not wait for the inputs that are None. Returns the rest, as a function of those."""
        wanted = frozenset(slot.index for slot in slots_in(part))
        (jaxpr, used), (numbers, arrays) = self._prune(wanted), constants
        given = list(itertools.compress([*numbers, *arrays, *inputs], used))
        early, late, _, _ = partial_eval_jaxpr_nounits(jaxpr, [each is None for each in given], instantiate=True)
        ready = jaxpr_as_fun(early)(*(each for each in given if each is not None))
        waited_for = [
            needed for each, needed in zip(inputs, used[len(used) - len(inputs) :], strict=True) if each is None
        ]

        def rest(later: list[Any]) -> Any:
            found = jaxpr_as_fun(late)(*ready, *itertools.compress(later, waited_for))
            return fill(part, dict(zip(sorted(wanted), found, strict=True)))

        return rest

    def needs(self, part: Any) -> list[bool]:
        """Whether a part of the outline is computed from each constant, and then from each input."""
        return self._prune(frozenset(slot.index for slot in slots_in(part)))[1]

    def _prune(self, wanted: frozenset[int]) -> tuple[Jaxpr, list[bool]]:
        if wanted not in self._pruned:
            self._pruned[wanted] = dce_jaxpr(self.jaxpr, [index in wanted for index in range(len(self.jaxpr.outvars))])
        return self._pruned[wanted]


def record(function: Callable[..., Any], *shapes: Any) -> tuple[Tape, Constants]:
    """The tape's inputs are the leaves of the function's arguments."""
    outlines = []

    def arrays(*args: Any) -> list[Any]:
        outline, found = split(function(*args), numbers_too=True)
        outlines.append(outline)
        return found

    with precise():
        traced = jax.make_jaxpr(arrays)(*shapes)
    jaxpr, numbers = _without_numbers(traced.jaxpr)
    digest = hashlib.sha256(str(jaxpr).encode())
    for hidden in _inner_arrays(jaxpr):
        digest.update(np.asarray(hidden).tobytes())
    return Tape(outlines[0], digest.digest(), jaxpr), (numbers, list(traced.consts))


def _without_numbers(jaxpr: Jaxpr) -> tuple[Jaxpr, np.ndarray]:
    """Make inputs of the floats that are written in the code, but for exponents, which the compiler must know."""
    found: dict[Var, Any] = {}
    real = jnp.result_type(float)

    def lift(atoms: Any) -> list[Any]:
        is_float = [
            isinstance(atom, Literal) and jax.typeof(atom.val).dtype == real and not np.ndim(atom.val) for atom in atoms
        ]
        lifted = [Var(atom.aval) if chosen else atom for atom, chosen in zip(atoms, is_float, strict=True)]
        found.update({new: old.val for new, old in zip(lifted, atoms, strict=True) if new is not old})
        return lifted

    equations = [
        each if each.primitive.name == "pow" else each.replace(invars=lift(each.invars)) for each in jaxpr.eqns
    ]
    outputs = lift(jaxpr.outvars)
    inputs = [*found, *jaxpr.constvars, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations), np.array(
        [*found.values()], real
    )


def _inner_arrays(jaxpr: Jaxpr) -> Iterator[Any]:
    """Those that a jitted helper reads, which the printed program leaves out."""
    for inner in subjaxprs(jaxpr):
        yield from inner.consts
        yield from _inner_arrays(inner)
