"""Proof that each element of a var is a multiple of a power of one element of a site."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.analysis.layout import REARRANGED
from ppl.arrays import Array
from ppl.model import graph
from ppl.model.graph import Node, Var, ancestors

_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}


class Power(NamedTuple):
    exponent: float
    source: Var
    """For each element, the number of the site's element, or -1 if it reads none."""
    scaled: bool = False
    """Whether anything multiplies it."""
    layout: np.ndarray | None = None
    """Each element's place in an event of the site, if that is fixed and all are scaled alike."""


def power_of(var: Var, site: Var, event_size: int = 1) -> Power | Node:
    """The proof, or the node at which it fails."""
    numbers = np.arange(site.size).reshape(site.shape)
    known = {site: Power(1, graph.constant(numbers), layout=numbers % event_size)}
    for node in ancestors([var], stop=lambda var: site.site not in var.reads):
        operands = [known.get(operand) for operand in node.inputs]
        rule = _move if node.name in REARRANGED else _arithmetic
        floats = all(np.dtype(result.dtype).kind == "f" for result in node.outputs)
        if not floats or not (results := rule(node, operands)):
            return node
        known.update(zip(node.outputs, results, strict=True))
    return known[var]


def _move(node: Node, operands: list[Power | None]) -> list[Power]:
    moving = range(len(operands))[REARRANGED[node.name]]
    found = [power for power in operands if power]
    steering = any(power for k, power in enumerate(operands) if k not in moving)
    if steering or len({p.exponent for p in found}) > 1 or node.params.get("update_jaxpr"):
        return []
    if (fill := node.params.get("fill_value")) is not None and not np.isnan(fill):
        return []

    def moved(arrays: list[Var | None]) -> list[Var]:
        inputs = [
            (x or graph.constant(np.full(var.shape, -1))) if k in moving else var
            for k, (x, var) in enumerate(zip(arrays, node.inputs, strict=True))
        ]
        return graph.extend(node.apply, *inputs)

    sources = moved([power and power.source for power in operands])
    layouts = _moved_layouts(node, operands, moving)
    scaled = any(power.scaled for power in found)
    return [Power(found[0].exponent, s, scaled, x) for s, x in zip(sources, layouts, strict=True)]


def _moved_layouts(node: Node, operands: list[Power | None], moving: range) -> list[Array]:
    power, lost = operands[0], [None] * len(node.outputs)
    if moving != range(1) or not power or power.layout is None:
        return lost
    layout, places = power.layout.astype(float), node.inputs[1:]
    if any(var.reads for var in places):
        # Wherever a latent index lands, it must find the same layout.
        sizes = node.params["slice_sizes"]
        free = [axis for axis, size in enumerate(sizes) if size < layout.shape[axis]]
        if any(np.ptp(layout, axis).any() for axis in free):
            return lost
    fixed = [graph.constant(np.zeros(var.shape), var.dtype) if var.reads else var for var in places]
    return [var.value for var in graph.extend(node.apply, graph.constant(layout), *fixed)]


def _arithmetic(node: Node, operands: list[Power | None]) -> list[Power]:
    shape, first = node.outputs[0].shape, operands[0]
    if node.name in ("mul", "div"):
        signs = (1, 1 if node.name == "mul" else -1)
        found = [(sign, power) for sign, power in zip(signs, operands, strict=True) if power]
        sources = [graph.extend(lambda s: jnp.broadcast_to(s, shape), p.source) for _, p in found]
        if len(found) == 2 and not _same(*(p.source for _, p in found)):
            return []
        layout, exponent = found[0][1].layout, sum(sign * power.exponent for sign, power in found)
        even = all(var.size == 1 for var, p in zip(node.inputs, operands, strict=True) if not p)
        kept = np.broadcast_to(layout, shape) if even and layout is not None else None
        return [Power(exponent, sources[0], True, kept)]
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
