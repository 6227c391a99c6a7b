"""What multiplies a site, element by element, before any other term reads it."""

import numpy as np

from ppl.model import graph
from ppl.model.graph import Node, Var
from ppl.model.target import Site, Target


def multiplied(target: Target, site: Site) -> tuple[Var, Var]:
    """The product through which other terms read the site, and the multipliers in it."""
    terms = target.touching([site.name]).terms
    nodes = graph.ancestors(term.total for term in terms if term.total and term.name != site.name)
    product, slopes = site.value, graph.constant(np.ones(site.shape))
    while len(readers := [node for node in nodes if product in node.inputs]) == 1:
        (node,) = readers
        others = [var for var in node.inputs if var is not product]
        alone = len(others) + 1 == len(node.inputs) and all(
            site.name not in v.reads for v in others
        )
        if not (alone and _scales(node, product) and node.outputs[0].shape == site.shape):
            break
        (slopes,) = graph.extend(node.apply, *(slopes if v is product else v for v in node.inputs))
        product = node.outputs[0]
    return product, slopes


def _scales(node: Node, operand: Var) -> bool:
    if node.name == "select_n":
        cases = [var for var in node.inputs[1:] if var is not operand]
        return not any(var.reads or var.value.any() for var in cases)
    return node.name == "mul" or (node.name == "div" and node.inputs[0] is operand)
