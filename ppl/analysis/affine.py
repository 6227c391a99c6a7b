"""The interpreter that proves vars affine in a block of sites, and writes them out as forms."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl.analysis.factors import ONE
from ppl.analysis.forms import Features, Form, Unknowns
from ppl.analysis.rules import CONDITIONED_RULES, RULES
from ppl.analysis.scalars import Scalars, Scaled
from ppl.distributions.supports import ZeroSum, ZeroSumGroups
from ppl.model.graph import Node, Var, ancestors
from ppl.model.target import Site


@dataclass(frozen=True)
class Obstacle:
    """A node that is not affine in the block. It would be, without the sites in any one `cure`."""

    node: Node
    cures: list[frozenset[str]]


def obstacles(outputs: Sequence[Var], block: Collection[str]) -> Iterator[Obstacle]:
    """Every reason why `outputs` cannot be proved jointly affine in the block, earliest first."""
    for node in ancestors(outputs, stop=lambda var: var.reads.isdisjoint(block)):
        involved = [var.reads.intersection(block) for var in node.inputs]
        groups = RULES[node.name].linear(node) if node.name in RULES else []
        cures = [
            frozenset().union(*(sites for k, sites in enumerate(involved) if k not in group))
            for group in groups or [()]
        ]
        if all(cures):
            yield Obstacle(node, cures)


def affine_subset(outputs: Sequence[Var], sites: Sequence[Site]) -> list[Site]:
    """Sites in which `outputs` are jointly affine. Of two that multiply, the larger stays."""
    sizes = {site.name: site.value.size for site in sites}
    block = set(sizes)
    while found := list(obstacles(outputs, block)):
        forced = [obstacle.cures[0] for obstacle in found if len(obstacle.cures) == 1]
        cheapest = min(found[0].cures, key=lambda cure: sum(sizes[name] for name in cure))
        block.difference_update(*forced or [cheapest])
    return [site for site in sites if site.name in block]


class Linearisation:
    """The forms of vars that have no obstacle, over one table of features."""

    def __init__(self, outputs: Sequence[Var], sites: Sequence[Site], rebase: bool = True) -> None:
        """With `rebase`, the unknowns may be other than the sites' own elements, for sparsity."""
        nodes = ancestors(outputs)
        self.block, self.rebase = frozenset(site.name for site in sites), rebase
        self.scalars = Scalars(nodes)
        self.features = Features(self.scalars.factors)
        self.unknowns = Unknowns()
        self.elements = {site.name: self.unknowns.new(site.value.size) for site in sites}
        self._forms = {site.value: self._site_form(site) for site in sites}
        for node in nodes:
            if self.involves(node.outputs[0]):
                self._forms.update(
                    zip(node.outputs, RULES[node.name].build(self, node), strict=True)
                )

    def involves(self, var: Var) -> bool:
        return not var.reads.isdisjoint(self.block)

    def form(self, var: Var) -> Form:
        if var not in self._forms:
            node = var.node
            rule = (
                CONDITIONED_RULES.get(node.name) if node and self.scalars.traceable(var) else None
            )
            if node and rule and var.dtype.kind == "f" and rule.linear(node):
                self._forms.update(zip(node.outputs, rule.build(self, node), strict=True))
            else:
                self._forms[var] = self.opaque(var)
        return self._forms[var]

    def opaque(self, var: Var) -> Form:
        """A var that is free of the block, with one feature an element."""
        scalars = partial(self.scalars, var)
        return Form(self.features, var.size, lambda index: self.features.single(scalars(index)))

    def _site_form(self, site: Site) -> Form:
        unknowns = self.elements[site.name]
        if isinstance(site.support, ZeroSum | ZeroSumGroups) and self.rebase and site.value.size:
            basis, log_volume = site.support.differences(site.shape)
            new = self.unknowns.new(site.free_size)
            self.unknowns.define(
                unknowns, unknowns[basis.row], new[basis.col], basis.data, log_volume
            )
        ones = Scaled(np.ones(len(unknowns)), np.full(len(unknowns), ONE))
        return Form(self.features, len(unknowns), self.features.single(ones, unknowns).__getitem__)
