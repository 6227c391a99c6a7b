"""The transition matrix of Metropolis-Hastings on finitely many states."""

import numpy as np
from numpy.typing import ArrayLike

from ppl.errors import ModelError
from ppl.markov.chain import FiniteChain
from ppl.markov.checks import check_matrix, check_vector


def metropolis_hastings(target: ArrayLike, proposal: ArrayLike | FiniteChain) -> FiniteChain:
    """The chain that proposes with `q = proposal` and is in detailed balance with `p = target`.

    It moves from `i` to `j` with probability `q[i, j] min(1, p[j] q[j, i] / (p[i] q[i, j]))`, and
    otherwise stays. `target` need not sum to 1. A state of weight 0 accepts every proposal.
    """
    if isinstance(proposal, FiniteChain):
        proposal = proposal.matrix
    proposed = check_matrix("`proposal`", proposal)
    weights = check_vector("target", target, len(proposed))
    if not weights.any():
        raise ModelError("`target` is 0 everywhere. At least one state needs a positive weight.")

    # Exponents are kept apart, since a ratio of weights may overflow where the result does not.
    mantissa, exponent = np.frexp(weights)
    back_mantissa, back_exponent = np.frexp(proposed.T)
    with np.errstate(all="ignore"):
        balancing = np.ldexp(
            back_mantissa * mantissa / mantissa[:, None],
            back_exponent + exponent - exponent[:, None],
        )
    # A rejection that is only rounding would make a periodic chain look aperiodic.
    certain = (weights == 0)[:, None] | (balancing >= proposed * (1 - 1e-15))
    accepted = np.where(certain, proposed, balancing)
    return FiniteChain(accepted + np.diag((proposed - accepted).sum(axis=1)))
