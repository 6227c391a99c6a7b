"""Gibbs updates that go through a block's elements in turns."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.conditionals.enumerated import finite_range
from ppl.inference.conditionals.weights import MAX_LISTED, choose, possible, tabulate
from ppl.inference.frozen import frozen_doubt
from ppl.inference.kernels.supplied import Supplied
from ppl.inference.transition import Compiler, Info, Stepwise, Tuning
from ppl.inference.turns import ByColour, Turns
from ppl.model.coordinates import Coordinates

Redraw = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From the turn, its mask and the position: draws (NaN if none), and whether they met a NaN."""


class _Sweep(Stepwise):
    warmup = 1000

    def __init__(self, label: str, turns: Turns) -> None:
        self.label, self.turns, self.cost = label, turns, turns.cost
        self.sites = [site.name for site in turns.coordinates.sites]

    def redraw(self, key: Array, values: Values) -> Redraw:
        raise NotImplementedError

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        coordinates, redraw = self.turns.coordinates, self.redraw(key, values)

        def visit(turn: Array, moving: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            position, failed = state
            drawn, nan = redraw(turn, moving, position)
            finite = jnp.isfinite(drawn) if self.turns.shape else jnp.isfinite(drawn).all()
            return jnp.where(moving & finite, drawn, position), failed | (moving & (nan | ~finite))

        start = coordinates.pack(values)
        end, failed = self.turns.each(visit, (start, jnp.zeros(self.turns.shape, bool)))
        share = jnp.mean(failed, dtype=float)
        return coordinates.moved(start, end, values), tuning, Info(1 - share, nan=share)


class _MayFreeze(Stepwise):
    coordinates: Coordinates

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], Tuning]:
        self.doubt = frozen_doubt(self.coordinates, starts[0], compiler)
        return super().prepare(starts, compiler)


class DiscreteSweep(_Sweep, _MayFreeze):
    """Every value of each element is tried."""

    def __init__(self, label: str, turns: ByColour) -> None:
        self._low, counts = finite_range(turns.coordinates.sites)
        super().__init__(label, turns)
        self.coordinates, self._count = turns.coordinates, int(counts.max())
        self.cost *= self._count

    def redraw(self, key: Array, values: Values) -> Redraw:
        levels, turns = jax.random.uniform(key, self.turns.shape), self.turns

        def draw(turn: Array, moving: Array, position: Array) -> tuple[Array, Array]:
            def at(k: Array) -> Array:
                return turns.log_density(jnp.where(moving, self._low + k, position), values)

            weights = tabulate(at, self._count, turns.cost / turns.count)
            table = possible(weights)
            chosen, valid = choose(list(table) if self._count <= MAX_LISTED else table, levels)
            return jnp.where(valid, self._low + chosen, jnp.nan), jnp.isnan(weights).any(0)

        return draw


class SerialSweep(_MayFreeze):
    """For elements that all depend on each other: the density at the current values is reused."""

    warmup = 1000

    def __init__(self, label: str, coordinates: Coordinates) -> None:
        self.label, self.coordinates = label, coordinates
        self.sites = [site.name for site in coordinates.sites]
        self._low, counts = finite_range(coordinates.sites)
        self._count = max(int(counts.max()), 2)
        self.cost = coordinates.size * (self._count - 1) * coordinates.target.cost

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        coordinates, count = self.coordinates, self._count
        elements = np.arange(coordinates.size)

        def visit(state: tuple[Array, Array], inputs: Array) -> tuple[Array, Array]:
            (position, current), (element, low, level) = state, inputs

            def shifted(k: Array) -> Array:
                return jnp.where(elements == element, low + (position - low + k) % count, position)

            def at(k: Array) -> Array:
                return coordinates.evaluate(shifted(k + 1), values)[0]

            others = at(0)[None] if count == 2 else tabulate(at, count - 1, coordinates.target.cost)
            table = jnp.append(current, possible(others))
            chosen, _ = choose(list(table) if count <= MAX_LISTED else table, level)
            return (shifted(chosen), table[chosen]), jnp.isnan(others).any()

        start = coordinates.pack(values)
        inputs = elements, self._low, jax.random.uniform(key, elements.shape)
        (end, _), nan = jax.lax.scan(visit, (start, coordinates.evaluate(start, values)[0]), inputs)
        share = jnp.mean(nan, dtype=float)
        return coordinates.unpack(end, values)[0], tuning, Info(1 - share, nan=share)


class NormalSweep(_Sweep):
    """For a density that is proved quadratic: two derivatives give each element's conditional."""

    def __init__(self, label: str, coordinates: Coordinates) -> None:
        super().__init__(label, ByColour(coordinates))

    def redraw(self, key: Array, values: Values) -> Redraw:
        noise = jax.random.normal(key, self.turns.shape)

        def draw(turn: Array, moving: Array, position: Array) -> tuple[Array, Array]:
            along = (jnp.asarray(moving, float),)

            def slope(x: Array) -> Array:
                return jax.jvp(lambda x: self.turns.log_density(x, values), (x,), along)[1]

            first, second = jax.jvp(slope, (position,), along)
            return position - first / second + noise * jax.lax.rsqrt(-second), False

        return draw


class SuppliedDraws(_Sweep):
    """The user's own conditional, taken on trust."""

    def __init__(self, supplied: Supplied) -> None:
        super().__init__(supplied.label, supplied.turns)
        self._supplied = supplied

    def redraw(self, key: Array, values: Values) -> Redraw:
        return lambda turn, _, position: (self._supplied.draw(key, turn, position, values), False)
