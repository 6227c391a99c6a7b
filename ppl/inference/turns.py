"""How the elements of a block take turns: all as one, or each given the rest."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.dependence import Pattern
from ppl.analysis.pieces import Pieces
from ppl.arrays import Array, Shape, Values
from ppl.inference.transition import Info
from ppl.model import graph
from ppl.model.coordinates import Coordinates, untrapped
from ppl.model.graph import Point

POSITION = "<position>"
State = TypeVar("State")


class Turns:
    """One turn, in which the whole block moves and one decision is made."""

    shape: Shape = ()
    """Of a decision, such as whether to accept, and of the log density that it rests on."""
    count = 1

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates, self.cost = coordinates, coordinates.target.cost

    def log_density(self, position: Array, values: Values) -> Array:
        return self.coordinates.evaluate(position, values)[0]

    def each(self, visit: Callable[[Array, Array, State], State], state: State) -> State:
        """Fold `visit(turn, moving, state)` over the turns. `moving` masks the elements."""
        return visit(0, np.ones(self.shape, bool), state)

    def metropolis(
        self,
        position: Array,
        values: Values,
        thresholds: Array,
        propose: Callable[[Array, Array], Array],
        log_proposal: Callable[[Array, Array], Array] | None = None,
    ) -> tuple[Array, Array, Info]:
        """Each turn's Metropolis-Hastings step: the new position, the log ratios, and the outcome.

        `propose(turn, position)` is a candidate, and `log_proposal(to, position)` its log density,
        unless that is symmetric. `thresholds` are logs of uniforms.
        """

        def visit(turn: Array, moving: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            here, ratios = state
            candidate = propose(turn, here)
            finite = jnp.isfinite(candidate) if self.shape else jnp.isfinite(candidate).all()
            there = jnp.where(moving & finite, candidate, here)
            reached = self.log_density(there, values)
            ratio = reached - self.log_density(here, values)
            if log_proposal:
                hastings = untrapped(log_proposal(here, there) - log_proposal(there, here))
                # Outside the support, the way back need not be defined.
                ratio = jnp.where(reached == -jnp.inf, -jnp.inf, ratio + hastings)
            ratio = jnp.where(finite, ratio, jnp.nan)
            accepted = moving & (thresholds < ratio)  # NaN rejects.
            return jnp.where(accepted, there, here), jnp.where(moving, ratio, ratios)

        position, ratios = self.each(visit, (position, jnp.zeros(self.shape)))
        accepted, nan = (
            x.mean() if self.shape else x for x in (thresholds < ratios, ratios != ratios)
        )
        return position, ratios, Info(accepted, nan=nan)


class ByColour(Turns):
    """Elements that are independent given the rest share a turn, and each has its own decision."""

    def __init__(self, coordinates: Coordinates, ties: Sequence[Pattern] = ()) -> None:
        pieces = trace_pieces(coordinates, ties)
        self.coordinates, self.shape = coordinates, (coordinates.size,)
        self._colours, self._totals = pieces.colours(), pieces.totals(np.arange(coordinates.size))
        self.count = int(self._colours.max(initial=0)) + 1
        self.cost = self.count * pieces.cost

    def log_density(self, position: Array, values: Values) -> Array:
        """For each element, the part of the log density that reads it."""
        return untrapped(self._totals(Point(values | {POSITION: position})).log_densities)

    def each(self, visit: Callable[[Array, Array, State], State], state: State) -> State:
        if self.count == 1:
            return super().each(visit, state)
        colours = self._colours.astype(np.min_scalar_type(self.count))
        return jax.lax.fori_loop(0, self.count, lambda k, s: visit(k, colours == k, s), state)


def trace_pieces(coordinates: Coordinates, ties: Sequence[Pattern] = ()) -> Pieces:
    """The block's log density, Jacobian included, as a function of the site `POSITION`."""
    return Pieces(*trace_at_position(coordinates, lambda x, v: coordinates.summands(x, v)[0]), ties)


def trace_at_position(
    coordinates: Coordinates, function: Callable[[Array, Values], Any]
) -> tuple[Any, graph.Var]:
    """The graph of `function(position, values)`, and the position's var."""

    def run(values: Values) -> tuple[Any, Array]:
        position = graph.latent(POSITION, (coordinates.size,), float)
        return function(position, values), position

    return coordinates.target.trace(run)
