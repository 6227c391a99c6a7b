"""What analysis derives for a block."""

from typing import Protocol

from ppl.arrays import Array, Values
from ppl.distributions import Distribution
from ppl.model.graph import Point


class Conditional(Protocol):
    """The distribution of a block of sites given the others."""

    cost: float
    """Counted operations for a draw or a normaliser."""
    description: str

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Array]:
        """A draw for each step, in which the other sites are at `values` or on `path`.

        Each comes with a bound on its rounding error, as a share of what can be tolerated.
        """

    def log_normaliser(self, point: Point) -> Array:
        """The log of the integral, over the block, of the terms that read it.

        It is NaN where rounding may have spoilt it: a spurious peak would trap a chain.
        """

    def distribution(self, name: str, point: Point) -> Distribution:
        """One site's share of the conditional, with NumPy parameters if `point` is concrete."""
