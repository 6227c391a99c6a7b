"""A traced model as a graph of primitives. Only this module and `structure` read jaxprs.

Calls are inlined, and whatever depends on data alone is folded into a NumPy constant. Control flow
and functions with custom derivatives stay as single nodes, so evaluation keeps their meaning.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ppl.arrays import Array, Shape, Values
from ppl.model.folding import NUMPY_RULES
from ppl.model.source import Source

_latent_p = core.Primitive("latent")
_latent_p.def_abstract_eval(lambda *, name, shape, dtype: jax.core.ShapedArray(shape, dtype))
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr"}
_numbers = itertools.count()


def latent(name: str, shape: Shape, dtype: Any) -> Array:
    """A new input of the function being traced."""
    return _latent_p.bind(name=name, shape=shape, dtype=jax.dtypes.canonicalize_dtype(dtype))


@dataclass(eq=False, repr=False)
class Var:
    """A constant (`value`), a latent site (`site`) or the result of a `node`."""

    shape: Shape
    dtype: Any
    reads: frozenset[str] = frozenset()
    value: Any = None
    site: str | None = None
    node: "Node | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, repr=False)
class Node:
    """One primitive applied to `inputs`. `number` orders nodes so that inputs come first."""

    primitive: Any
    params: dict[str, Any]
    context: Any
    inputs: list[Var]
    source: Source
    outputs: list[Var] = field(default_factory=list)
    number: int = field(default_factory=_numbers.__next__)

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def label(self) -> str:
        """The name that a user would know the operation by."""
        inner = self.params.get("call_jaxpr")
        return inner.jaxpr.debug_info.func_name if inner else self.name

    def nested(self) -> set[str]:
        """The names of the primitives inside a control-flow node."""
        return {
            equation.primitive.name
            for inner in nested_jaxprs(self.params)
            for equation in inner.eqns
        }

    def inlined(self) -> list[Var] | None:
        """For a function with a custom derivative: its results in plain nodes, for analysis."""
        inner = self.params.get("call_jaxpr")
        return _read(inner, self.inputs, self.source, []) if inner else None

    def loop(self) -> "Loop":
        """The parts of a `scan`. They are told by their shapes: its parameters vary with JAX."""
        body = self.params["jaxpr"]
        stacked = sum(v.shape != a.shape for v, a in zip(self.inputs, body.in_avals, strict=True))
        carried = sum(v.shape == a.shape for v, a in zip(self.outputs, body.out_avals, strict=True))
        first, last = len(self.inputs) - stacked - carried, len(self.inputs) - stacked
        parts = self.inputs[:first], self.inputs[first:last], self.inputs[last:]
        return Loop(*parts, self.params["length"], core.jaxpr_as_fun(body))

    def apply(self, *args: Array) -> list[Array]:
        with self.context.manager:
            result = self.primitive.bind(*args, **self.primitive.get_bind_params(self.params))
        return result if self.primitive.multiple_results else [result]

    def compute(self, *args: Any) -> list[Any]:
        """`apply` on concrete arrays, in NumPy if possible: each eager JAX call compiles."""
        if self.name in NUMPY_RULES:
            with np.errstate(all="ignore"):
                result = NUMPY_RULES[self.name](*args, **self.params)
            if result is not None:
                return [result]
        with jax.ensure_compile_time_eval():
            return self.apply(*args)


class Loop(NamedTuple):
    shared: list[Var]
    initial: list[Var]
    stacked: list[Var]
    length: int
    body: Callable[..., list[Array]]  # Of those three, to the next states and then the outputs.


def trace(function: Callable[[], Any]) -> tuple[Any, list[Node]]:
    """The function's result with a `Var` for each array, and every node, folded ones included."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    nodes: list[Node] = []
    return jax.tree.unflatten(jax.tree.structure(shapes), _read(closed, [], None, nodes)), nodes


def extend(function: Callable[..., Any], *inputs: Any) -> Any:
    """A function of pytrees of vars, as further vars of the same graph."""
    examples = jax.tree.map(lambda var: jax.ShapeDtypeStruct(var.shape, var.dtype), inputs)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    results = _read(closed, jax.tree.leaves(inputs), None, [])
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def substitute(
    tree: Any, changes: Mapping[Var, Var], rewrite: Callable[[Node], Var | None] = lambda _: None
) -> Any:
    """A pytree of vars with some of their ancestors replaced, and the new constants folded.

    `rewrite` may offer a simpler result for a node that has changed.
    """
    new = dict(changes)
    for old in ancestors(jax.tree.leaves(tree), stop=changes.__contains__):
        if any(var in new for var in old.inputs):
            inputs = [new.get(var, var) for var in old.inputs]
            node = Node(old.primitive, old.params, old.context, inputs, old.source)
            node.outputs = _outputs(node, old.outputs)
            results = [simpler] if (simpler := rewrite(node)) else node.outputs
            new.update(
                {k: v for k, v in zip(old.outputs, results, strict=True) if k not in changes}
            )
    return jax.tree.map(lambda var: new.get(var, var), tree)


