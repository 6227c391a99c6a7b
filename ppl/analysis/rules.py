"""For each primitive: the operands in which it is linear, and the form of its result."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.factors import MAX_NUMBERED, ONE, TooLargeError
from ppl.analysis.forms import Features, Form, Rows, Unknowns, weight_rows
from ppl.analysis.layout import (
    REARRANGED,
    broadcast_index,
    offsets,
    other_axes,
    product_axes,
    rearranged,
    scattered,
)
from ppl.analysis.running_sums import running_sum
from ppl.analysis.scalars import Scalars, Scaled, split_positive
from ppl.arrays import Array, Ints
from ppl.model.graph import Node, Var, extend

MAX_TABULATED, MAX_TABLE = 10_000_000, 64
Groups = list[Collection[int]]


class Context(Protocol):
    """What a rule may ask of the interpreter."""

    features: Features
    scalars: Scalars
    unknowns: Unknowns
    rebase: bool

    def form(self, var: Var) -> Form: ...
    def opaque(self, var: Var) -> Form: ...
    def involves(self, var: Var) -> bool: ...


class Rule(NamedTuple):
    linear: Callable[[Node], Groups]
    """The sets of operands in which the node is jointly linear. A product has two."""
    build: Callable[[Context, Node], list[Form]]


def _together(node: Node) -> Groups:
    return [range(len(node.inputs))]


def _either(node: Node) -> Groups:
    return [[0], [1]]


def _first(node: Node) -> Groups:
    return [[0]]


def _against_constant(node: Node) -> Groups:
    return [[k] for k in (0, 1) if not node.inputs[1 - k].reads]


def _moved(node: Node) -> Groups:
    moves = rearranged(node) or _chooses(node) or _looks_up(node)
    return [range(len(node.inputs))[REARRANGED[node.name]]] if moves else []


def _chooses(node: Node) -> bool:
    """`where` becomes a weighted sum of its cases, which an infinite constant would spoil."""
    binary = node.name == "select_n" and len(node.inputs) == 3 and node.inputs[0].dtype == bool
    return binary and all(var.reads or np.isfinite(var.value).all() for var in node.inputs)


def _looks_up(node: Node) -> bool:
    table = node.inputs[0]
    latent = node.name in ("gather", "dynamic_slice") and any(v.reads for v in node.inputs[1:])
    fill = node.params.get("fill_value")
    return (
        latent
        and table.dtype.kind == "f"
        and table.size <= MAX_TABLE
        and (fill is None or np.isnan(fill))
    )


def _rearrange(context: Context, node: Node) -> list[Form]:
    if not rearranged(node):
        return (_choose if node.name == "select_n" else _look_up)(context, node)
    forms, origins = [context.form(var) for var in rearranged(node)], context.scalars.origins(node)

    def form(output: int) -> Form:
        def build(index: Ints) -> Rows:
            parts = list(origins.split(output, index))
            rows = context.features.stack([forms[k].rows(elements) for k, _, elements in parts])
            return rows[np.argsort(np.concatenate([p[1] for p in parts]))] if parts[1:] else rows

        width = max(form.width for form in forms)
        return Form(context.features, node.outputs[output].size, build, width, forms)

    return [form(output) for output in range(len(node.outputs))]


def _summed(
    context: Context, node: Node, parts: list[tuple[Var, Callable[[Rows, Ints], Rows]]]
) -> list[Form]:
    """An elementwise result: the sum over operands of a function of their rows."""
    result, forms = node.outputs[0], [context.form(var) for var, _ in parts]

    def build(index: Ints) -> Rows:
        terms = [
            transform(form.rows(broadcast_index(var, result.shape, index)), index)
            for form, (var, transform) in zip(forms, parts, strict=True)
        ]
        return context.features.add(*terms)

    return [Form(context.features, result.size, build, sum(form.width for form in forms), forms)]


def _scaler(context: Context, node: Node, by: Var, operation: str) -> Callable[[Rows, Ints], Rows]:
    def transform(rows: Rows, index: Ints) -> Rows:
        values = context.scalars(by, broadcast_index(by, node.outputs[0].shape, index))
        return context.features.scale(rows, values, operation)

    return transform


def _add(context: Context, node: Node) -> list[Form]:
    parts: list[Any] = [(var, lambda rows, _: rows) for var in node.inputs]
    if node.name in ("sub", "neg"):
        parts[-1] = node.inputs[-1], lambda rows, _: -rows
    return _summed(context, node, parts)


def _multiply(context: Context, node: Node) -> list[Form]:
    operand, by = node.inputs
    if node.name == "mul" and _prefers_second(context, node):
        by, operand = node.inputs
    return _summed(context, node, [(operand, _scaler(context, node, by, node.name))])


def _prefers_second(context: Context, node: Node) -> bool:
    """Which side of a product keeps its form. The other becomes a constant times a factor."""
    first, second = ((context.involves(var), bool(var.reads), var.size) for var in node.inputs)
    return second > first


def _choose(context: Context, node: Node) -> list[Form]:
    """`where` on a condition that depends on other sites."""
    test, *cases = node.inputs
    scalers = [_scaler(context, node, test, operation) for operation in ("unless", "if")]
    return _summed(context, node, list(zip(cases, scalers, strict=True)))


def _look_up(context: Context, node: Node) -> list[Form]:
    """A table at places that other sites choose: each entry, times whether it is the one chosen."""
    (table, *places), (result,) = node.inputs, node.outputs
    if not context.involves(table):
        return [context.opaque(result)]
    if result.size * table.size**2 > MAX_NUMBERED:
        raise TooLargeError

    def chosen(*places: Array) -> Array:
        numbers = np.arange(table.size, dtype=table.dtype)
        found = node.apply(numbers.reshape(table.shape), *places)[0][..., None]
        return 1 - jnp.minimum(jnp.abs(found - numbers), 1)  # A fill of NaN stays one.

    weights, form = extend(chosen, *places), context.form(table)

    def build(index: Ints) -> Rows:
        entries = np.add.outer(index * table.size, np.arange(table.size))
        rows = form.rows(np.ravel(entries % table.size))
        products = context.features.scale(rows, context.scalars.load(weights, entries.ravel()))
        groups = np.arange(entries.size).reshape(entries.shape)
        return weight_rows(np.ones(groups.shape), groups, groups.size) @ products

    return [Form(context.features, result.size, build, table.size * form.width, [form])]


def _sum(context: Context, node: Node) -> list[Form]:
    (var,), axes = node.inputs, node.params["axes"]
    form, within = context.form(var), offsets(var.shape, axes)
    starts = offsets(var.shape, other_axes(var.shape, axes))

    def build(index: Ints) -> Rows:
        elements = np.add.outer(starts[index], within)
        return form.combine(weight_rows(np.ones(elements.shape), elements, var.size))

    return [Form(context.features, len(starts), build, len(within) * form.width, [form])]


def _dot(context: Context, node: Node) -> list[Form]:
    side = int(_prefers_second(context, node))
    operand, by = node.inputs[side], node.inputs[1 - side]
    if by.reads and not context.involves(operand):
        return [context.opaque(node.outputs[0])]
    axes = product_axes(node)
    steps = [[offsets(var.shape, part) for part in axes[k]] for k, var in enumerate(node.inputs)]
    form, length = context.form(operand), len(steps[0][2])
    shape = len(steps[0][0]), len(steps[0][1]), len(steps[1][1])
    if not by.reads:
        table = np.transpose(by.value, [axis for part in axes[1 - side] for axis in part])
        table = table.reshape([len(part) for part in steps[1 - side]])

    def build(index: Ints) -> Rows:
        member, *free = np.unravel_index(index, shape)

        def elements(k: int) -> Ints:
            return np.add.outer(steps[k][0][member] + steps[k][1][free[k]], steps[k][2])

        if not by.reads:
            weights = table[member, free[1 - side]].astype(float, copy=False)
            return form.combine(weight_rows(weights, elements(side), operand.size))
        scalars = context.scalars(by, elements(1 - side).ravel())
        products = context.features.scale(form.rows(elements(side).ravel()), scalars)
        groups = np.arange(products.shape[0]).reshape(len(index), length)
        return weight_rows(np.ones(groups.shape), groups, groups.size) @ products

    return [Form(context.features, math.prod(shape), build, length * form.width, [form])]


def _cumsum(context: Context, node: Node) -> list[Form]:
    (var,), axis = node.inputs, node.params["axis"]
    along = offsets(var.shape, [axis])[:: -1 if node.params["reverse"] else 1]
    lanes = np.add.outer(offsets(var.shape, other_axes(var.shape, [axis])), along)
    unknowns = context.unknowns if context.rebase else None
    rows = running_sum(context.form(var).whole(), lanes, context.features, unknowns)
    return [Form(context.features, var.size, rows.__getitem__, rows.nnz // max(var.size, 1) + 1)]


def _scatter_add(context: Context, node: Node) -> list[Form]:
    (base, _, updates), weights = node.inputs, scattered(node)
    forms = [context.form(base), context.form(updates)]

    def build(index: Ints) -> Rows:
        return context.features.add(forms[0].rows(index), forms[1].combine(weights[index]))

    width = forms[0].width + forms[1].width * int(np.diff(weights.indptr).max(initial=0))
    return [Form(context.features, base.size, build, width, forms)]


def _tabulate(context: Context, node: Node) -> list[Form]:
    """A linear map with constant coefficients, written out by applying it to every unit vector."""
    side, result = int(_prefers_second(context, node)), node.outputs[0]
    operand, args = node.inputs[side], [var.value for var in node.inputs]
    if operand.size * max(operand.size, result.size) > MAX_TABULATED:
        raise TooLargeError
    with jax.ensure_compile_time_eval():
        units = np.eye(operand.size, dtype=operand.dtype).reshape(-1, *operand.shape)
        images = jax.vmap(lambda x: node.apply(*args[:side], x, *args[side + 1 :])[0])(units)
    weights = sparse.csr_array(np.reshape(np.asarray(images, float), (operand.size, result.size)).T)
    form = context.form(operand)
    width = form.width * int(np.diff(weights.indptr).max(initial=0))
    return [Form(context.features, result.size, lambda i: form.combine(weights[i]), width, [form])]


def _log(context: Context, node: Node) -> list[Form]:
    """`log(c f) = log c + log f`, so that rows with known weights share a normalising constant."""
    features, (var,) = context.features, node.inputs

    def build(index: Ints) -> Rows:
        constant, factor = split_positive(features.factors, context.scalars(var, index))
        known = features.single(Scaled(np.log(constant), np.full(len(index), ONE)))
        latent = Scaled(np.ones(len(index)), features.factors.apply("log", factor))
        return features.add(known, features.single(latent))

    return [Form(features, var.size, build, 2)]


_ARITHMETIC = {
    **dict.fromkeys(REARRANGED, Rule(_moved, _rearrange)),
    **dict.fromkeys(("add", "add_any", "sub", "neg"), Rule(_together, _add)),
    "mul": Rule(_either, _multiply),
    "div": Rule(_first, _multiply),
    "reduce_sum": Rule(_first, _sum),
    "dot_general": Rule(_either, _dot),
    "scatter-add": Rule(lambda node: [] if node.inputs[1].reads else [[0, 2]], _scatter_add),
}
RULES = {
    **_ARITHMETIC,
    "cumsum": Rule(_first, _cumsum),
    "conv_general_dilated": Rule(_against_constant, _tabulate),
    "triangular_solve": Rule(lambda node: [] if node.inputs[0].reads else [[1]], _tabulate),
}
"""For nodes that involve the block."""
CONDITIONED_RULES = {**_ARITHMETIC, "log": Rule(_first, _log)}
"""For nodes that are free of it, where a rule only serves to share features between rows."""
