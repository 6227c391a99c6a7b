"""Finding where a graph applies a library function, whose call has been inlined.

The function is traced afresh on each candidate. Only the very same nodes and constants match.
"""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from ppl.arrays import Array
from ppl.model.graph import Var, ancestors, extend

Function = Callable[[Array], Array]


def calls(functions: Iterable[Function], var: Var, site: Var) -> list[tuple[Function, Var, Var]]:
    """Each function, operand and result between a site of matrices and `var`, inner calls first."""
    nodes = ancestors([var], stop=lambda var: site.site not in var.reads)
    between = [site, *(result for node in nodes for result in node.outputs)]
    between = [v for v in between if v.shape[-2:] == site.shape[-2:] and v.dtype == site.dtype]
    traced = [(f, operand, extend(f, operand)) for operand in between[:-1] for f in functions]
    same = cache(lambda a, b: _same(a, b, same))
    return [(f, x, result) for result in between for f, x, call in traced if same(call, result)]


def _same(a: Var, b: Var, same: Callable[[Var, Var], bool]) -> bool:
    if a is b or (a.shape, a.dtype, a.reads) != (b.shape, b.dtype, b.reads):
        return a is b
    if not a.reads:
        return np.array_equal(a.value, b.value)
    if not (a.node and b.node) or (a.node.name, a.node.params) != (b.node.name, b.node.params):
        return False
    alike = a.node.outputs.index(a) == b.node.outputs.index(b)
    return (
        alike
        and len(a.node.inputs) == len(b.node.inputs)
        and all(map(same, a.node.inputs, b.node.inputs))
    )
