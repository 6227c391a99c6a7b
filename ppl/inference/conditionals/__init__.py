"""Exact conditionals of blocks of sites, one family a file."""

from collections.abc import Collection

from ppl.errors import NotConjugateError
from ppl.inference.conditionals.base import Conditional, refusal
from ppl.inference.conditionals.change_point import change_point
from ppl.inference.conditionals.conjugate import ConjugateConditional, prior_kind
from ppl.inference.conditionals.covariance import normal_conditional
from ppl.inference.conditionals.enumerated import EnumeratedConditional
from ppl.inference.conditionals.forest import forest
from ppl.inference.conditionals.gaussian import gaussian_block
from ppl.inference.conditionals.markov import markov_chain
from ppl.inference.conditionals.product import ProductConditional
from ppl.model.target import Target

__all__ = ["Conditional", "derive", "gaussian_block", "try_derive"]


def derive(target: Target, names: Collection[str]) -> Conditional:
    """The joint conditional of the named sites, or a `NotConjugateError` that says why not."""
    key = "conditional", frozenset(names)
    return target.remember(key, lambda: _derive(target, [s.name for s in target.select(names)]))


def try_derive(target: Target, names: Collection[str]) -> Conditional | None:
    try:
        return derive(target, names)
    except NotConjugateError:
        return None


def _derive(target: Target, names: list[str]) -> Conditional:
    discrete = [name for name in names if target.sites[name].support.discrete]
    kinds = {name: kind for name in names if (kind := prior_kind(target, name))}
    if not discrete and not kinds:
        return normal_conditional(target, names)
    if len(groups := target.groups(names)) > 1:
        # Separate normal groups are factorised together.
        special = [group for group in groups if not {*discrete, *kinds}.isdisjoint(group)]
        normal = [name for group in groups if group not in special for name in group]
        return ProductConditional([derive(target, part) for part in [*special, normal] if part])
    if len(names) == 1 and kinds:
        return ConjugateConditional(target, names[0], kinds[names[0]])
    if discrete != names:
        raise refusal(names, "they share a term, and are not all normal or all discrete.", "Slice")
    site = target.sites[names[0]]
    structured = len(names) == 1 and (markov_chain(target, site) or change_point(target, site))
    return structured or forest(target, names) or EnumeratedConditional(target, names)
