"""Each element of a var that is free of the block, as a constant times one factor."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from ppl.analysis.factors import ONE, OPERATIONS, Factors
from ppl.analysis.layout import Origins, broadcast_index, rearranged
from ppl.arrays import Floats, Ints
from ppl.model.graph import Node, Var

MAX_EXPRESSION = 100  # In nodes, counted as a tree, which is how elements are traced back.
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5}


class Scaled(NamedTuple):
    constant: Floats
    factor: Ints


class Scalars:
    """Traces elements back through the graph as far as that can show them to be alike."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.factors = Factors()
        self.origins = cache(Origins)
        self._flat = cache(lambda var: np.ravel(var.value))
        self._worth_tracing = _worth_tracing(nodes)

    def traceable(self, var: Var) -> bool:
        """False for a var that is as cheap to evaluate whole as it could be made."""
        return var.node in self._worth_tracing

    def __call__(self, var: Var, index: Ints) -> Scaled:
        if not var.reads:
            return Scaled(self._flat(var)[index].astype(float), np.full(len(index), ONE))
        if var.node and self.traceable(var) and var.dtype.kind == "f":
            if rearranged(var.node):
                return self._moved(var.node, var.node.outputs.index(var), index)
            if rule := _RULES.get(var.node.name):
                operands = [self(v, broadcast_index(v, var.shape, index)) for v in var.node.inputs]
                return rule(self.factors, var.node, *operands)
        return self.load(var, index)

    def load(self, var: Var, index: Ints) -> Scaled:
        return Scaled(np.ones(len(index)), self.factors.load(var, index))

    def _moved(self, node: Node, output: int, index: Ints) -> Scaled:
        result, operands = Scaled(np.empty(len(index)), np.empty(len(index), int)), rearranged(node)
        for k, filled, elements in self.origins(node).split(output, index):
            result.constant[filled], result.factor[filled] = self(operands[k], elements)
        return result


def _worth_tracing(nodes: Iterable[Node]) -> set[Node]:
    """Nodes that handle more elements than the sites they read have, as rows of data make them."""
    sizes: dict[str, int] = {}
    widest: dict[Node | None, int] = {None: 0}
    length: dict[Node | None, int] = {None: 0}
    found = set()
    for node in nodes:
        sizes |= {var.site: var.size for var in node.inputs if var.site is not None}
        widest[node] = max(node.outputs[0].size, *(widest[var.node] for var in node.inputs))
        length[node] = min(1 + sum(length[var.node] for var in node.inputs), MAX_EXPRESSION)
        if length[node] < MAX_EXPRESSION and widest[node] > sum(
            map(sizes.__getitem__, node.outputs[0].reads)
        ):
            found.add(node)
    return found


def split_positive(factors: Factors, x: Scaled) -> Scaled:
    """The same values with positive constants, which can pass through a power or a logarithm."""
    positive = x.constant > 0
    absorbed = factors.apply("mul", x.factor, factors.constant(np.where(positive, 1, x.constant)))
    return Scaled(np.where(positive, x.constant, 1), absorbed)


def _any_operation(factors: Factors, node: Node, *operands: Scaled) -> Scaled:
    whole = [factors.apply("mul", x.factor, factors.constant(x.constant)) for x in operands]
    return Scaled(np.ones(len(whole[0])), factors.apply(node.name, *whole))


def _product(factors: Factors, node: Node, x: Scaled, y: Scaled) -> Scaled:
    constant = x.constant * y.constant if node.name == "mul" else x.constant / y.constant
    return Scaled(constant, factors.apply(node.name, x.factor, y.factor))


def _root(factors: Factors, node: Node, x: Scaled) -> Scaled:
    x = split_positive(factors, x)
    return Scaled(x.constant ** _POWERS[node.name], factors.apply(node.name, x.factor))


def _power(factors: Factors, node: Node, x: Scaled, y: Scaled) -> Scaled:
    if node.inputs[1].reads:
        return _any_operation(factors, node, x, y)
    x = split_positive(factors, x)
    raised = factors.apply("pow", x.factor, factors.constant(y.constant))
    return Scaled(x.constant**y.constant, raised)


def _integer_power(factors: Factors, node: Node, x: Scaled) -> Scaled:
    exponent = node.params.get("y", 2)
    result = np.full_like(x.factor, ONE)
    for _ in range(abs(exponent)):
        result = factors.apply("mul" if exponent > 0 else "div", result, x.factor)
    return Scaled(x.constant**exponent, result)


_RULES: dict[str, Callable[..., Scaled]] = {
    **dict.fromkeys(OPERATIONS, _any_operation),
    **dict.fromkeys(("mul", "div"), _product),
    **dict.fromkeys(_POWERS, _root),
    **dict.fromkeys(("integer_pow", "square"), _integer_power),
    "pow": _power,
    "neg": lambda factors, node, x: Scaled(-x.constant, x.factor),
}
