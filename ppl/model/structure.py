"""The structure of a traced computation, as nested tuples that compare by value."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ppl.model.graph import Var, ancestors

Digest = Callable[[np.ndarray], bytes]
EVALUATED_BY = {
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
"""The only parameter that evaluation reads. The others are rules, made afresh by every trace."""


def exactly(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).view(np.uint8)).digest()


def jaxpr_structure(jaxpr: Any, digest: Digest = exactly) -> tuple[Any, ...]:
    """Equal structures compute the same from the same constants and arguments.

    A parameter of unknown type stands for itself, so at worst equal computations seem to differ.
    """
    numbers = {var: number for number, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    steps: list[Any] = [var.aval for var in numbers]

    def operands(atoms: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(
            (x.aval, _array(x.val, digest)) if isinstance(x, core.Literal) else numbers[x]
            for x in atoms
        )

    for equation in jaxpr.eqns:
        parameters = _parameters(equation.primitive.name, equation.params, digest)
        steps.append((equation.primitive, parameters, operands(equation.invars)))
        numbers.update({var: (len(steps), k) for k, var in enumerate(equation.outvars)})
    return *steps, operands(jaxpr.outvars)


def graph_structure(outputs: list[Var], digest: Digest) -> tuple[Any, ...]:
    """Likewise for the part of a graph that `outputs` need, with its constants."""
    nodes = ancestors(outputs)
    numbers = {var: (n, k) for n, node in enumerate(nodes) for k, var in enumerate(node.outputs)}

    def operands(inputs: list[Var]) -> tuple[Any, ...]:
        return tuple(numbers.get(x) or x.site or _array(x.value, digest) for x in inputs)

    steps = [(n.name, _parameters(n.name, n.params, digest), operands(n.inputs)) for n in nodes]
    return *steps, operands(outputs)


def _parameters(primitive: str, params: dict[str, Any], digest: Digest) -> tuple[Any, ...]:
    names = [EVALUATED_BY[primitive]] if primitive in EVALUATED_BY else sorted(params)
    return tuple((name, _parameter(params[name], digest)) for name in names)


def _parameter(value: Any, digest: Digest) -> Any:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        constants = tuple(_array(x, digest) for x in getattr(value, "consts", ()))
        return jaxpr_structure(getattr(value, "jaxpr", value), digest), constants
    if isinstance(value, tuple | list):
        return tuple(_parameter(item, digest) for item in value)
    if isinstance(value, np.ndarray | jax.Array):
        return _array(value, digest)
    return value


def _array(value: Any, digest: Digest) -> tuple[Any, ...]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.shape, array.dtype.str, digest(array.ravel())
