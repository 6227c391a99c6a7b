"""A Markov chain on finitely many states."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ppl.errors import ModelError, check_count, plural, quoted
from ppl.markov import structure
from ppl.markov.checks import check_distribution, check_matrix, check_state
from ppl.markov.paths import draw_paths
from ppl.markov.stationary import log_stationary

BALANCE_TOLERANCE = 1e-6
"""The relative difference allowed between opposite flows, which covers float32's rounding."""


class FiniteChain:
    """The chain that moves from state `i` to state `j` with probability `matrix[i, j]`.

    States are numbered from 0. `matrix` may be any dense or sparse array, or a data frame. Its
    rows must sum to 1 within 1e-5, and are rescaled to do so in float64.
    """

    def __init__(self, matrix: ArrayLike) -> None:
        self._matrix = check_matrix("The transition matrix", matrix)

    def __repr__(self) -> str:
        return f"<FiniteChain of {plural(len(self._matrix), 'state')}>"

    @property
    def matrix(self) -> np.ndarray:
        """The transition matrix, which is read-only."""
        return np.broadcast_to(self._matrix, self._matrix.shape)

    def n_step(self, n: int) -> np.ndarray:
        """The matrix of the probabilities of being at `j`, `n` steps after being at `i`."""
        return self._advance(np.eye(len(self._matrix)), check_count("n", n, least=0))

    def forecast(self, initial: ArrayLike, n: int) -> np.ndarray:
        """The distribution after `n` steps from `initial`, a distribution or a state number."""
        law = check_distribution("initial", initial, len(self._matrix))
        return self._advance(law, check_count("n", n, least=0))

    def stationary(self) -> np.ndarray:
        """The one distribution that a step leaves unchanged. It is 0 on transient states."""
        law = np.zeros(len(self._matrix))
        law[self._recurrent] = np.exp(self._log_law)
        return law

    def is_irreducible(self) -> bool:
        """Whether every state can be reached from every other."""
        closed, transient = self._classes
        return len(closed) == 1 and not transient

    def period(self) -> int:
        """The greatest common divisor of the return times of the recurrent states."""
        periods = {structure.period(self._within(states)) for states in self._classes[0]}
        if len(periods) > 1:
            raise ModelError(
                f"The chain has no single period: its closed classes have periods "
                f"{quoted(sorted(periods))}. Make a chain of each class."
            )
        return periods.pop()

    def is_reversible(self) -> bool:
        """Whether each stationary flow equals the opposite flow, relative to its own size."""
        forward, backward = self._within(self._recurrent), self._backward()
        tiny = np.finfo(np.float64).tiny
        if np.any((forward.T > 0) & (forward < tiny) & (backward < tiny)):
            # Some move is too unlikely for float64, and its loss unbalances flows below `tiny`.
            flows = np.exp(self._log_law)[:, None] * forward
            return np.allclose(flows, flows.T, rtol=BALANCE_TOLERANCE, atol=tiny)
        return np.allclose(forward, backward, rtol=BALANCE_TOLERANCE, atol=0)

    def reversed(self) -> "FiniteChain":
        """The stationary chain run backwards in time."""
        backward = self._backward()
        if transient := self._classes[1]:
            raise ModelError(
                "The chain cannot be reversed, because it has transient states "
                f"({quoted(np.sort(np.concatenate(transient)))}), whose stationary probability "
                "is 0. Make a chain of the other states."
            )
        return FiniteChain(backward)

    def spectral_gap(self) -> float:
        """1 minus the second largest modulus of an eigenvalue, to an absolute accuracy.

        It is exactly 0 if the chain is periodic or has several closed classes, and 1 for one state.
        """
        closed, transient = self._classes
        if len(closed) > 1 or self.period() > 1:
            return 0.0
        recurrent = self._within(self._recurrent)
        if np.allclose(recurrent, self._backward(), rtol=BALANCE_TOLERANCE, atol=0):
            # A reversible matrix is similar to a symmetric one, with well-conditioned eigenvalues.
            root = np.sqrt(recurrent)
            eigenvalues = np.linalg.eigvalsh(root * root.T)
        else:
            eigenvalues = np.linalg.eigvals(recurrent)
        moduli = [*np.sort(abs(eigenvalues))[:-1]]
        # Ordered by class the matrix is block triangular, so it has the blocks' eigenvalues.
        moduli += [abs(np.linalg.eigvals(self._within(states))).max() for states in transient]
        return max(1 - float(max(moduli, default=0)), 0.0)

    def simulate(
        self, start: int, steps: int, *, chains: int = 1, seed: int | None = None
    ) -> np.ndarray:
        """Independent paths, as integers `(chains, steps + 1)` whose first column is `start`."""
        start = check_state("start", start, len(self._matrix))
        shape = check_count("chains", chains), check_count("steps", steps, least=0)
        generator = np.random.default_rng(None if seed is None else check_count("seed", seed, 0))
        return draw_paths(self._matrix, start, generator.random(shape))

    @cached_property
    def _classes(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return structure.communicating_classes(self._matrix)

    @property
    def _recurrent(self) -> np.ndarray:
        """The states of the only closed class."""
        closed, _ = self._classes
        if len(closed) > 1:
            raise ModelError(
                f"The stationary law is not unique: the chain has {len(closed):,} closed classes, "
                f"which it never leaves. States {closed[0][0]} and {closed[1][0]} cannot reach "
                "each other. Make a chain of each class, or use `forecast` from a given start."
            )
        return closed[0]

    @cached_property
    def _log_law(self) -> np.ndarray:
        """The log stationary probabilities of the recurrent states."""
        return log_stationary(self._within(self._recurrent))

    def _within(self, states: np.ndarray) -> np.ndarray:
        return self._matrix[np.ix_(states, states)]

    def _backward(self) -> np.ndarray:
        """The reversed chain's matrix on the recurrent states."""
        with np.errstate(divide="ignore"):
            log_moves = np.log(self._within(self._recurrent))
        return np.exp(log_moves.T + (self._log_law - self._log_law[:, None]))

    def _advance(self, laws: np.ndarray, n: int) -> np.ndarray:
        """`laws` times the `n`th power of the matrix, by repeated squaring."""
        power = self._matrix
        # A vector takes a step for each state in about the operations of one squaring.
        while n * laws.size > power.size:
            if n % 2:
                laws = laws @ power
            square = power @ power
            square /= square.sum(axis=1, keepdims=True)  # Or rounding would compound.
            settled = np.allclose(square, power, rtol=1e-14, atol=0)
            power, n = square, 1 if settled else n // 2
        for _ in range(n):
            laws = laws @ power
        return laws
