"""Slice sampling, by stepping out and shrinking (Neal, 2003)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.stride import Scale, Stride
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Stepwise, Update
from ppl.inference.turns import ByColour, Turns
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target

MAX_WIDTHS, MAX_EVALUATIONS = 32, 200
JUMPS_PER_WIDTH = 4


class Slice(Kernel):
    """Slice sampling on the unconstrained scale, for continuous and integer sites.

    Each step is along a random direction, whose distribution is learnt in warm-up. With
    `elementwise`, each element has a step of its own.
    """

    def __init__(self, *sites: str, elementwise: bool = False) -> None:
        super().__init__(*sites)
        self.elementwise = elementwise

    def transition(self, target: Target) -> Update:
        if self.elementwise:
            return _ElementSlices(repr(self), ByColour(Coordinates(target, self.sites)))
        return _JointSlice(repr(self), Turns(block_coordinates(target, self.sites)))

    def options(self) -> dict[str, Any]:
        return {"elementwise": self.elementwise}


class Slices(Stepwise):
    warmup, uneven = 500, True

    def __init__(self, label: str, turns: Turns) -> None:
        self.label, self.turns, self.cost = label, turns, 6 * turns.cost
        self.sites = [site.name for site in turns.coordinates.sites]

    def along(
        self, key: Array, values: Values, direction: Array, scale: Scale, adapting: Array
    ) -> tuple[Values, Scale, Info]:
        """A step of each turn along `direction`, with first intervals of width `scale`."""
        turns, width = self.turns, scale.value * direction

        def visit(turn: Array, moving: Array, state: Array) -> Array:
            here, jumps, nan = state
            jump, met_nan = _jump(
                jax.random.fold_in(key, turn + 2),
                lambda t: turns.log_density(here + t * width, values),
                moving,
            )
            return here + jump * width, jumps + jump, nan | met_nan

        start, none = turns.coordinates.enter(key, values), jnp.zeros(turns.shape)
        end, jumps, nan = turns.each(visit, (start, none, none > 0))
        scale = scale.nudge(jnp.minimum(JUMPS_PER_WIDTH * abs(jumps) - 1, 3) / 2, adapting)
        info = Info(jnp.mean(jumps != 0, dtype=float), nan=jnp.mean(nan, dtype=float), record=end)
        return turns.coordinates.moved(start, end, values), scale, info


class _JointSlice(Slices):
    def __init__(self, label: str, turns: Turns) -> None:
        super().__init__(label, turns)
        self.size = turns.coordinates.size
        self.warmup = min(300 + 200 * self.size, 20_000)

    def initial_tuning(self) -> Stride:
        return Stride.unit(self.size)

    def step(
        self, key: Array, values: Values, tuning: Stride, adapting: Array
    ) -> tuple[Values, Stride, Info]:
        direction = jnp.ones(1)
        if self.size > 1:
            noise = jax.random.normal(jax.random.fold_in(key, 0), (self.size,))
            direction = noise * jax.lax.rsqrt(jnp.mean(noise**2))
        # About four standard deviations along that direction.
        direction = 1.7 * tuning.shape(direction)
        block, scale, info = self.along(key, values, direction, tuning.scale, adapting)
        return block, tuning._replace(scale=scale), info

    def tune(self, tunings: Stride, info: Info) -> Stride:
        return tunings.refit(info.record, info.accepted.sum() / (2 * self.size))


class _ElementSlices(Slices):
    def initial_tuning(self) -> Scale:
        return Scale.unit(self.turns.shape)

    def step(
        self, key: Array, values: Values, tuning: Scale, adapting: Array
    ) -> tuple[Values, Scale, Info]:
        block, scale, info = self.along(key, values, 2.0, tuning, adapting)
        return block, scale, info._replace(record=None)

    def tune(self, tunings: Scale, info: Info) -> Scale:
        return tunings.pooled()


class _Search(NamedTuple):
    """The interval's ends, how many more widths each may go out, and what has been found."""

    left: Array
    right: Array
    left_room: Array
    right_room: Array
    searching: Array
    jump: Array
    nan: Array
    count: Array


def _jump(key: Array, log_density: Callable[[Array], Array], moving: Array) -> tuple[Array, Array]:
    """From 0, a jump in widths for each `moving` element, and whether it met a NaN on the way.

    Each element goes at its own pace through stepping left, stepping right and shrinking, so that
    one evaluation a round serves all.
    """
    none = jnp.zeros(moving.shape)
    height, place, share = jax.random.uniform(key, (3, *moving.shape))
    level, room = log_density(none) + jnp.log1p(-height), jnp.floor(MAX_WIDTHS * share)

    def probe(s: _Search) -> _Search:
        leftwards = s.left_room > 0
        rightwards, shrinking = ~leftwards & (s.right_room > 0), ~leftwards & (s.right_room <= 0)
        chance = jax.random.uniform(jax.random.fold_in(key, s.count + 3), moving.shape)
        inner = s.left + chance * (s.right - s.left)
        t = jnp.where(s.searching, jnp.select([leftwards, rightwards], [s.left, s.right], inner), 0)
        found = log_density(t)
        inside = found >= level  # NaN is outside.
        return _Search(
            jnp.where(shrinking & (t < 0), t, s.left - (leftwards & inside)),
            jnp.where(shrinking & (t > 0), t, s.right + (rightwards & inside)),
            jnp.where(leftwards, (s.left_room - 1) * inside, 0),
            jnp.where(rightwards, (s.right_room - 1) * inside, s.right_room),
            s.searching & ~(shrinking & inside),
            jnp.where(s.searching & shrinking & inside, t, s.jump),
            s.nan | (s.searching & jnp.isnan(found)),
            s.count + 1,
        )

    start = _Search(-place, 1 - place, room, MAX_WIDTHS - 1 - room, moving, none, none > 0, 0)
    end = jax.lax.while_loop(
        lambda s: s.searching.any() & (s.count < MAX_EVALUATIONS), probe, start
    )
    return end.jump, end.nan
