"""Some sites of a target as one unconstrained vector."""

from collections.abc import Collection, Iterable

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError
from ppl.model.graph import Point
from ppl.model.target import Site, Target


class Coordinates:
    """The bijection for a block of sites, and the block's density under it."""

    def __init__(self, target: Target, names: Collection[str]) -> None:
        self.sites = target.select(names)
        self.target = target.touching(names)
        require_continuous(self.sites)
        self._ends = np.cumsum([site.free_size for site in self.sites])
        self.size = int(self._ends[-1])

    def pack(self, values: Values) -> Array:
        point = Point(values)
        parts = [point.evaluate(s.support).unconstrain(point[s.value]) for s in self.sites]
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def unpack(self, position: Array, values: Values) -> tuple[Values, Array]:
        """The block's sites at `position`, given the others, and the log Jacobian."""
        # Bounds read earlier sites only, so in the model's order each sees the new values.
        point, log_jacobian = Point(dict(values)), 0.0
        for site, end in zip(self.sites, self._ends, strict=True):
            free = position[end - site.free_size : end].reshape(site.free_shape)
            point.values[site.name], log_slope = point.evaluate(site.support).constrain(free)
            log_jacobian += log_slope
        return {site.name: point.values[site.name] for site in self.sites}, log_jacobian

    def evaluate(self, position: Array, values: Values) -> tuple[Array, Values]:
        """The log density at `position`, up to a constant, and the block's sites there."""
        block, log_jacobian = self.unpack(position, values)
        log_density = self.target.log_density(values | block) + log_jacobian
        # An infinite density, met where a value has rounded on to its bound, would trap a chain.
        return jnp.where(log_density == jnp.inf, jnp.nan, log_density), block


def require_continuous(sites: Iterable[Site]) -> None:
    for site in sites:
        if site.support.discrete:
            raise ModelError(
                f"`{site.name}` is discrete and not observed, and only continuous latents can be "
                f"sampled. Sum it out with `ppl.factor`.{site.source}"
            )
