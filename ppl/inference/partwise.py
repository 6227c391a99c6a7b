"""A plan that takes each part in turn, with its own scales, and then the long arrays of others."""

from collections.abc import Collection, Iterator

from ppl.inference.blocks import FEW, size
from ppl.inference.conditionals.surrogate import surrogate
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.independence import Independence
from ppl.inference.kernels.metric import MAX_DENSE
from ppl.inference.kernels.paired import Paired, can_pair
from ppl.inference.kernels.shift import Shift
from ppl.inference.kernels.slice import Slice
from ppl.inference.kernels.whitened import Whitened
from ppl.inference.methods import collapse, exactly, generally, in_turn, learn
from ppl.inference.parts import LARGE, Part
from ppl.inference.turns import ByColour
from ppl.model.coordinates import Coordinates
from ppl.model.graph import ancestors
from ppl.model.target import Target

MAX_COLOURS = 3
FEW_IN_TURN = 8
"""The most unknowns for a learnt proposal, where other kernels keep moving its target."""


def by_parts(target: Target, names: list[str], parts: list[Part]) -> Kernel:
    inside = {name for part in parts for name in part.names}
    outside = sorted(set(names) - inside, key=lambda name: (size(target, [name]), name))
    most = FEW if len(parts) == 1 and size(target, outside) <= FEW else FEW_IN_TURN
    few = {name for k, name in enumerate(outside, 1) if size(target, outside[:k]) <= most}
    governed = {name: _governed(target, name, inside) for name in outside}
    scales: list[list[str]] = [[] for _ in parts]
    for name in filter(few.__contains__, names):
        # Each goes with the smallest part that it suits. Priors of the scales come along too.
        near = target.touching([name]).reads & inside or (inside if few == set(outside) else set())
        homes = [
            k for k, p in enumerate(parts) if near & {*p.names} and governed[name] <= {*p.names}
        ]
        if homes:
            scales[min(homes, key=lambda k: size(target, parts[k].names))].append(name)
    kernels = [_with_scales(target, part, own) for part, own in zip(parts, scales, strict=True)]
    rest = [name for name in names if not any(name in kernel.sites for kernel in kernels)]
    return in_turn(
        [*kernels, *_remainder(target, rest, few, inside), *_shifts(target, few, governed)]
    )


def _with_scales(target: Target, part: Part, scales: list[str]) -> Kernel:
    inner = learn(target, scales) if scales else None
    if part.exact:
        return collapse(target, inner, part.names) if inner else exactly(target, part.names)
    description = surrogate(target, part.names).description
    return Whitened(inner, part.names).because(f"{description}: whitened by a learnt surrogate")


def _remainder(
    target: Target, names: list[str], few: set[str], inside: set[str]
) -> Iterator[Kernel]:
    short = [name for name in target.sites if name in inside and size(target, [name]) <= LARGE]
    # A site that multiplies a part lies on ridges with its shorter arrays, so they move together.
    tied = [name for name in names if name not in few and _multiplies(target, name, inside)]
    tied = [*short, *tied] if tied and size(target, [*short, *tied]) <= MAX_DENSE else []
    apart = [n for n in names if n not in few and n not in tied and _is_separable(target, n)]
    for name in apart:
        if paired := pair(target, name, inside):
            yield paired
            continue
        # Data hold a conditional in place, so that it can be learnt. A local scale's moves about.
        held = any(term.observed for term in target.touching([name]).terms)
        method = Independence if held else Slice
        yield method(name, elementwise=True).because("its elements are independent given the rest")
    if together := [n for n in target.sites if n in tied or (n in names and n not in apart)]:
        yield generally(target, together)


def pair(target: Target, name: str, normal: Collection[str]) -> Kernel | None:
    """For a site with an element for each coefficient of a dense regression."""
    for over in (other for other in target.sites if other in normal):
        # A pass reads a whole column for each coefficient, which only a dense design repays.
        rows = sum(t.gaussian[0].size for t in target.touching([over]).terms if t.gaussian)
        if rows * size(target, [over]) <= 20 * target.cost + 20_000 and can_pair(
            target, name, over
        ):
            return Paired(name, over).because("each element with its coefficient integrated out")
    return None


def _shifts(target: Target, few: set[str], governed: dict[str, set[str]]) -> Iterator[Kernel]:
    """A global scale against the local ones of the same site, which would otherwise pin it."""
    long = [name for name in governed if name not in few and size(target, [name]) > 1]
    for name, sites in governed.items():
        priors = {term.name for term in target.touching([name]).terms}
        local = [n for n in long if governed[n] & sites & priors]
        if size(target, [name]) == 1 and local:
            yield Shift(name, against=local).because("a global scale, at fixed products")


def _is_separable(target: Target, name: str) -> bool:
    return ByColour(Coordinates(target, [name])).count <= MAX_COLOURS


def _governed(target: Target, name: str, inside: set[str]) -> set[str]:
    """The sites of the parts whose prior reads this one, or which it scales before they mix."""
    priors = {term.name for term in target.touching([name]).terms} & inside
    return priors.union(*(met for met in _meetings(target, name, inside) if len(met) == 1))


def _multiplies(target: Target, name: str, inside: set[str]) -> bool:
    return any(_meetings(target, name, inside))


def _meetings(target: Target, name: str, inside: set[str]) -> Iterator[frozenset[str]]:
    """For each product with the site in a term's parameters: the parts' sites in it."""
    terms = target.touching([name]).terms
    roots = (t.law.parameters.values() if t.law else [t.total] if t.total else [] for t in terms)
    for node in ancestors(var for found in roots for var in found):
        if node.name in ("mul", "div", "dot_general") and name in node.outputs[0].reads:
            yield node.outputs[0].reads & inside
