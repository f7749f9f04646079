"""A posterior over impulses as a few weighted values, and what an impulse engine keeps between iterations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from audiobayes.inference.impulses.sites import Summary
from audiobayes.inference.impulses.target import Impulses

UNROLLED_NODES = 8  # the compiler fuses this many into one pass over the bins; at 16 it takes three times as long


class Nodes(NamedTuple):
    """A posterior over each impulse as a few values with probabilities. Either array may broadcast."""

    values: Float[Array, "nodes #bands #frames"]
    probabilities: Float[Array, "nodes #bands #frames"]

    def expect(
        self, function: Callable[[Impulses], PyTree], spread: Callable[[Impulses], Array] = lambda x: x
    ) -> PyTree:
        """The posterior mean of `function(impulse)`, whose results have bands (or `spread` bins) first, frames last."""

        def add(total: PyTree, node: tuple[Array, Array]) -> tuple[PyTree, None]:
            probability = spread(node[1])
            weigh = lambda term: term * jnp.expand_dims(probability, range(1, term.ndim - 1))  # noqa: E731
            return jax.tree.map(lambda so_far, term: so_far + weigh(term), total, function(node[0])), None

        shapes = jax.eval_shape(function, self.values[0])
        zeros = jax.tree.map(
            lambda term: jnp.zeros(jnp.broadcast_shapes(term.shape, self.probabilities.shape[-1:]), term.dtype), shapes
        )
        return jax.lax.scan(add, zeros, self, unroll=UNROLLED_NODES)[0]


class ImpulseState(NamedTuple):
    summary: Summary
    nodes: Nodes
    memory: Any  # whatever the engine keeps between iterations
