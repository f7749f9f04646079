"""Monte Carlo EM in which each latent site is drawn by the first block that serves it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar

from audiobayes.inference.diagnostics.export import spectrum_shape
from audiobayes.inference.general.engines import ENDLESS
from audiobayes.inference.general.sampling import SamplingEStep
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.markov.block import Block, Turn
from audiobayes.inference.markov.cells import find_cells
from audiobayes.inference.markov.collapsed import Integrated
from audiobayes.inference.markov.continuous import Langevin, Metropolis
from audiobayes.inference.markov.discrete import ForwardBackward
from audiobayes.inference.markov.hamiltonian import Hamiltonian
from audiobayes.inference.program import OtherFamily, Program, UnsupportedModel, Values

BLOCKS = ForwardBackward, Metropolis, Langevin
MOST_GLOBALS = 50  # numbers, for NUTS to do better with the impulses integrated out


class Walk(NamedTuple):
    latents: Values
    tunings: tuple[Any, ...]
    taken: Scalar  # sweeps so far
    warm_up: Scalar
    key: PRNGKeyArray


@dataclass(frozen=True, kw_only=True)
class Sweep(SamplingEStep):
    """`kinds` are the classes of block to try for each site, in order. NUTS takes the sites that are left."""

    draws: int = 8
    warm_up: int = 30
    kinds: tuple[type[Block], ...] = BLOCKS
    blocks: tuple[Any, ...] = ()  # set by `prepare`

    def prepare(self, program: Program, params: Values) -> Self:
        if not program.latents:
            raise OtherFamily("the model has no latent site to draw")
        return replace(super().prepare(program, params), blocks=self._blocks(program, params))

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        return {name: block.description for block in self.blocks for name in block.sites}

    def begin(self, program: Program, params: Values, key: PRNGKeyArray, warm_up: int | None) -> Walk:
        latents, tunings, warm_up = program.start(program.latents), list[Any](), ENDLESS if warm_up is None else warm_up
        for number, block in enumerate(self.blocks, 1):
            values, tuning = block.begin(program, params | latents, jax.random.fold_in(key, number), warm_up)
            latents, tunings = latents | values, [*tunings, tuning]
        return Walk(program.conformed(latents), tuple(tunings), jnp.zeros((), int), jnp.array(warm_up, int), key)

    def transition(self, program: Program, params: Values) -> Callable[[Walk], tuple[Walk, Values, dict[str, Scalar]]]:
        updaters = [block.updater(program, params) for block in self.blocks]

        def sweep(walk: Walk) -> tuple[Walk, Values, dict[str, Scalar]]:
            key, *keys = jax.random.split(walk.key, len(updaters) + 1)
            latents, tunings, figures = walk.latents, list[Any](), dict[str, Scalar]()
            adapting = jnp.where(walk.taken < walk.warm_up, walk.taken, -1)
            for update, own, tuning in zip(updaters, keys, walk.tunings, strict=True):
                values, tuning, more = update(Turn(own, latents, tuning, adapting))
                latents, tunings, figures = program.conformed(latents | values), [*tunings, tuning], figures | more
            return Walk(latents, tuple(tunings), walk.taken + 1, walk.warm_up, key), latents, figures

        return sweep

    def _blocks(self, program: Program, params: Values) -> tuple[Any, ...]:
        found = {}
        for name in program.latents:
            if cells := find_cells(program, params, name):
                found[name] = next(filter(None, (kind.serving(program, cells) for kind in self.kinds)), None)
        blocks, rest = tuple(filter(None, found.values())), tuple(n for n in program.latents if not found.get(n))
        for name in rest:
            if not blocks or program.shapes[name].dtype.kind != "f":
                raise UnsupportedModel(f"site '{name}' is neither independent between frames nor a chain in time")
        return (*blocks, Hamiltonian(rest)) if rest else blocks


@dataclass(frozen=True, kw_only=True)
class Collapsed(Sweep):
    """For one site of independent impulses and a few global values, such as a tail index with a prior."""

    draws: int = 16
    warm_up: int = 40

    def volunteers(self, program: Program) -> bool:
        others = set(program.latents) - set(_framed(program))
        return 0 < sum(program.shapes[name].size for name in others) <= MOST_GLOBALS and len(_framed(program)) == 1

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Array]:
        return self.blocks[0].found.reading(program, start, values)

    def _blocks(self, program: Program, params: Values) -> tuple[Any, ...]:
        found = ImpulseSites.find(program, _framed(program))
        others = tuple(name for name in program.latents if name != found.impulse)
        if not others or any(program.shapes[name].dtype.kind != "f" for name in others):
            raise UnsupportedModel("the latent sites beside the impulses must be continuous, and at least one")
        if found.impulse and set(program.readers([found.impulse])) != {found.observed, found.impulse}:
            raise UnsupportedModel(f"site '{found.impulse}' acts on more than the observation")
        return (Integrated(Hamiltonian(others), found),)


def _framed(program: Program) -> tuple[str, ...]:
    frames = (spectrum_shape(program) or (0, 0))[1]
    return tuple(name for name in program.latents if frames in program.shapes[name].shape)