def _read(
    closed: Any, inputs: Sequence[Var], source: Source | None, nodes: list[Node]
) -> list[Var]:
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for var, const in zip(jaxpr.constvars, consts, strict=True):
        known[var] = _constant(const, var.aval, borrowed=True)

    def read(atom: Any) -> Var:
        return _constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        operands = [read(atom) for atom in equation.invars]
        avals = [v.aval for v in equation.outvars]
        # JAX's own wrappers record no user line inside, so the outermost call's is kept.
        where = source or Source(equation.source_info)
        if name in _CALLS:
            results = _read(params[_CALLS[name]], operands, where, nodes)
        elif equation.primitive is _latent_p:
            site = params["name"]
            results = [Var(avals[0].shape, avals[0].dtype, frozenset([site]), site=site)]
        elif name == "select_n" and _is_idle_guard(*operands):
            results = operands[-1:]
        else:
            node = Node(equation.primitive, params, equation.ctx, operands, where)
            results = node.outputs = _outputs(node, avals)
            nodes.append(node)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _is_idle_guard(test: Var, otherwise: Var, *cases: Var) -> bool:
    """Whether it is `where(True, x, -inf)`, which would only keep a sum from fusing."""
    known = len(cases) == 1 and not (test.reads or otherwise.reads)
    return known and bool(np.all(test.value) and np.all(otherwise.value == -np.inf))


def _outputs(node: Node, avals: list[Any]) -> list[Var]:
    if reads := frozenset().union(*(var.reads for var in node.inputs)):
        return [Var(aval.shape, aval.dtype, reads, node=node) for aval in avals]
    values = node.compute(*(var.value for var in node.inputs))
    return [_constant(value, aval) for value, aval in zip(values, avals, strict=True)]


def constant(value: Any, dtype: Any = float) -> Var:
    return _constant(value, Var(np.shape(value), jax.dtypes.canonicalize_dtype(dtype)))


def _constant(value: Any, aval: Any, borrowed: bool = False) -> Var:
    if not jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        value = np.asarray(value, aval.dtype)
        # A new object, because JAX remembers the precision in which it last saw an array; and a
        # copy of whatever the user could still change.
        value = value.copy() if borrowed and value.flags.writeable else value.view()
    return Var(aval.shape, aval.dtype, value=value)


def nested_jaxprs(params: dict[str, Any]) -> Iterator[Any]:
    """The jaxprs among an equation's parameters, and all those inside them."""
    for value in params.values():
        for inner in value if isinstance(value, tuple | list) else [value]:
            if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                yield inner
                for equation in inner.eqns:
                    yield from nested_jaxprs(equation.params)


def ancestors(outputs: Iterable[Var], stop: Callable[[Var], bool] = lambda _: False) -> list[Node]:
    """The nodes that `outputs` need, inputs first, not looking behind any var that `stop`s."""
    found: set[Node] = set()
    pending = list(outputs)
    while pending:
        var = pending.pop()
        if var.node and var.node not in found and not stop(var):
            found.add(var.node)
            pending.extend(var.node.inputs)
    return sorted(found, key=lambda node: node.number)


def count_operations(outputs: Iterable[Var]) -> int:
    """A rough count of the arithmetic that `outputs` take."""
    return sum(map(_operations, ancestors(outputs)))


def _operations(node: Node) -> int:
    largest = max(var.size for var in node.inputs + node.outputs)
    if node.name not in ("dot_general", "cholesky", "triangular_solve") or largest < 1000:
        return largest
    # BLAS reads a matrix four times as fast as a loop does, and multiplies far faster still.
    sizes = [var.size for var in (node.inputs[0], node.inputs[-1], node.outputs[0])]
    return int(largest / 4 + math.sqrt(math.prod(sizes)) / 40)


class Point:
    """The graph at given values of the sites. Each var is computed once, and only on demand."""

    def __init__(self, values: Values, known: Mapping[Var, Array] | None = None) -> None:
        """The `known` vars have the given values, whatever the sites' are."""
        self.values = values
        self._known = dict(known or {})

    def __getitem__(self, var: Var) -> Array:
        for node in ancestors([var], stop=self._known.__contains__):
            results = self._results(node)
            self._known.update(zip(node.outputs, results, strict=True))
        return self._operand(var)

    def evaluate(self, tree: Any) -> Any:
        """A pytree of vars, with each replaced by its value."""
        return jax.tree.map(self.__getitem__, tree)

    def free_of(self, names: Collection[str], outputs: Sequence[Var]) -> dict[Var, Array]:
        """The values behind `outputs` that need not be worked out again when these sites move."""
        moving = ancestors(outputs, stop=lambda var: var.reads.isdisjoint(names))
        needed = [*outputs, *(var for node in moving for var in node.inputs)]
        return {var: self[var] for var in needed if var.node and var.reads.isdisjoint(names)}

    def _results(self, node: Node) -> list[Array]:
        return node.apply(*map(self._operand, node.inputs))

    def _operand(self, var: Var) -> Array:
        if var in self._known:
            return self._known[var]
        if var.site is not None:
            return jnp.asarray(self.values[var.site], var.dtype)
        if var.size > 1 and isinstance(var.value, np.ndarray) and 0 in var.value.strides:
            # A folded broadcast goes back to being one, so that it takes no memory.
            once = tuple(slice(None if stride else 1) for stride in var.value.strides)
            return jnp.broadcast_to(var.value[once], var.shape)
        return var.value
