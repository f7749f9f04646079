"""What a block must provide to take its turn in a sweep."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from jaxtyping import Array, PRNGKeyArray, Scalar

from audiobayes.inference.markov.cells import Cells
from audiobayes.inference.program import Program, Values

type Terms = Callable[[Values], dict[str, Array]]  # the log density's terms at these values of the latent sites


class Turn(NamedTuple):
    """What a block is given in each sweep."""

    key: PRNGKeyArray
    latents: Values
    tuning: Any  # the block's own
    adapting: Scalar  # how many sweeps have tuned it so far, or -1 once it must hold still


@dataclass(frozen=True)
class Block(ABC):
    """Draws one site given all the others."""

    cells: Cells

    @classmethod
    @abstractmethod
    def serving(cls, program: Program, cells: Cells) -> Self | None:
        """The block for this site, or None if it is of another kind."""

    @property
    def sites(self) -> tuple[str, ...]:
        return (self.cells.site,)

    @property
    @abstractmethod
    def description(self) -> tuple[str, str]:
        """For `fit.plan`: how it serves the site, and why."""

    def begin(self, program: Program, values: Values, key: PRNGKeyArray, warm_up: int) -> tuple[Values, Any]:
        """Where its sites start, and its tuning."""
        return {}, None

    @abstractmethod
    def updater(self, program: Program, params: Values) -> Callable[[Turn], tuple[Values, Any, dict[str, Scalar]]]:
        """A function from a turn to the sites' new values, the new tuning, and figures to record.

        Whatever is computed before that function is returned is computed once for all sweeps.
        """
