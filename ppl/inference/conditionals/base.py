"""What analysis derives for a block."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.distributions import Distribution
from ppl.distributions.variates import normals
from ppl.errors import NotConjugateError, quoted
from ppl.inference.transition import Info
from ppl.model.graph import Point, Var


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


class Factored(NamedTuple):
    factor: Any
    log_density: Array
    """The log normaliser, or NaN."""
    error: Array
    """Below 1, rounding has not spoilt the factor."""


class Factorising:
    """A normal conditional, whose normaliser and draws can share a factorisation."""

    noise_size: int
    needs: list[Var]
    """What `factorise` reads from the graph."""

    def factorise(self, point: Point) -> Factored:
        raise NotImplementedError

    def colour(self, factor: Any, noise: Array, point: Point) -> Values:
        """A draw, from standard normal noise."""
        raise NotImplementedError

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(noise: Array, moved: Values) -> tuple[Values, Info]:
            return self.draw_from(self.factorise(point := Point(values | moved)), noise, point)

        return jax.vmap(draw_one, (1, 0))(normals(key, (self.noise_size, steps)), path)

    def draw_from(self, factored: Factored, noise: Array, point: Point) -> tuple[Values, Info]:
        sound = ~jnp.isnan(factored.log_density)
        info = Info(sound, nan=~sound, strained=factored.error > 0.01)
        return self.colour(factored.factor, noise, point), info


def refusal(names: Collection[str], fault: str, instead: str = "NUTS") -> NotConjugateError:
    return NotConjugateError(
        f"No closed-form conditional was found for {quoted(names)}: {fault}\n"
        f"Use `{instead}({', '.join(map(repr, names))})`, or name no kernel and one will be chosen."
    )
