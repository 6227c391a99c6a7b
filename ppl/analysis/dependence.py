"""Which elements of one input each element of a var may depend on.

This is dependence and not a derivative: `floor(x)`, `x > 0` and `table[x]` all count. A *pattern*
is a sparse boolean matrix with a row for each element of a var, or None for "all on all".
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from ppl.analysis import layout
from ppl.analysis.reach import reach
from ppl.arrays import Ints
from ppl.model.graph import Node, Var, ancestors

MAX_ENTRIES = 30_000_000
Pattern: TypeAlias = Any  # A `csr_array`, or None.

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil
    clamp convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor
    fma ge gt igamma igammac integer_pow is_finite le lgamma log log1p log2 logistic lt max min mul
    ne neg not or polygamma pow regularized_incomplete_beta rem round rsqrt select_n sign sin sinh
    sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
_REDUCTIONS = "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum"
_STAYS_FINITE = {*layout.REARRANGED, "add", "sub", "neg", "mul", "floor"}


class Dependence:
    """Patterns over the elements of the latent `source`."""

    def __init__(self, source: Var) -> None:
        self._source = source
        self._known: dict[Var, Pattern] = {
            source: sparse.eye_array(source.size, dtype=bool, format="csr")
        }

    def __call__(self, var: Var) -> Pattern:
        if not self.involves(var):
            return self.nothing(var.size)
        for node in ancestors([var], stop=lambda v: v in self._known or not self.involves(v)):
            if inner := node.inlined():
                patterns = [self(result) for result in inner]
            elif any(self._known[v] is None for v in node.inputs if self.involves(v)):
                patterns = [None] * len(node.outputs)
            else:
                patterns = _RULES.get(node.name, _unknown)(self, node)
            self._known.update(zip(node.outputs, patterns, strict=True))
        return self._known[var]

    def involves(self, var: Var) -> bool:
        return self._source.site in var.reads

    def nothing(self, size: int) -> sparse.csr_array:
        return sparse.csr_array((size, self._source.size), dtype=bool)

    def is_finite(self, var: Var) -> bool:
        """Whether no value of the source makes `var` NaN or infinite, which 0 would not cancel."""
        nodes = ancestors([var], stop=lambda var: not self.involves(var))
        return all(node.name in _STAYS_FINITE for node in nodes)


def pick(pattern: Pattern, rows: Ints) -> Pattern:
    if pattern is None or np.diff(pattern.indptr)[rows].sum() > MAX_ENTRIES:
        return None
    return pattern[rows]


def unite(*patterns: Pattern) -> Pattern:
    def both(a: Pattern, b: Pattern) -> Pattern:
        return None if a is None or b is None else a if a is b else a + b

    return reduce(both, patterns)


def _combine(weights: sparse.csr_array, pattern: Pattern) -> Pattern:
    """For each row of `weights`, the union of the pattern's rows at its nonzero entries."""
    if pattern is None or np.diff(pattern.indptr)[weights.indices].sum() > MAX_ENTRIES:
        return None
    return (weights != 0) @ pattern


def _merge(pattern: Pattern, rows: Ints) -> Pattern:
    """The union of the pattern's rows along each row of the matrix `rows`."""
    if pattern is None:
        return None
    starts = np.arange(len(rows) + 1) * rows.shape[1]
    entries = np.ones(rows.size, bool), rows.ravel(), starts
    return _combine(sparse.csr_array(entries, (len(rows), pattern.shape[0])), pattern)


def _over_axes(depends: Dependence, var: Var, axes: list[int]) -> Pattern:
    kept = layout.offsets(var.shape, layout.other_axes(var.shape, axes))
    return _merge(depends(var), np.add.outer(kept, layout.offsets(var.shape, axes)))


def _on_all(depends: Dependence, inputs: list[Var], size: int) -> Pattern:
    whole = [_merge(depends(v), np.arange(v.size)[None]) for v in inputs if depends.involves(v)]
    return pick(unite(depends.nothing(1), *whole), np.zeros(size, int))


def _unknown(depends: Dependence, node: Node) -> list[Pattern]:
    return [_on_all(depends, node.inputs, var.size) for var in node.outputs]


