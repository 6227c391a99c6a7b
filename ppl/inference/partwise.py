"""A plan that takes each part in turn, with its own scales, and then the long arrays of others."""

from collections.abc import Iterator

from ppl.inference.blocks import FEW, size
from ppl.inference.conditionals.surrogate import surrogate
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.shift import Shift
from ppl.inference.kernels.slice import Slice
from ppl.inference.kernels.whitened import Whitened
from ppl.inference.methods import collapse, exactly, generally, in_turn, learn
from ppl.inference.parts import Part
from ppl.inference.turns import ByColour
from ppl.model.coordinates import Coordinates
from ppl.model.graph import ancestors
from ppl.model.target import Target

MAX_COLOURS = 3


def by_parts(target: Target, names: list[str], parts: list[Part]) -> Kernel:
    inside = {name for part in parts for name in part.names}
    outside = sorted(set(names) - inside, key=lambda name: (size(target, [name]), name))
    few = {name for k, name in enumerate(outside, 1) if size(target, outside[:k]) <= FEW}
    governed = {name: _governed(target, name, inside) for name in outside}
    kernels = []
    for part in parts:
        others = inside - set(part.names)
        near = _neighbours(target, part.names)
        if len(outside) == len(few):  # Priors of the scales then come along.
            near |= few - _neighbours(target, [*inside])
        own = [name for name in names if name in few & near and not governed[name] & others]
        kernels.append(_with_scales(target, part, own))
    rest = [name for name in names if not any(name in kernel.sites for kernel in kernels)]
    return in_turn([*kernels, *_remainder(target, rest, few), *_shifts(target, few, governed)])


def _with_scales(target: Target, part: Part, scales: list[str]) -> Kernel:
    inner = learn(target, scales) if scales else None
    if part.exact:
        return collapse(target, inner, part.names) if inner else exactly(target, part.names)
    description = surrogate(target, part.names).description
    return Whitened(inner, part.names).because(f"{description}: whitened by a learnt surrogate")


def _remainder(target: Target, names: list[str], few: set[str]) -> Iterator[Kernel]:
    apart = [name for name in names if name not in few and _is_separable(target, name)]
    for name in apart:
        yield Slice(name, elementwise=True).because("its elements are independent given the rest")
    if together := [name for name in names if name not in apart]:
        yield generally(target, together)


def _shifts(target: Target, few: set[str], governed: dict[str, set[str]]) -> Iterator[Kernel]:
    """A global scale against the local ones of the same site, which would otherwise pin it."""
    for name, sites in governed.items():
        local = [n for n in governed if n not in few and governed[n] & sites]
        if size(target, [name]) == 1 and local:
            yield Shift(name, against=local).because("a global scale, at fixed products")


def _is_separable(target: Target, name: str) -> bool:
    return ByColour(Coordinates(target, [name])).count <= MAX_COLOURS


def _neighbours(target: Target, names: list[str]) -> set[str]:
    return {name for term in target.touching(names).terms for name in term.reads}


def _governed(target: Target, name: str, inside: set[str]) -> set[str]:
    """The sites of the parts whose prior reads this one, or which it scales before they mix."""
    terms = target.touching([name]).terms
    found = {term.name for term in terms} & inside
    roots = (t.law.parameters.values() if t.law else [t.total] if t.total else [] for t in terms)
    for node in ancestors(var for found in roots for var in found):
        if name in (reads := node.outputs[0].reads) and len(reads & inside) == 1:
            found |= reads & inside
    return found
