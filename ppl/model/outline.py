"""What a table, a plot or a file needs to know of a model: no function, and no graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.arrays import Shape


@dataclass(frozen=True, eq=False)
class Outline:
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each site that names its axes."""
    coords: dict[str, list[Any]] = field(default_factory=dict)
    """For each dimension that has labels."""
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    """The observations of each site, with NaN where they are missing."""

    def labels(self, site: str, shape: Shape) -> list[Sequence[Any]]:
        """The labels along each leading axis of a site, or else the positions."""
        dims = self.dims.get(site) or (None,) * len(shape)
        return [self.coords.get(dim, range(size)) for dim, size in zip(dims, shape, strict=False)]  # type: ignore[arg-type]
