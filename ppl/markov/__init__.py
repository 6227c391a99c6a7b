"""Markov chains on finitely many states, worked out from their transition matrices."""

from ppl.markov.chain import FiniteChain
from ppl.markov.metropolis import metropolis_hastings

__all__ = ["FiniteChain", "metropolis_hastings"]
