"""The `step` method of a user's own kernel, as an update."""

from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.errors import ModelError, quoted
from ppl.inference.transition import Info, Stepwise, Tuning
from ppl.model.coordinates import untrapped
from ppl.model.slips import explained
from ppl.model.target import Readable, Target
from ppl.model.tempering import is_tempered


class Handwritten(Stepwise):
    warmup = 1000

    def __init__(
        self, label: str, step: Callable[..., Values], target: Target, sites: Sequence[str]
    ) -> None:
        self.label, self._step, self._target = label, step, target.touching(sites)
        self.sites, self.cost = [site.name for site in target.select(sites)], self._target.cost

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        asked = []

        def log_density(changes: Values) -> Array:
            asked.append(changes)
            return untrapped(self._target.log_density(values | self._own(changes, values)))

        with explained(f"{self.label} fails"):
            changes = self._own(self._step(key, Readable(values), log_density), values)
        if is_tempered(self._target) and not asked:
            raise ModelError(f"{self.label} never calls `log_density`, so it cannot be tempered.")
        finite = jnp.array([jnp.isfinite(x).all() for x in changes.values()], bool).all()
        block = {n: jnp.where(finite, (values | changes)[n], values[n]) for n in self.sites}
        moved = jnp.array([jnp.any(block[name] != values[name]) for name in self.sites]).any()
        return block, tuning, Info(moved, nan=~finite)

    def _own(self, changes: Values, values: Values) -> Values:
        if not isinstance(changes, Mapping):
            raise ModelError(
                f"{self.label} must give a dict of values, not a {type(changes).__name__}."
            )
        changed = {name: x for name, x in changes.items() if x is not values.get(name)}
        if foreign := [name for name in changed if name not in self.sites]:
            raise ModelError(f"{self.label} gives a value for {quoted(foreign)}, not its own site.")
        for name, x in changed.items():
            if values[name].dtype.kind == "i" and jnp.result_type(x).kind == "f":
                raise ModelError(f"`{name}` is discrete, but {self.label} gives it floats.")
        return self._target.conform(changed)
