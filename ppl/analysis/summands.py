"""A sum taken apart again, into the arrays whose elements were added up."""

from collections.abc import Callable, Iterator, Sequence

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.model.graph import Node, Var, extend

_KEEPS_TOTAL = {"reduce_sum", "reshape", "squeeze", "transpose", "rev", "copy"}
_SIGNS = {"add": (1, 1), "add_any": (1, 1), "sub": (1, -1), "neg": (-1,)}


def summands(totals: Sequence[Var], opens: Callable[[Var], bool]) -> list[Var]:
    """Arrays of floats whose elements add up to those of `totals`. Only what `opens` is split."""
    found, pending = [], [(var, 1.0, ()) for var in reversed(totals)]
    while pending:
        var, constant, scalars = pending.pop()
        if parts := list(_parts(var, var.node, opens)) if var.node and opens(var) else []:
            pending += [(part, constant * c, (*scalars, *more)) for part, c, more in parts]  # type: ignore[misc]
        else:
            found.append(extend(_product(constant), var, *scalars))
    return found


def _parts(
    var: Var, node: Node, opens: Callable[[Var], bool]
) -> Iterator[tuple[Var, float, list[Var]]]:
    """Operands whose totals, each times a constant and some scalars, add up to the var's."""
    inputs, kinds = node.inputs, [np.dtype(v.dtype).kind for v in (*node.inputs, var) if v.size]
    if node.name == "select_n" and _is_guard(node, opens):
        yield from ((part, 1.0, []) for part in (inputs[2], extend(_penalty, *inputs[:2])))
    if len(kinds) <= len(inputs) or not set(kinds) <= {"f", "i"}:
        return
    widens = node.name == "convert_element_type" and kinds != ["f", "i"]
    if node.name in _KEEPS_TOTAL or node.name == "broadcast_in_dim" or widens:
        yield inputs[0], var.size / inputs[0].size if node.name == "broadcast_in_dim" else 1.0, []
    elif node.name in _SIGNS:
        for operand, sign in zip(inputs, _SIGNS[node.name], strict=True):
            yield operand, sign * var.size / operand.size, []
    elif node.name in ("mul", "div") and inputs[1].size == 1 and not opens(inputs[1]):
        if node.name == "mul" or kinds[-1] == "f":
            yield inputs[0], 1.0, [inputs[1] if node.name == "mul" else extend(_inverse, inputs[1])]
    elif node.name == "mul" and inputs[0].size == 1 and not opens(inputs[0]):
        yield inputs[1], 1.0, [inputs[0]]
    elif node.name == "dot_general" and not var.shape and len(inputs[0].shape) == 1:
        yield extend(jnp.multiply, *inputs), 1.0, []


def _is_guard(node: Node, opens: Callable[[Var], bool]) -> bool:
    """Whether it is `where(test, x, -inf)`, with a test that holds or fails whatever `x` reads."""
    test, otherwise, *cases = node.inputs
    fixed = test.dtype == bool and not opens(test) and not otherwise.reads
    return fixed and len(cases) == 1 and bool(np.all(otherwise.value == -np.inf))


def _penalty(test: Array, otherwise: Array) -> Array:
    return jnp.where(test, 0, otherwise)


def _inverse(x: Array) -> Array:
    return 1 / x


def _product(constant: float) -> Callable[..., Array]:
    def product(array: Array, *scalars: Array) -> Array:
        result = jnp.ravel(array).astype(float)
        for scalar in scalars:
            result = result * jnp.reshape(scalar, ())
        return result if constant == 1 else constant * result

    return product
