"""Exact conditionals of blocks of sites, one family a file."""

from collections.abc import Collection

from ppl.inference.conditionals.base import Conditional
from ppl.inference.conditionals.enumerated import EnumeratedConditional
from ppl.inference.conditionals.gaussian import GaussianConditional, gaussian_block
from ppl.model.target import Target

__all__ = ["Conditional", "derive", "gaussian_block"]


def derive(target: Target, names: Collection[str]) -> Conditional:
    """The joint conditional of the named sites, or a `NotConjugateError` that says why not."""
    key = "conditional", frozenset(names)
    if key not in target.derived:
        discrete = all(site.support.discrete for site in target.select(names))
        family = EnumeratedConditional if discrete else GaussianConditional
        target.derived[key] = family(target, names)
    return target.derived[key]
