"""Discrete elements that hard constraints tie together, so that a sweep can never move them.

They look just like elements that the data make certain. The two are told apart by which pieces of
the log density are impossible, with no regard for how likely the others are.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Floats, Ints, Values, entry_rows
from ppl.errors import plural, quoted
from ppl.inference.conditionals.enumerated import finite_range
from ppl.inference.transition import Compiler
from ppl.inference.turns import POSITION, trace_pieces
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point
from ppl.model.target import Site, Target

PATIENCE = 40
"""Sweeps of the walk in which nothing new moves, before it ends."""
TRIALS = 20
"""For each subset of a piece's elements that might have to change together."""
NARROW = 5
"""The most elements of a piece whose possible values random trials can be trusted to find."""


def frozen_doubt(coordinates: Coordinates, values: Values, compiler: Compiler) -> str:
    """Why a sweep from `values` cannot be trusted, or nothing."""
    sites, target = coordinates.sites, coordinates.target
    # An integral is costly to compile, and one over a normal block rules nothing out.
    terms = tuple(t for t in target.terms if not t.integrates or _sums(t.integrates[0]))
    plain = Coordinates(Target(target.sites, terms), [site.name for site in sites])
    frozen = _Constraints(plain, values, compiler).frozen()
    if not frozen.any():
        return ""
    owners = np.repeat([site.name for site in sites], [site.free_size for site in sites])
    return (
        f"A sweep cannot move {plural(int(frozen.sum()), 'element')} of "
        f"{quoted(list(dict.fromkeys(owners[frozen].tolist())))}: hard constraints forbid changing "
        "one at a time, so the draws only repeat the start. Sample the free choices and compute "
        "the rest from them, or add a `Metropolis` kernel that moves tied elements together."
    )


def _sums(over: tuple[Site, ...]) -> bool:
    return any(site.support.discrete for site in over)


class _Constraints:
    def __init__(self, coordinates: Coordinates, values: Values, compiler: Compiler) -> None:
        pieces, self._rng = trace_pieces(coordinates), np.random.default_rng(0)
        self._reads, self._colours = pieces.reads(), pieces.colours()
        self._low, self._counts = finite_range(coordinates.sites)
        self._start = np.concatenate([np.ravel(values[s.name]) for s in coordinates.sites]) * 1.0
        program = compiler(
            lambda x, values: jnp.isfinite(pieces.evaluate(Point(values | {POSITION: x}))),
            self._start,
            values,
        )
        self._holds: Callable[[Floats], np.ndarray] = lambda x: np.asarray(program(x, values))

    def frozen(self) -> np.ndarray:
        """The elements that stay put in a walk over the possible states, and yet are not forced."""
        forced, unmoved = self._counts == 1, self._unmoved()
        while (unmoved & ~forced).any() and len(more := self._forced_by(forced, unmoved)):
            forced[more] = True
        return unmoved & ~forced

    def _unmoved(self) -> np.ndarray:
        position, unmoved, patience = self._start, np.ones(len(self._start), bool), PATIENCE
        while unmoved.any() and (patience := patience - 1):
            for colour in range(self._colours.max() + 1):
                trial = np.where(self._colours == colour, self._other(position), position)
                position = np.where(~self._holds(trial) @ self._reads, position, trial)
                if (moved := unmoved & (position != self._start)).any():
                    unmoved, patience = unmoved & ~moved, PATIENCE
        return unmoved

    def _forced_by(self, forced: np.ndarray, candidates: np.ndarray) -> Ints:
        """The candidates to which some piece allows no other value, while the `forced` stay."""
        pieces, elements = entry_rows(self._reads), self._reads.indices
        widths, trials = self._reads @ (~forced).astype(int), 0
        unmet = (widths <= NARROW)[pieces] & (candidates & ~forced)[elements]
        pieces, elements = pieces[unmet], elements[unmet]
        while len(pieces) and (trials := trials + 1) < TRIALS * 2 ** widths[pieces].max():
            changed = ~forced & (self._rng.random(len(forced)) < 0.5)
            holds = self._holds(np.where(changed, self._other(self._start), self._start))
            unmet = ~(holds[pieces] & changed[elements])
            pieces, elements = pieces[unmet], elements[unmet]
        return elements

    def _other(self, position: Floats) -> Floats:
        """Another value for each element: a neighbouring one half of the time, and else any."""
        near = self._rng.choice([-1, 1], len(position))
        far = self._rng.integers(1, np.maximum(self._counts, 2))
        steps = np.where(self._rng.random(len(position)) < 0.5, near, far)
        return self._low + (position - self._low + steps) % self._counts
