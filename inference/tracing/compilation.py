"""`jit` for everything that the library compiles: at full precision, and with a bound on what is kept."""

import functools
from collections.abc import Callable
from typing import Any

import jax

KEPT = 64  # compiled programs. Each holds megabytes, and memory maps, of which Linux allows a process 65,530


def precise() -> Any:
    """A GPU would otherwise round the factors of matrix products to ten bits."""
    return jax.default_matmul_precision("highest")


def compiled(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function of positional arguments, of which those numbered `static` are hashable settings.

    `jax.jit` keeps a program for every engine and model that it has met. This forgets the least recently used.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any) -> Any:
            leaves, layout = jax.tree.flatten([each for place, each in enumerate(args) if place not in static])
            signature = layout, tuple(args[place] for place in static), tuple(map(jax.typeof, leaves))
            return _jit(function, static, signature)(*args)

        return call

    return decorate


@functools.lru_cache(KEPT)
def _jit(function: Callable[..., Any], static: tuple[int, ...], signature: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def fresh(*args: Any) -> Any:  # JAX frees a program along with its function, so each gets one of its own
        with precise():
            return function(*args)

    return jax.jit(fresh, static_argnums=static)