def _elementwise(depends: Dependence, node: Node) -> list[Pattern]:
    (result,) = node.outputs

    def spread(var: Var) -> Pattern:
        if var.shape == result.shape:
            return depends(var)
        return pick(depends(var), layout.broadcast_index(var, result.shape, np.arange(result.size)))

    return [unite(*(spread(var) for var in node.inputs if depends.involves(var)))]


def _rearrange(depends: Dependence, node: Node) -> list[Pattern]:
    if not (operands := layout.moved(node)):
        return {"select_n": _elementwise, "gather": _look_up}.get(node.name, _unknown)(
            depends, node
        )
    rows = sparse.vstack([*map(depends, operands), depends.nothing(1)], format="csr")
    last = rows.shape[0] - 1  # For a fill value, which is no element's number.
    found = [numbers.ravel() for numbers in layout.Origins(node).numbers]
    return [pick(rows, np.where((n >= 0) & (n < last), n, last).astype(int)) for n in found]


def _look_up(depends: Dependence, node: Node) -> list[Pattern]:
    """A gather at latent places: each result reads its own index, and whatever that can reach."""
    (table, index), (result,) = node.inputs, node.outputs
    window = node.params["dimension_numbers"].offset_dims
    shape = [1 if axis in window else size for axis, size in enumerate(result.shape)]
    places = np.broadcast_to(np.arange(np.prod(shape, dtype=int)).reshape(shape), result.shape)
    own = pick(_over_axes(depends, index, [len(index.shape) - 1]), places.ravel())
    if len(table.shape) == 1 and not window and index.shape[-1] == 1 and depends.involves(table):
        low, high = (np.broadcast_to(end, index.shape).ravel() for end in reach(index))
        low, high = (np.clip(end, 0, table.size - 1).astype(int) for end in (low, high))
        if (width := int(np.max(high - low, initial=0)) + 1) * result.size <= MAX_ENTRIES:
            within = np.minimum(low[:, None] + np.arange(width), high[:, None])
            return [unite(own, _merge(depends(table), within))]
    return [unite(own, _on_all(depends, [table], result.size))]


def _reduce(depends: Dependence, node: Node) -> list[Pattern]:
    return [_over_axes(depends, node.inputs[0], list(node.params["axes"]))]


def _product(depends: Dependence, node: Node) -> list[Pattern]:
    axes = layout.product_axes(node)
    steps = [[layout.offsets(v.shape, part) for part in axes[k]] for k, v in enumerate(node.inputs)]
    shape = len(steps[0][0]), len(steps[0][1]), len(steps[1][1])
    member, *free = np.unravel_index(np.arange(node.outputs[0].size), shape)

    def elements(side: int, members: Ints, frees: Ints) -> Ints:
        return np.add.outer(steps[side][0][members] + steps[side][1][frees], steps[side][2])

    def through(side: int) -> Pattern:
        operand, other = node.inputs[side], node.inputs[1 - side]
        if (
            other.reads
            or len(member) * len(steps[0][2]) > MAX_ENTRIES
            or not depends.is_finite(operand)
        ):
            lanes = np.unravel_index(
                np.arange(shape[0] * shape[1 + side]), (shape[0], shape[1 + side])
            )
            merged = _merge(depends(operand), elements(side, *lanes))
            return pick(merged, member * shape[1 + side] + free[side])
        used = np.ravel(other.value)[elements(1 - side, member, free[1 - side])] != 0
        places = np.nonzero(used)[0], elements(side, member, free[side])[used]
        weights = sparse.csr_array((used[used], places), (len(member), operand.size))
        return _combine(weights, depends(operand))

    return [unite(*(through(side) for side in (0, 1) if depends.involves(node.inputs[side])))]


def _scatter_add(depends: Dependence, node: Node) -> list[Pattern]:
    base, index, updates = node.inputs
    if index.reads:
        return _unknown(depends, node)
    return [unite(depends(base), _combine(layout.scattered(node), depends(updates)))]


_RULES: dict[str, Callable[[Dependence, Node], list[Pattern]]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(layout.REARRANGED.keys() - {"convert_element_type", "copy"}, _rearrange),
    **dict.fromkeys(_REDUCTIONS.split(), _reduce),
    "dot_general": _product,
    "scatter-add": _scatter_add,
}
