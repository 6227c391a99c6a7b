"""The conditional of blocks that share no term."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.distributions import Distribution
from ppl.inference.conditionals.base import Conditional
from ppl.inference.conditionals.conjugate import ConjugateConditional, draw_alike
from ppl.inference.transition import Info
from ppl.model.graph import Point


class ProductConditional:
    def __init__(self, parts: Sequence[Conditional]) -> None:
        self.parts, self.cost = parts, sum(part.cost for part in parts)
        self.description = "; ".join(dict.fromkeys(part.description for part in parts))

    def log_normaliser(self, point: Point) -> Array:
        return sum(part.log_normaliser(point) for part in self.parts)

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        forms: dict[Any, list[ConjugateConditional]] = {}
        draws: list[Any] = []
        for part in self.parts:
            if isinstance(part, ConjugateConditional):
                forms.setdefault(part.form, []).append(part)
            else:
                draws.append(part.draw)
        draws += [partial(draw_alike, alike) for alike in forms.values()]
        keys = jax.random.split(key, len(draws))
        results = [draw(k, values, path, steps) for draw, k in zip(draws, keys, strict=True)]
        accepted, _, nan, strained, *_ = (
            jnp.array([jnp.zeros(steps, bool) if x is None else x for x in field])
            for field in zip(*(info for _, info in results), strict=True)
        )
        drawn = {name: x for part, _ in results for name, x in part.items()}
        return drawn, Info(accepted.all(0), nan=nan.any(0), strained=strained.any(0))

    def distribution(self, name: str, point: Point) -> Distribution:
        raise NotImplementedError("One site is never a product.")
