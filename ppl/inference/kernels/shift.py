"""Slice sampling along one fixed line."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError, as_names, quoted
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.slice import Slices
from ppl.inference.kernels.stride import Scale
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Update
from ppl.inference.turns import Turns
from ppl.model.target import Target


class Shift(Kernel):
    """Adds one amount to every element of the sites, and takes it from those it is `against`.

    That is on the unconstrained scale, so `Shift("tau", against="local")` moves a global scale at
    fixed products `tau * local`. It keeps to a line, so other kernels must move these sites too.
    """

    def __init__(self, *sites: str, against: str | Sequence[str] = ()) -> None:
        self.against = tuple(as_names(against))
        super().__init__(*sites, *self.against)
        if both := set(sites) & set(self.against):
            raise ModelError(f"{quoted(sorted(both))} cannot be shifted both ways at once.")

    def transition(self, target: Target) -> Update:
        return _Shifts(repr(self), Turns(block_coordinates(target, self.sites)), self.against)

    def options(self) -> dict[str, Any]:
        return {"against": list(self.against) or None}

    def __repr__(self) -> str:
        return self._call(*(site for site in self.sites if site not in self.against))


class _Shifts(Slices):
    def __init__(self, label: str, turns: Turns, against: Sequence[str]) -> None:
        super().__init__(label, turns)
        sites = turns.coordinates.sites
        signs = [-1.0 if site.name in against else 1.0 for site in sites]
        self._direction = np.repeat(signs, [site.free_size for site in sites])

    def initial_tuning(self) -> Scale:
        return Scale.unit()

    def step(
        self, key: Array, values: Values, tuning: Scale, adapting: Array
    ) -> tuple[Values, Scale, Info]:
        block, scale, info = self.along(key, values, self._direction, tuning, adapting)
        return block, scale, info._replace(record=None)

    def tune(self, tunings: Scale, info: Info) -> Scale:
        return tunings.pooled()
