"""Choosing kernels from what can be proved about a target."""

import math
from collections.abc import Collection, Iterator

from ppl.errors import ModelError, NotConjugateError, plural
from ppl.inference.conditionals import derive, gaussian_block
from ppl.inference.conditionals.enumerated import is_finite
from ppl.inference.kernels.base import Kernel, check_kernel_type
from ppl.inference.kernels.collapsed import Collapsed
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.kernels.independence import Independence
from ppl.inference.kernels.nuts import NUTS
from ppl.inference.kernels.slice import Slice
from ppl.model.target import Target

FEW = 20
"""The most unknowns for which a learnt proposal is tried."""
LARGE = 100
"""The size from which a site gets a block of its own when a block is split."""
COSTLY, AFFORDABLE = 10, 1000
"""In evaluations of the joint: what a block may cost at each gradient, and at each draw."""
SPLIT_GAIN = 10
"""How many times cheaper a split must be, to make up for mixing more slowly."""


def plans(target: Target, kernel: Kernel | None = None) -> Iterator[Kernel]:
    """Kernels for every site, best first. Each is for when warm-up shows the one before to fail."""
    movable = [name for name, site in target.sites.items() if site.free_size]
    if not movable:
        raise ModelError("The model has no latent site, so there is nothing to sample.")
    if kernel is None:
        yield from _choices(target, movable)
        return
    check_kernel_type(kernel)
    target.select(kernel.sites)
    if left := [name for name in movable if name not in kernel.sites]:
        yield from (Cycle(kernel, choice) for choice in _choices(target, left))
    else:
        yield kernel


def _choices(target: Target, names: list[str]) -> Iterator[Kernel]:
    discrete = [name for name in names if target.sites[name].support.discrete]
    if continuous := [name for name in names if name not in discrete]:
        for choice in _continuous(target, continuous):
            yield _in_turn([*_discrete(target, discrete), choice])
    else:
        yield _in_turn(_discrete(target, discrete))


def _discrete(target: Target, names: list[str]) -> list[Kernel]:
    finite = [name for name in names if is_finite(target.sites[name])]
    kernels: list[Kernel] = (
        [Gibbs(*finite).because("discrete: every value is tried")] if finite else []
    )
    if rest := [name for name in names if name not in finite]:
        kernels.append(
            Slice(*rest, elementwise=True).because("discrete, with no fixed list of values")
        )
    return kernels


def _in_turn(kernels: list[Kernel]) -> Kernel:
    return Cycle(*kernels) if len(kernels) > 1 else kernels[0]


def _continuous(target: Target, names: list[str]) -> Iterator[Kernel]:
    block = gaussian_block(target, names)
    rest = [name for name in names if name not in block]
    explains_data = any(term.observed for term in target.touching(block).terms)
    if not block or (not explains_data and _size(target, block) < _size(target, rest)):
        why = "no normal block that is worth integrating out"
        if _size(target, names) <= FEW and target.isolates(names):
            yield Independence(*names).because(f"{why}: proposals learnt in warm-up")
        yield NUTS(*names).because(why)
        return
    cost, parts = _relative_cost(target, block), _split(target, block)
    if (
        cost > COSTLY
        and (split_cost := sum(_relative_cost(target, p) for p in parts)) < cost / SPLIT_GAIN
    ):
        cost, choices = split_cost, [_alternate(target, parts, rest)]
    elif rest:
        choices = _collapse(target, block, rest, cost)
    else:
        choices = [_alternate(target, [block], rest)]
    if cost > AFFORDABLE:
        yield NUTS(*names).because("the normal block is too costly to factorise")
    else:
        yield from choices
        yield NUTS(*names).because("the normal block could not be computed accurately in warm-up")


def _collapse(target: Target, block: list[str], rest: list[str], cost: float) -> list[Kernel]:
    why = f"{derive(target, block).description}: integrated out, then drawn"
    left = _describe_rest(target, rest)
    if _size(target, rest) <= FEW:
        learnt = Independence(*rest).because(f"{left}: proposals learnt in warm-up")
        general = NUTS(*rest).because(f"{left}: no learnt proposal fitted in warm-up")
        return [Collapsed(kernel, over=block).because(why) for kernel in (learnt, general)]
    if cost <= COSTLY:
        return [Collapsed(NUTS(*rest).because(left), over=block).because(why)]
    return [_alternate(target, [block], rest)]


def _alternate(target: Target, blocks: list[list[str]], rest: list[str]) -> Kernel:
    kernels: list[Kernel] = [
        Gibbs(*block).because(f"{derive(target, block).description}: drawn exactly")
        for block in blocks
    ]
    kernels += [NUTS(*rest).because(_describe_rest(target, rest))] if rest else []
    return _in_turn(kernels)


def _split(target: Target, block: list[str]) -> list[list[str]]:
    """A block for each large site. Each also has the small ones, which it may trade off with."""
    large = [name for name in block if target.sites[name].free_size > LARGE]
    return [[name for name in block if name == one or name not in large] for one in large] or [
        block
    ]


def _relative_cost(target: Target, block: list[str]) -> float:
    """In evaluations of the joint density."""
    try:
        return derive(target, block).cost / (target.cost + 1000)
    except NotConjugateError:  # It is normal, so it was too large.
        return math.inf


def _describe_rest(target: Target, rest: list[str]) -> str:
    return f"{plural(_size(target, rest), 'unknown')} left"


def _size(target: Target, names: Collection[str]) -> int:
    return sum(site.free_size for site in target.select(names))
