"""Choosing kernels from what can be proved about a target."""

from collections.abc import Collection, Iterator

from ppl.errors import ModelError, NotConjugateError
from ppl.inference.conditionals import derive, gaussian_block
from ppl.inference.kernels.base import Kernel, check_kernel_type
from ppl.inference.kernels.collapsed import Collapsed
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.kernels.independence import Independence
from ppl.inference.kernels.nuts import NUTS
from ppl.model.target import Target

FEW = 20
"""The most unknowns for which a learnt proposal is tried."""
CHEAP, AFFORDABLE = 10, 1000
"""In evaluations of the joint: what a block may cost at each gradient, and at each draw."""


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
    block = gaussian_block(target, names)
    rest = [name for name in names if name not in block]
    explains_data = any(term.observed for term in target.touching(block).terms)
    if (not explains_data and _size(target, block) < _size(target, rest)) or not block:
        yield NUTS(*names).because("no normal block that is worth integrating out")
        return
    try:
        conditional = derive(target, block)
    except NotConjugateError:
        conditional = None
    joint = target.cost + 1000
    if conditional is None or conditional.cost > AFFORDABLE * joint:
        yield NUTS(*names).because("the normal block is too costly to factorise")
        return
    if not rest:
        yield Gibbs(*block).because(f"{conditional.description}: drawn exactly")
    else:
        size, why = (
            _size(target, rest),
            f"{conditional.description}: integrated out, then drawn exactly",
        )
        count = f"{size:,} unknown{'s' * (size != 1)} left"
        if size <= FEW:
            learnt = Independence(*rest).because(f"{count}: proposals learnt in warm-up")
            yield Collapsed(learnt, over=block).because(why)
            count = "no learnt proposal fitted in warm-up"
        general = NUTS(*rest).because(count)
        if size <= FEW or conditional.cost <= CHEAP * joint:
            yield Collapsed(general, over=block).because(why)
        else:
            yield Cycle(Gibbs(*block).because(f"{conditional.description}: drawn exactly"), general)
    yield NUTS(*names).because("the normal block could not be computed accurately in warm-up")


def _size(target: Target, names: Collection[str]) -> int:
    return sum(site.free_size for site in target.select(names))
