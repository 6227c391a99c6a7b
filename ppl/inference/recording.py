"""What is kept of each draw: the sites' values, or for some only running sums and a probe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Floats, Values
from ppl.inference.transition import Info
from ppl.model.graph import count_operations
from ppl.model.target import Site

PROBED = 20


class Draws(NamedTuple):
    """Arrays of shape `(chains, draws, ...)`."""

    sites: Values
    figures: Values
    """What the kernels say of each draw, under ArviZ's names."""


class Sums(NamedTuple):
    """Of a chain's draws and their squares, measured from its first so that no digits cancel."""

    origin: Array
    first: Array
    second: Array

    def add(self, draws: Array, counted: Array, fresh: Array) -> "Sums":
        """With the `counted` ones among a chunk's draws. If `fresh`, with nothing else."""
        origin = jnp.where(fresh, draws[0].astype(float), self.origin)
        gaps = jax.vmap(jnp.where, (0, 0, None))(counted, draws - origin, 0)
        return Sums(origin, self.first + gaps.sum(0), self.second + (gaps**2).sum(0))

    def moments(self, draws: int) -> tuple[Floats, Floats]:
        """Each chain's mean and variance."""
        shift = self.first.astype(float) / draws
        return self.origin + shift, np.maximum(self.second.astype(float) / draws - shift**2, 0)


@dataclass(frozen=True)
class Recording:
    sites: Sequence[Site]
    summed: frozenset[str] = frozenset()
    """The sites of which only moments are wanted."""

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(site.value.reads for site in self.sites))

    @property
    def cost(self) -> float:
        values = [site.value for site in self.sites]
        return count_operations(values) + sum(var.size for var in values)

    def bytes_per_draw(self) -> dict[str, int]:
        return {
            site.name: site.value.dtype.itemsize
            * (min(site.value.size, PROBED + 1) if site.name in self.summed else site.value.size)
            for site in self.sites
        }

    def no_sums(self, chains: int) -> dict[str, Sums]:
        shapes = {s.name: (chains, *s.shape) for s in self.sites if s.name in self.summed}
        return {name: Sums(*np.broadcast_to(0.0, (3, *shape))) for name, shape in shapes.items()}

    def stored(self, name: str, draws: Array) -> Array:
        """What is stored of `(draws, ...)`. Of a summed site, a few elements for diagnostics."""
        if name not in self.summed:
            return draws
        xp, flat = draws.__array_namespace__(), draws.reshape(len(draws), -1)
        if flat.shape[1] <= PROBED:
            return flat
        probe = flat[:, np.linspace(0, flat.shape[1] - 1, PROBED).astype(int)]
        # The total of a discrete field often mixes far more slowly than any one element.
        return probe if flat.dtype.kind == "f" else xp.column_stack([probe, flat.sum(1)])


def figures(infos: Sequence[Info], draws: int) -> Values:
    """For each of a chunk's draws: the first Hamiltonian update's figures, and any divergence."""
    own = next((info.figures for info in infos if info.figures), {})
    found = {name: x.reshape(draws, -1)[:, -1] for name, x in own.items()}
    if flags := [i.diverged.reshape(draws, -1) for i in infos if i.diverged is not None]:
        found["diverging"] = jnp.hstack(flags).any(1)
    return found
