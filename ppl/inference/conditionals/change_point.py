"""The conditional of a change point, by running sums and not one pass for each of its values."""

import jax.numpy as jnp
import numpy as np

from ppl.analysis.pieces import Pieces
from ppl.arrays import Ints, Values
from ppl.inference.conditionals.enumerated import (
    EnumeratedConditional,
    Weights,
    finite_range,
    is_finite,
)
from ppl.inference.conditionals.weights import possible
from ppl.linalg.rows import running_sums, take
from ppl.model import graph
from ppl.model.graph import Node, Point, Var
from ppl.model.target import Site, Target

_COMPARISONS = {"lt", "le", "gt", "ge"}
_MONOTONE = {"convert_element_type", "add", "sub", "neg", "mul"}


class ChangePointConditional(EnumeratedConditional):
    """For a scalar that its children only compare with constants, each of which concerns one row.

    A row then has one density before its comparison flips, and one after.
    """

    def __init__(self, target: Target, site: Site, pieces: Pieces, flips: Ints) -> None:
        own = tuple(term for term in target.terms if term.name == site.name)
        super().__init__(Target(target.sites, own), [site.name])
        sides = (pieces.at(np.full(flips.shape, flipped)) for flipped in (False, True))
        self._sides = [side.totals(np.arange(flips.size)) for side in sides]
        self._order = np.argsort(flips, axis=None)
        self._counts_flipped = np.searchsorted(np.sort(flips, None), range(self.states), "right")
        self.cost += 2 * pieces.cost + 20.0 * self.states
        self.description = "a change point, enumerated by running sums"

    def log_weights(self, values: Values) -> Weights:
        own, (before, after) = (
            super().log_weights(values),
            (side(Point(values)) for side in self._sides),
        )
        # Sums from either end, so that an impossible row is never subtracted.
        flipped = running_sums(take(after.log_densities, self._order))
        waiting = running_sums(take(before.log_densities, self._order[::-1]))
        rows = take(flipped, self._counts_flipped) + take(
            waiting, len(self._order) - self._counts_flipped
        )
        table = jnp.asarray(own.table) + rows[:, None]
        return Weights(possible(table), own.rest + before.rest, own.nan | jnp.isnan(rows).any())


def change_point(target: Target, site: Site) -> ChangePointConditional | None:
    totals = [term.total for term in target.touching([site.name]).terms if term.name != site.name]
    if site.shape or not totals or not all(totals) or not is_finite(site):
        return None
    (low,), (count,) = (x.tolist() for x in finite_range([site]))
    nodes = graph.ancestors(filter(None, totals), stop=lambda var: site.name not in var.reads)
    if not (tests := _comparisons(nodes, site.value)):
        return None
    found = [_flip(var, site.value, low, count) for var in tests]
    if any(not np.array_equal(flips, found[0][1]) for _, flips in found):
        return None
    flipped, _ = graph.trace(lambda: graph.latent("<flipped>", tests[0].shape, bool))
    changes = {
        var: graph.extend(jnp.not_equal, graph.constant(first, bool), flipped)
        for var, (first, _) in zip(tests, found, strict=True)
    }
    rewritten = graph.substitute(totals, changes)
    pieces = Pieces(rewritten, flipped)
    if any(site.name in var.reads for var in rewritten) or pieces.colours().any():
        return None
    return ChangePointConditional(target, site, pieces, found[0][1])


def _comparisons(nodes: list[Node], site: Var) -> list[Var]:
    """The results of comparing constants with monotone functions of the site."""
    monotone, tests = {site}, []
    for node in nodes:
        unknown = [var for var in node.inputs if var.reads]
        if len(unknown) == 1 and unknown[0] in monotone:
            if node.name in _COMPARISONS:
                tests += node.outputs
            elif node.name in _MONOTONE and node.outputs[0].dtype != bool:
                monotone.update(node.outputs)
    return [var for var in tests if var.size > 1]


def _flip(test: Var, site: Var, low: int, count: int) -> tuple[np.ndarray, Ints]:
    """Each comparison at the least value, and the first state at which it differs, by bisection."""

    def at(states: Ints) -> np.ndarray:
        """Each element at a state of its own."""
        known = {site: (low + states).astype(site.dtype)}
        for node in graph.ancestors([test]):
            args = [known[var] if var.reads else var.value for var in node.inputs]
            known[node.outputs[0]] = node.compute(*np.broadcast_arrays(*args))[0]
        return np.asarray(known[test])

    first, flips = at(np.zeros(test.shape, int)), np.zeros(test.shape, int)
    for power in reversed(range(count.bit_length())):
        further = np.minimum(flips + 2**power, count - 1)
        flips = np.where(at(further) == first, further, flips)
    return first, flips + 1
