"""What analysis derives for a block."""

from collections.abc import Collection
from typing import Protocol

from ppl.arrays import Array, Values
from ppl.distributions import Distribution
from ppl.errors import NotConjugateError, quoted
from ppl.inference.transition import Info
from ppl.model.graph import Point


class Conditional(Protocol):
    """The distribution of a block of sites given the others."""

    cost: float
    """Counted operations for a draw or a normaliser."""
    description: str

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        """A draw for each step, in which the other sites are at `values` or on `path`.

        One that floating point has spoilt is not `accepted`.
        """

    def log_normaliser(self, point: Point) -> Array:
        """The log of the integral, over the block, of the terms that read it.

        It is NaN where rounding may have spoilt it: a spurious peak would trap a chain.
        """

    def distribution(self, name: str, point: Point) -> Distribution:
        """One site's share of the conditional, with NumPy parameters if `point` is concrete."""


def refusal(names: Collection[str], fault: str, instead: str = "NUTS") -> NotConjugateError:
    return NotConjugateError(
        f"No closed-form conditional was found for {quoted(names)}: {fault}\n"
        f"Use `{instead}({', '.join(map(repr, names))})`, or name no kernel and one will be chosen."
    )
