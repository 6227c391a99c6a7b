"""Proof that each element of a var is a multiple of a power of one element of a site.

For a site of matrices, it is each matrix of the var that is a power of one of the site's. The
power -1 is then the inverse, and 1/2 the lower Cholesky factor.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.analysis.calls import Function, calls
from ppl.analysis.layout import REARRANGED
from ppl.model import graph
from ppl.model.graph import Node, Var, ancestors

_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}
_MATRIX_EXPONENTS: dict[Function, float] = {jnp.linalg.inv: -1, jnp.linalg.cholesky: 0.5}


class Power(NamedTuple):
    exponent: float
    source: Var
    """For each element, the number of the site's element, or -1 if it reads none.

    The numbers from the site's size onwards stand for `1 - site`.
    """
    scaled: bool = False
    """Whether anything multiplies it."""
    complemented: bool = False
    """Whether any element may stand for `1 - site`."""


def power_of(var: Var, site: Var, matrices: bool = False) -> Power | Node:
    """The proof, or the node at which it fails."""
    known = {site: Power(1, graph.constant(np.arange(site.size).reshape(site.shape)))}

    def failure(var: Var) -> Node | None:
        for node in ancestors([var], stop=lambda var: var in known or site.site not in var.reads):
            operands = [known.get(operand) for operand in node.inputs]
            exact = all(result.dtype == site.dtype for result in node.outputs)
            if not exact or (matrices and not _keeps_matrices(node, operands, site)):
                return node
            if node.name == "sub":
                results = _complement(node, operands[1], site.size)
            else:
                results = (_move if node.name in REARRANGED else _arithmetic)(node, operands)
            if not results:
                return node
            known.update(zip(node.outputs, results, strict=True))
        return None

    for function, operand, result in calls(_MATRIX_EXPONENTS, var, site) if matrices else ():
        if not failure(operand) and abs((power := known[operand]).exponent) == 1:
            known[result] = power._replace(exponent=power.exponent * _MATRIX_EXPONENTS[function])
    return failure(var) or known[var]


def _move(node: Node, operands: list[Power | None]) -> list[Power]:
    moving = range(len(operands))[REARRANGED[node.name]]
    found = [power for power in operands if power]
    steering = any(power for k, power in enumerate(operands) if k not in moving)
    if steering or len({p.exponent for p in found}) > 1 or node.params.get("update_jaxpr"):
        return []
    if (fill := node.params.get("fill_value")) is not None and not np.isnan(fill):
        return []
    inputs = [
        (power.source if power else graph.constant(np.full(var.shape, -1))) if k in moving else var
        for k, (power, var) in enumerate(zip(operands, node.inputs, strict=True))
    ]
    flags = any(p.scaled for p in found), any(p.complemented for p in found)
    return [Power(found[0].exponent, s, *flags) for s in graph.extend(node.apply, *inputs)]


def _keeps_matrices(node: Node, operands: list[Power | None], site: Var) -> bool:
    """Whether each matrix of the results is one whole matrix of an operand, times a number."""
    event, size = site.shape[-2:], math.prod(site.shape[-2:])
    if node.name in ("mul", "div"):
        others = [var for var, power in zip(node.inputs, operands, strict=True) if not power]
        even = len(others) == 1 and math.prod(others[0].shape[-2:]) == 1
        return even and (node.name == "mul" or not operands[1])
    if node.name not in REARRANGED:
        return False
    moving, args, start = range(len(operands))[REARRANGED[node.name]], [], 0
    for k, var in enumerate(node.inputs):
        if k in moving:
            args.append(start + np.arange(var.size, dtype=var.dtype).reshape(var.shape))
            start += math.ceil(var.size / size) * size
        elif not var.reads:
            args.append(var.value)
        elif node.params.get("slice_sizes", ())[-2:] == event:  # Any place will then do.
            args.append(np.zeros(var.shape, var.dtype))
        else:
            return False
    natural = np.arange(size).reshape(event)
    return all(
        x.shape[-2:] == event and np.all(x - x[..., :1, :1] // size * size == natural)
        for x in map(np.asarray, node.compute(*args))
    )


def _complement(node: Node, power: Power | None, size: int) -> list[Power]:
    one, result = node.inputs[0], node.outputs[0]
    if not power or power.exponent != 1 or power.scaled or one.reads or np.any(one.value != 1):
        return []
    source = graph.extend(
        lambda s: jnp.broadcast_to(jnp.where(s < 0, s, (s + size) % (2 * size)), result.shape),
        power.source,
    )
    return [Power(1, source, complemented=True)]


def _arithmetic(node: Node, operands: list[Power | None]) -> list[Power]:
    shape, first = node.outputs[0].shape, operands[0]
    if node.name in ("mul", "div"):
        signs = (1, 1 if node.name == "mul" else -1)
        found = [(sign, power) for sign, power in zip(signs, operands, strict=True) if power]
        if len(found) == 2 and not _same(*(p.source for _, p in found)):
            return []
        source = graph.extend(lambda s: jnp.broadcast_to(s, shape), found[0][1].source)
        exponent = sum(sign * power.exponent for sign, power in found)
        return [Power(exponent, source, True, found[0][1].complemented)]
    if not first or (raised := _exponent(node)) is None or first.source.shape != shape:
        return []
    return [first._replace(exponent=first.exponent * raised)]


def _exponent(node: Node) -> float | None:
    if node.name == "pow":
        constant = node.inputs[1]
        alike = not constant.reads and len(np.unique(constant.value)) == 1
        return float(np.ravel(constant.value)[0]) if alike else None
    return node.params["y"] if node.name == "integer_pow" else _EXPONENTS.get(node.name)


def _same(a: Var, b: Var) -> bool:
    return a is b or (not (a.reads or b.reads) and bool(np.all(a.value == b.value)))
