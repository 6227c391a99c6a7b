"""Where an observed array has missing entries."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions.supports import Support
from ppl.errors import ModelError
from ppl.model.source import Source


@dataclass(frozen=True, eq=False)
class Gaps:
    """The unknowns are the missing entries, in order along one axis."""

    data: np.ndarray
    missing: np.ndarray
    """Over the leading axes of `data`. For a support of vectors or matrices, those are whole."""

    @classmethod
    def find(cls, name: str, data: np.ndarray, support: Support, source: Source) -> "Gaps":
        event = tuple(range(-support.event_ndim, 0))
        missing = np.isnan(data).all(event)
        if np.any(np.isnan(data).any(event) & ~missing):
            raise ModelError(
                f"`{name}` has a partly missing value, whose entries constrain each other. Mark "
                f"the whole of it as missing, or leave it out.{source}"
            )
        if support.discrete and np.any(data[~missing] % 1 != 0):
            raise ModelError(f"Each observation of `{name}` must be a whole number.{source}")
        return cls(data, np.asarray(missing))

    @property
    def shape(self) -> Shape:
        return (int(self.missing.sum()), *self.data.shape[self.missing.ndim :])

    def select(self, whole: Array) -> Array:
        """The missing entries of an array that broadcasts to the data."""
        flat = jnp.broadcast_to(whole, self.data.shape).reshape(-1, *self.shape[1:])
        return flat[np.flatnonzero(self.missing)]

    def narrow(self, support: Support) -> Support:
        """The support of the missing entries."""
        each = self if support.event_ndim == 0 or not support.discrete else self._events
        return jax.tree.map(lambda bound: each.select(bound) if np.ndim(bound) else bound, support)

    def fill(self, unknowns: Array) -> Array:
        """The data, with `unknowns` in the gaps."""
        known = self.data[~self.missing].astype(unknowns.dtype)
        order = np.argsort(np.argsort(self.missing.ravel(), kind="stable"))
        return jnp.concatenate([known, unknowns])[order].reshape(self.data.shape)

    def stand_in(self) -> np.ndarray:
        """Harmless values for the unknowns: copies of an observation."""
        known = self.data[~self.missing]
        return np.broadcast_to(known[0] if len(known) else 1.0, self.shape)

    @property
    def _events(self) -> "Gaps":
        return Gaps(self.missing, self.missing)
