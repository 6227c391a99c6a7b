"""What analysis derives for a block."""

from typing import Protocol

from ppl.arrays import Array, Values
from ppl.distributions import Distribution
from ppl.model.graph import Point


class Conditional(Protocol):
    """The distribution of a block of sites given the others.

    Where floating point cannot give an accurate answer, each method returns NaN.
    """

    cost: float
    """Counted operations for a draw or a normaliser."""
    description: str

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> Values:
        """A draw for each of `steps` steps, in which the other sites are `values` or on `path`."""

    def log_normaliser(self, point: Point) -> Array:
        """The log of the integral, over the block, of the terms that read it."""

    def distribution(self, name: str, point: Point) -> Distribution:
        """One site's share of the conditional, with NumPy parameters if `point` is concrete."""
