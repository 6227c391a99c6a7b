"""Some sites of a target as one unconstrained vector."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError, quoted
from ppl.model.graph import Point
from ppl.model.target import Target, Term, add_terms


class Coordinates:
    """The bijection for a block of sites, and the block's density under it.

    A whole number `k` is every point from `k` to `k + 1`, so continuous moves serve it too.
    """

    def __init__(self, target: Target, names: Collection[str]) -> None:
        self.sites = target.select(names)
        self.target = target.touching(names)
        sizes = [site.free_size for site in self.sites]
        self._ends, self.size = np.cumsum(sizes), sum(sizes)
        if not self.size:
            raise ModelError(f"{quoted(names)} has no element that a kernel could move.")
        self.discrete = np.repeat([site.support.discrete for site in self.sites], sizes)

    def without(self, term: Term) -> "Coordinates":
        return Coordinates(self.target.without([term]), [site.name for site in self.sites])

    def pack(self, values: Values) -> Array:
        point = Point(values)
        parts = [point.evaluate(s.support).unconstrain(point[s.value]) for s in self.sites]
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def enter(self, key: Array, values: Values) -> Array:
        """The position of `values`, with each whole number at a random one of its points."""
        position = self.pack(values)
        if not self.discrete.any():
            return position
        inside = position + jax.random.uniform(jax.random.fold_in(key, 1), position.shape)
        return jnp.where(self.discrete & (inside < position + 1), inside, position)

    def unpack(self, position: Array, values: Values) -> tuple[Values, Array]:
        """The block's sites at `position`, given the others, and the log Jacobian."""
        # Bounds read earlier sites only, so in the model's order each sees the new values.
        point, log_jacobian = Point(dict(values)), 0.0
        for site, end in zip(self.sites, self._ends, strict=True):
            free = position[end - site.free_size : end].reshape(site.free_shape)
            point.values[site.name], log_slope = point.evaluate(site.support).constrain(free)
            log_jacobian += log_slope
        return {site.name: point.values[site.name] for site in self.sites}, log_jacobian

    def moved(self, start: Array, end: Array, values: Values) -> Values:
        """The block at `end`. Elements that have not moved keep their value, without rounding."""
        before, after = (self.unpack(position, values)[0] for position in (start, end))
        return {n: jnp.where(x == before[n], values[n], x) for n, x in after.items()}

    def summands(self, position: Array, values: Values) -> tuple[list[Array], Values]:
        """The terms of the log density at `position`, and the block's sites there."""
        block, log_jacobian = self.unpack(position, values)
        return [*self.target.summands(values | block), jnp.asarray(log_jacobian)], block

    def evaluate(self, position: Array, values: Values) -> tuple[Array, Values]:
        """The log density at `position`, up to a constant, and the block's sites there."""
        summands, block = self.summands(position, values)
        return untrapped(add_terms(summands)), block


def untrapped(log_density: Array) -> Array:
    """NaN for an infinite density, met where a value has rounded on to its bound: it would trap."""
    return jnp.where(log_density == jnp.inf, jnp.nan, log_density)
