"""The blocks of some sites that have exact conditionals, and which of them to integrate out."""

import math
from collections.abc import Collection
from functools import cached_property

from ppl.inference.conditionals import gaussian_block, try_derive
from ppl.inference.conditionals.conjugate import prior_kind
from ppl.inference.conditionals.enumerated import finite_range
from ppl.inference.kernels.gibbs import drawn_whole
from ppl.inference.reduction import is_reducible
from ppl.model.target import Target

FEW = 20
"""The most unknowns for a learnt proposal."""
AFFORDABLE = 1000
"""In evaluations of the joint: what a block may cost at each draw."""


class Blocks:
    def __init__(self, target: Target, names: list[str]) -> None:
        self.target, self.names = target, names
        self.discrete = [name for name in names if target.sites[name].support.discrete]
        self.summable = [
            group
            for group in target.groups(self.discrete)
            if drawn_whole(try_derive(target, group)) and relative_cost(target, group) <= AFFORDABLE
        ]
        normal = gaussian_block(target, names)
        explains_data = any(term.observed for term in target.touching(normal).terms)
        self.normal = (
            normal if explains_data or 2 * size(target, normal) >= size(target, names) else []
        )

    @cached_property
    def conjugate(self) -> list[list[str]]:
        candidates = ([name] for name in self.names if prior_kind(self.target, name))
        return [block for block in candidates if try_derive(self.target, block)]

    def removable(self) -> list[str]:
        """Blocks that share no term, so that all can be integrated out. The largest come first."""
        target = self.target
        # A scale stays if a general kernel could read its rows' sums, and not the rows.
        conjugate = [[name] for name in self.names if prior_kind(target, name)]
        conjugate = [b for b in conjugate if not any(map(is_reducible, target.touching(b).terms))]
        ranked = [(size(target, block), block) for block in [self.normal, *conjugate]]
        ranked += [(int((finite_range(target.select(b))[1] - 1).sum()), b) for b in self.summable]
        over: list[str] = []
        for _, block in sorted(ranked, key=lambda entry: -entry[0]):
            if block and not any(term.reads & set(over) for term in target.touching(block).terms):
                exact = (
                    self.affordable_normal() if block is self.normal else try_derive(target, block)
                )
                over += block if exact else []
        return [name for name in self.names if name in over]

    def affordable_normal(self) -> list[str]:
        return (
            self.normal
            if self.normal and relative_cost(self.target, self.normal) <= AFFORDABLE
            else []
        )

    def all_exact(self) -> bool:
        blocks = [self.affordable_normal(), *self.conjugate, *self.summable]
        return sum(map(len, blocks)) == len(self.names)


def relative_cost(target: Target, block: list[str]) -> float:
    """In evaluations of the joint density."""
    conditional = try_derive(target, block)
    return conditional.cost / (target.cost + 1000) if conditional else math.inf


def size(target: Target, names: Collection[str]) -> int:
    return sum(site.free_size for site in target.select(names))
