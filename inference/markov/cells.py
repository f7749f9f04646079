"""Find which terms of the density belong to which elements of a site, by moving some and seeing what changes."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from audiobayes.inference.diagnostics.export import spectrum_shape
from audiobayes.inference.program import Program, Values
from audiobayes.inference.readings import probe
from audiobayes.inference.tracing.compilation import compiled

type ByCell = Float[Array, "bands frames"]
type Changes = Callable[[np.ndarray], dict[str, np.ndarray]]  # from the elements that move to the terms that do

LONGEST_REACH = 3  # frames whose terms one element may enter: its own and the next two
FEWEST_FRAMES = 4


class Term(NamedTuple):
    """How one site's log density lines up with the cells."""

    site: str
    time: int  # its axes
    band: int | None
    rows: tuple[int, ...] | None  # the band of each of its rows, unless they are the bands
    reach: int = 1


class Cells(NamedTuple):
    """A site as a grid of bands and frames. Cells that are `reach` frames apart are independent given all the rest."""

    site: str
    shape: tuple[int, ...]
    time: int  # the site's axes; any others lie inside a cell
    band: int | None
    terms: tuple[Term, ...] = ()

    @property
    def reach(self) -> int:
        return max((term.reach for term in self.terms), default=1)

    @property
    def grid(self) -> tuple[int, int, int]:
        """(elements in a cell, bands, frames)"""
        bands, frames = 1 if self.band is None else self.shape[self.band], self.shape[self.time]
        return int(np.prod(self.shape)) // (bands * frames), bands, frames

    def to_grid(self, value: Any) -> Any:
        return value.transpose(self._order).reshape(self.grid)

    def from_grid(self, values: Any) -> Any:
        return values.reshape([self.shape[axis] for axis in self._order]).transpose(np.argsort(self._order))

    def pool(self, term: Term, values: Any) -> ByCell:
        """Sum a term by cell. One that is short, as a difference is, belongs to the last frames."""
        xp, kept = values.__array_namespace__(), [axis for axis in (term.band, term.time) if axis is not None]
        values = xp.moveaxis(values, kept, range(len(kept))).sum(tuple(range(len(kept), values.ndim)))
        values = values.reshape(-1, values.shape[-1])
        if term.rows is not None:
            values = (np.arange(self.grid[1])[:, None] == term.rows).astype(values.dtype) @ values
        return xp.pad(values, ((0, 0), (self.grid[2] - values.shape[1], 0)))

    def density(self, terms: dict[str, Array]) -> ByCell:
        """All that involves each cell, as long as those within reach of it hold still."""
        total = jnp.zeros(self.grid[1:])
        for term in self.terms:
            pooled = jnp.pad(self.pool(term, terms[term.site]), ((0, 0), (0, term.reach)))
            total += sum(pooled[:, ahead : ahead + self.grid[2]] for ahead in range(term.reach))
        return total

    @property
    def _order(self) -> list[int]:
        last = [axis for axis in (self.band, self.time) if axis is not None]
        return [axis for axis in range(len(self.shape)) if axis not in last] + last


def find_cells(program: Program, params: Values, site: str) -> Cells | None:
    """The finest grid that the model's density bears out, or None."""
    first, second = jax.device_get(_probes(program, params))
    names = program.readers([site])
    before = jax.device_get(_terms(names, program, first))

    def changes(moved: np.ndarray) -> dict[str, np.ndarray]:
        after = jax.device_get(_terms(names, program, first | {site: np.where(moved, second[site], first[site])}))
        return {name: (after[name] != before[name]) & ~np.isnan(before[name]) for name in names}

    for cells in _candidates(program, site):
        terms = [_line_up(cells, name, before[name].shape, changes) for name in names]
        if None not in terms and (found := _with_reach(cells._replace(terms=tuple(filter(None, terms))), changes)):
            return found
    return None


def _candidates(program: Program, site: str) -> Iterator[Cells]:
    shape, frames = program.shapes[site].shape, (spectrum_shape(program) or (0, 0))[1]
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] != frames, -axis))
    for time in (axis for axis in axes if shape[axis] >= FEWEST_FRAMES):
        for band in (*(axis for axis in axes if axis != time and shape[axis] > 1), None):
            yield Cells(site, shape, time, band)


def _line_up(cells: Cells, name: str, shape: tuple[int, ...], changes: Changes) -> Term | None:
    _, bands, frames = cells.grid
    if len(shape) > max(cells.time, cells.band or 0) and name == cells.site:
        return Term(name, cells.time, cells.band, None)
    times = [
        axis for short in range(LONGEST_REACH) for axis in reversed(range(len(shape))) if shape[axis] == frames - short
    ]
    others = [axis for axis in range(len(shape)) if times and axis != times[0] and shape[axis] >= bands]
    if not times or cells.band is None:
        return Term(name, times[0], None, None) if times else None
    if not others or shape[others[-1]] == bands:
        return Term(name, times[0], others[-1], None) if others else None
    # Move the bands whose number has each bit in turn, and read each row's band from when it changes.
    rows, rest = np.zeros(shape[others[-1]], int), tuple(axis for axis in range(len(shape)) if axis != others[-1])
    for bit in range((bands - 1).bit_length()):
        moved = np.broadcast_to((np.arange(bands)[:, None] >> bit) % 2 > 0, cells.grid)
        rows += changes(cells.from_grid(moved))[name].any(rest) << bit
    return Term(name, times[0], others[-1], tuple(rows.tolist())) if rows.max() < bands else None


def _with_reach(cells: Cells, changes: Changes) -> Cells | None:
    """Move scattered cells. A term's reach is the least that accounts for all of its changes."""
    rng, needed = np.random.default_rng(0), dict.fromkeys(cells.terms, 1)
    for start, _ in itertools.product(range(LONGEST_REACH + 1), range(2)):
        moved = (rng.random(cells.grid[1:]) < 0.5) & (np.arange(cells.grid[2]) % (LONGEST_REACH + 1) == start)
        changed = changes(cells.from_grid(np.broadcast_to(moved, cells.grid)))
        for term in cells.terms:
            unexplained = np.asarray(cells.pool(term, changed[term.site].astype(np.float32))) > 0
            for ahead in range(LONGEST_REACH):
                needed[term] = max(needed[term], ahead + 1) if unexplained.any() else needed[term]
                unexplained[:, ahead:] &= ~moved[:, : cells.grid[2] - ahead]
            if unexplained.any():
                return None
    return cells._replace(terms=tuple(term._replace(reach=reach) for term, reach in needed.items()))


@compiled()
def _probes(program: Program, params: Values) -> tuple[Values, Values]:
    return probe(program, params, latent_spread=1.5), probe(program, params, pattern=1, latent_spread=1.5)


@compiled(0)
def _terms(names: tuple[str, ...], program: Program, values: Values) -> dict[str, Array]:
    return program.terms(values, names)
