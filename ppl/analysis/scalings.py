"""Latent scalars pulled out of a product, so that the arrays in it are free of them."""

from functools import cache

import jax.numpy as jnp
import numpy as np

from ppl.analysis.layout import rearranged
from ppl.arrays import Array
from ppl.model.graph import Var, constant, extend

_EXPONENTS = {"mul": (1, 1), "dot_general": (1, 1), "div": (1, -1), "neg": (1,), "reduce_sum": (1,)}
Powers = tuple[tuple[Var, int], ...]


def scalars_last(var: Var) -> Var:
    """The same values. Under `vmap` over those scalars, the arrays are multiplied only once."""

    @cache
    def split(var: Var) -> tuple[Powers, Var]:
        node = var.node
        if var.reads and var.size == 1 and var.dtype.kind == "f":
            return ((var, 1),), constant(np.ones(var.shape), var.dtype)
        if not node or var.dtype.kind != "f" or len(node.outputs) > 1:
            return (), var
        exponents = _EXPONENTS.get(node.name, (1,) if rearranged(node) == node.inputs[:1] else ())
        parts = [split(operand) for operand in node.inputs[: len(exponents)]]
        powers = tuple(
            (scalar, power * exponent)
            for (found, _), exponent in zip(parts, exponents, strict=True)
            for scalar, power in found
        )
        operands = [rest for _, rest in parts] + node.inputs[len(parts) :]
        return powers, extend(node.apply, *operands)[0] if powers else var

    def multiply(array: Array, *scalars: Array) -> Array:
        raised = (jnp.squeeze(x) ** power for x, (_, power) in zip(scalars, powers, strict=True))
        return array * jnp.prod(jnp.array([1.0, *raised]))

    powers, rest = split(var)
    return extend(multiply, rest, *(scalar for scalar, _ in powers))
