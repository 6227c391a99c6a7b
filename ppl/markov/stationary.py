"""The stationary law of an irreducible chain, by Grassmann-Taksar-Heyman (GTH) elimination.

States are removed from the last to the first, and the moves through each are added to the moves
between those that remain. The chance of leaving a state is found as a sum, never as 1 minus the
chance of staying. Nothing is subtracted, so tiny probabilities keep their relative accuracy.
"""

import numpy as np

PANEL = 64
"""How many states are removed by each matrix product."""

HEADROOM = 500
"""Probabilities are stored times `2**HEADROOM`, which puts off underflow until 1e-458."""

LOG_RELIABLE = -430 * np.log(10)
"""Whatever has underflowed is negligible beside a flow above this."""


def log_stationary(matrix: np.ndarray) -> np.ndarray:
    """In logarithms, since ratios of probabilities are needed even where those underflow."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_entering, log_leaving = _eliminate(matrix)
        log_law = _substitute(log_entering, log_leaving)
        log_flows = (log_law + log_leaving - log_law.max())[1:]
        if not np.all(log_flows > LOG_RELIABLE):  # A NaN fails this too.
            log_law = _substitute(*_eliminate_in_logs(matrix))
    log_law -= log_law.max()
    return log_law - np.log(np.exp(log_law).sum())


def _eliminate(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log chances, once the states above `k` are gone, of `i` to `k` and of leaving `k`."""
    scale = 2.0**HEADROOM
    moves, leaving = matrix * scale, np.full(len(matrix), scale)
    for end in range(len(matrix), 1, -PANEL):
        first = max(end - PANEL, 1)
        for k in reversed(range(first, end)):
            gone = slice(k + 1, end)
            moves[k, :k] += moves[k, gone] @ moves[gone, :k] / scale
            moves[:k, k] += moves[:k, gone] @ moves[gone, k] / scale
            leaving[k] = moves[k, :k].sum()
            moves[k, :k] = moves[k, :k] * scale / leaving[k]
        moves[:first, :first] += moves[:first, first:end] @ moves[first:end, :first] / scale
    return _unscaled_log(moves), _unscaled_log(leaving)


def _unscaled_log(scaled: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(scaled)
    return np.log(mantissa) + (exponent - HEADROOM) * np.log(2)


def _eliminate_in_logs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `_eliminate`. It cannot underflow, but is quick only where the matrix is sparse."""
    moves, leaving = np.log(matrix), np.zeros(len(matrix))
    for k in reversed(range(1, len(matrix))):
        sources = np.flatnonzero(moves[:k, k] > -np.inf)
        destinations = np.flatnonzero(moves[k, :k] > -np.inf)
        leaving[k] = np.logaddexp.reduce(moves[k, destinations])
        through = moves[sources, k, None] + (moves[k, destinations] - leaving[k])
        pairs = np.ix_(sources, destinations)
        moves[pairs] = np.logaddexp(moves[pairs], through)
    return moves, leaving


def _substitute(log_entering: np.ndarray, log_leaving: np.ndarray) -> np.ndarray:
    """Unnormalised log weights: among states 0 to `k`, as much flows into `k` as out of it."""
    log_law = np.zeros(len(log_leaving))
    for k in range(1, len(log_law)):
        log_law[k] = np.logaddexp.reduce(log_law[:k] + log_entering[:k, k]) - log_leaving[k]
    return log_law
