"""Gibbs updates that go through a block's elements in turns."""

from collections.abc import Callable
from functools import partial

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

Redraw = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
"""From the turn, its mask and the position: draws (NaN if none), whether they met a NaN, and
whether they had no choice."""


class _Sweep(Stepwise):
    warmup = 1000

    def __init__(self, label: str, turns: Turns) -> None:
        self.label, self.turns, self.cost = label, turns, turns.cost
        self.coordinates = turns.coordinates
        self.sites = [site.name for site in turns.coordinates.sites]

    def redraw(self, key: Array, values: Values) -> Redraw:
        raise NotImplementedError

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        coordinates, redraw = self.coordinates, self.redraw(key, values)

        def visit(turn: Array, moving: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            position, failed, blocked = state
            drawn, nan, alone = redraw(turn, moving, position)
            finite = jnp.isfinite(drawn) if self.turns.shape else jnp.isfinite(drawn).all()
            failed, blocked = failed | (moving & (nan | ~finite)), blocked | (moving & alone)
            return jnp.where(moving & finite, drawn, position), failed, blocked

        start, none = coordinates.pack(values), jnp.zeros(self.turns.shape, bool)
        end, failed, blocked = self.turns.each(visit, (start, none, none))
        share = jnp.mean(failed, dtype=float)
        info = Info(1 - share, nan=share, record=blocked.any())
        return coordinates.moved(start, end, values), tuning, info


class _MayFreeze(Stepwise):
    """A discrete sweep, which records whether some element had only one possible value."""

    coordinates: Coordinates

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], Tuning]:
        self._find_doubt = partial(frozen_doubt, self.coordinates, starts[0], compiler)
        return super().prepare(starts, compiler)

    def succeeded(self, info: Info) -> bool:
        if info.record[0].any():
            self.doubt = self._find_doubt()
        return super().succeeded(info)


class DiscreteSweep(_Sweep, _MayFreeze):
    """Every value of each element is tried."""

    def __init__(self, label: str, turns: ByColour) -> None:
        self._low, counts = finite_range(turns.coordinates.sites)
        super().__init__(label, turns)
        self._count = int(counts.max())
        self.cost *= self._count

    def redraw(self, key: Array, values: Values) -> Redraw:
        levels, turns = jax.random.uniform(key, self.turns.shape), self.turns

        def draw(turn: Array, moving: Array, position: Array) -> tuple[Array, Array, Array]:
            def at(k: Array) -> Array:
                return turns.log_density(jnp.where(moving, self._low + k, position), values)

            weights = tabulate(at, self._count, turns.cost / turns.count)
            table = possible(weights)
            chosen, valid = choose(list(table) if self._count <= MAX_LISTED else table, levels)
            drawn = jnp.where(valid, self._low + chosen, jnp.nan)
            return drawn, jnp.isnan(weights).any(0), jnp.sum(table > -jnp.inf, 0) < 2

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
            alone = jnp.all(table[1:] == -jnp.inf)
            chosen, _ = choose(list(table) if count <= MAX_LISTED else table, level)
            return (shifted(chosen), table[chosen]), (jnp.isnan(others).any(), alone)

        start = coordinates.pack(values)
        inputs = elements, self._low, jax.random.uniform(key, elements.shape)
        current, _ = coordinates.evaluate(start, values)
        (end, _), (nan, blocked) = jax.lax.scan(visit, (start, current), inputs)
        share = jnp.mean(nan, dtype=float)
        info = Info(1 - share, nan=share, record=blocked.any())
        return coordinates.unpack(end, values)[0], tuning, info


class NormalSweep(_Sweep):
    """For a density that is proved quadratic: two derivatives give each element's conditional."""

    def __init__(self, label: str, coordinates: Coordinates) -> None:
        super().__init__(label, ByColour(coordinates))

    def redraw(self, key: Array, values: Values) -> Redraw:
        noise = jax.random.normal(key, self.turns.shape)

        def draw(turn: Array, moving: Array, position: Array) -> tuple[Array, Array, Array]:
            along = (jnp.asarray(moving, float),)

            def slope(x: Array) -> Array:
                return jax.jvp(lambda x: self.turns.log_density(x, values), (x,), along)[1]

            first, second = jax.jvp(slope, (position,), along)
            return position - first / second + noise * jax.lax.rsqrt(-second), False, False

        return draw


class SuppliedDraws(_Sweep):
    """The user's own conditional, taken on trust."""

    def __init__(self, supplied: Supplied) -> None:
        super().__init__(supplied.label, supplied.turns)
        self._supplied = supplied

    def redraw(self, key: Array, values: Values) -> Redraw:
        return lambda turn, _, x: (self._supplied.draw(key, turn, x, values), False, False)
