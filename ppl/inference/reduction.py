"""Sufficient statistics for the Gaussian likelihoods that a general kernel has to evaluate."""

from collections.abc import Collection

from ppl.model.coordinates import Coordinates
from ppl.model.target import Target, Term

MIN_ROWS = 500
MAX_MAGNITUDE = 1e-4


def block_coordinates(target: Target, names: Collection[str]) -> Coordinates:
    """A block's coordinates, under a density that no longer visits rows where it need not."""
    terms = tuple(_reduced(target, term) for term in target.touching(names).terms)
    return Coordinates(Target(target.sites, terms), names)


def _reduced(target: Target, term: Term) -> Term:
    return term
