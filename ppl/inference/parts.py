"""The *parts* of a model: blocks that are normal, or close to it, given all the other sites.

Most models have one. Crossed factors are split into several, and a product has one for each side.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from ppl.analysis.affine import affine_subset, obstacles
from ppl.analysis.predictors import predictors
from ppl.distributions import Flat
from ppl.errors import NotConjugateError
from ppl.inference.blocks import AFFORDABLE, FEW, relative_cost, size
from ppl.inference.conditionals.gaussian import gaussian_block, is_unbounded
from ppl.inference.conditionals.surrogate import is_gaussian_in, surrogate
from ppl.model.target import Target, Term

LARGE = 100
"""The size from which a site may get a part of its own when a block is split."""
SPLIT_GAIN = 10
"""How many times cheaper a split must be, to make up for mixing more slowly."""


class Part(NamedTuple):
    names: list[str]
    exact: bool
    """Whether it is normal, and not just close to it."""


def find_parts(target: Target, names: list[str], normal: list[str]) -> list[Part]:
    """`normal` is the largest block that is exactly so."""
    block = normal
    if size(target, names) - size(target, normal) > FEW or not normal:
        block = max(normal, _nearly_normal(target, names), key=lambda b: size(target, b))
    if not (block and _is_worthwhile(target, names, block)):
        return []
    blocks = [block]
    rest = [name for name in names if name not in block]
    if size(target, rest) > FEW // 2 and (side := _other_side(target, rest, block)):
        blocks.append(side)
    split = [part for block in blocks for part in _split(target, block)]
    if any(_cost(target, part) > AFFORDABLE for part in split):
        return []
    return [Part(part, _is_exact(target, part)) for part in split]


def check_proper(target: Target) -> None:
    """Refuse flat priors along which no predictor changes. Larger blocks are checked as parts."""
    priors = (term for term in target.terms if term.law and term.law.family is Flat)
    flat = [term.name for term in priors if not term.observed]
    if 1 < size(target, flat) <= FEW:
        with suppress(NotConjugateError):
            surrogate(target, flat)


def _other_side(target: Target, rest: list[str], block: list[str]) -> list[str]:
    """What multiplies the block, with the block's short sites that are only added to both."""
    side = _nearly_normal(target, rest)
    if size(target, side) <= FEW // 4 or not _meets_data(target, side):
        return []
    for name in (name for name in block if size(target, [name]) <= LARGE):
        if len(wider := _nearly_normal(target, [*side, name])) > len(side):
            side = wider
    return side


def _meets_data(target: Target, block: list[str]) -> bool:
    return any(t.observed or t.name not in target.sites for t in target.touching(block).terms)


def _is_worthwhile(target: Target, names: list[str], block: list[str]) -> bool:
    if _is_exact(target, block):
        return True
    terms = target.touching(block).terms
    # Learnt proposals serve a few unknowns well, unless a latent scale makes a funnel of them.
    hierarchical = any(t.name in block and not t.reads <= set(block) for t in terms)
    enough = size(target, block) > FEW // 4 if hierarchical else size(target, names) > FEW
    return enough and 4 * size(target, block) >= size(target, names) and _meets_data(target, block)


def _is_exact(target: Target, block: list[str]) -> bool:
    return gaussian_block(target, block) == block


def _cost(target: Target, block: list[str]) -> float:
    """Of factorising a block, in evaluations of the joint density."""
    if _is_exact(target, block):
        return relative_cost(target, block)
    try:
        return surrogate(target, block).cost / (target.cost + 1000)
    except NotConjugateError:
        return math.inf


def _split(target: Target, block: list[str]) -> list[list[str]]:
    """Large sites apart, each with all the small ones, if that is far cheaper."""
    large = [name for name in block if size(target, [name]) > LARGE]
    if len(large) < 2 or (whole := _cost(target, block)) <= SPLIT_GAIN:
        return [block]

    def part(group: list[str]) -> list[str]:
        return [name for name in block if name in group or name not in large]

    def cost(group: list[str]) -> float:
        return _cost(target, part(group))

    groups: list[list[str]] = []
    for name in large:  # Nested factors, and slopes beside their intercepts, stay together.
        home = next((g for g in groups if cost([*g, name]) <= 2 * (cost(g) + cost([name]))), None)
        if home:
            home.append(name)
        else:
            groups.append([name])
    cheap = sum(map(cost, groups)) < whole / SPLIT_GAIN or whole > AFFORDABLE
    return list(map(part, groups)) if cheap else [block]


def _nearly_normal(target: Target, names: list[str]) -> list[str]:
    """Sites that reach each term as a normal mean does, or through predictors of a similar size."""
    block = [site.name for site in target.select(names) if is_unbounded(site) and site.free_size]
    while misfits := next(
        filter(None, (_misfits(target, term, block) for term in target.touching(block).terms)), None
    ):
        block = [name for name in block if name not in misfits]
    return block


def _misfits(target: Target, term: Term, block: list[str]) -> set[str]:
    """Sites of the block that this term would rather do without."""
    own = term.reads.intersection(block)
    if not term.total:
        return set(own)
    if is_gaussian_in(term, block):
        return set()
    if term.gaussian:
        residual, constant = term.gaussian
        # A scale with an element for each observation, such as a volatility, is a predictor.
        if not (term.observed and size(target, own & constant.reads) > FEW):
            kept = affine_subset([residual], target.select(own - constant.reads))
            return set(own) - {site.name for site in kept}
    found = predictors(term.total, block)
    for obstacle in obstacles(found and [term.total], block):
        if len(obstacle.cures) == 2 and set(obstacle.node.inputs) <= set(found):
            first, second = obstacle.cures
            if first != second:
                return set(min(first, second, key=lambda cure: size(target, cure)))
    largest = max((var.size for var in found), default=0)
    short = [var for var in found if var.size < largest and var.size <= FEW]
    return {name for var in short for name in var.reads & own}
