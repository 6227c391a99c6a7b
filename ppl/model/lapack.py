"""Keeping batched LAPACK calls from hanging on a CPU.

Before JAX 0.12, such a call may hand parts of its batch to XLA's thread pool, and wait for them.
It often runs on that pool itself, so as many calls as there are cores wait for each other forever.
No compiler option prevents that. A batch that is little work is not shared out, so a larger one
is run as a loop over such pieces.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import mlir

from ppl.arrays import Array

HANGS = jax.__version_info__ < (0, 12)
SHARED_FROM = 200_000  # Operations, by jaxlib's count.
OPERATIONS = {
    **dict.fromkeys(["cholesky", "lu", "triangular_solve"], 1),
    **dict.fromkeys(["geqp3", "geqrf", "householder_product", "ormqr", "qr"], 4),
    **dict.fromkeys(["eig", "eigh", "hessenberg", "schur", "svd"], 100),
    **dict.fromkeys(["tridiagonal", "tridiagonal_solve"], 100),
}
"""Upper bounds on that count for a real matrix, per entry and per pivot."""


def guarded_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, with large LAPACK batches in pieces, even those that a later `vmap` makes."""
    return jax.jit(_guard(function) if HANGS else function, **options)


def _guard(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        run = _evaluator(closed)
        return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(args)))

    return guarded


def _evaluator(closed: core.ClosedJaxpr) -> Callable[..., Any]:
    plain, rewritten = core.jaxpr_as_fun(closed), _rewrite(closed, {})
    if rewritten is closed:
        return plain
    run = jax.custom_batching.custom_vmap(core.jaxpr_as_fun(rewritten))

    @run.def_vmap
    def _(size: int, is_batched: list[bool], *leaves: Array) -> tuple[Any, Any]:
        axes = tuple(0 if flag else None for flag in is_batched)
        results = _guard(jax.vmap(plain, axes))(*leaves)
        return results, [True] * len(results)

    return run


def _rewrite(value: Any, done: dict[Any, Any]) -> Any:
    """A jaxpr, or any parameter of an equation. One that makes no LAPACK call is returned as is."""
    if isinstance(value, core.ClosedJaxpr):
        jaxpr = _rewrite(value.jaxpr, done)
        return value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    if isinstance(value, core.Jaxpr):
        if value not in done:
            equations = [_rewrite_equation(equation, done) for equation in value.eqns]
            done[value] = value if _same(equations, value.eqns) else value.replace(eqns=equations)
        return done[value]
    if isinstance(value, tuple):
        items = [_rewrite(item, done) for item in value]
        return value if _same(items, value) else getattr(value, "_make", tuple)(items)
    return value


def _rewrite_equation(equation: core.JaxprEqn, done: dict[Any, Any]) -> core.JaxprEqn:
    if equation.primitive.name in OPERATIONS:
        return equation.replace(primitive=_twin(equation.primitive))
    params = {name: _rewrite(value, done) for name, value in equation.params.items()}
    same = _same(params.values(), equation.params.values())
    return equation if same else equation.replace(params=params)


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


@cache
def _twin(primitive: core.Primitive) -> core.Primitive:
    """A primitive that differs only in how it is compiled for a CPU."""
    twin = core.Primitive(f"{primitive.name}_in_pieces")
    twin.multiple_results = primitive.multiple_results
    twin.def_impl(primitive.bind)
    twin.def_effectful_abstract_eval(primitive.abstract_eval)
    lower = partial(mlir.lower_fun, multiple_results=twin.multiple_results)
    mlir.register_lowering(twin, lower(primitive.bind))
    mlir.register_lowering(twin, lower(partial(_in_pieces, primitive)), "cpu")
    return twin


def _in_pieces(primitive: core.Primitive, *operands: Array, **params: Any) -> Any:
    call = partial(primitive.bind, **params)
    batch = max(operands, key=jnp.ndim).shape[:-2]
    count, results = math.prod(batch), jax.tree.leaves(jax.eval_shape(call, *operands))
    entries = max(math.prod(x.shape[len(batch) :]) for x in [operands[-1], *results])
    work = OPERATIONS[primitive.name] * entries * min(operands[0].shape[len(batch) :])
    work *= 3 if jnp.iscomplexobj(operands[0]) else 1
    if count == 1 or count * work < SHARED_FROM:
        return call(*operands)
    rows = [x.reshape(count, *x.shape[len(batch) :]) for x in operands]
    flat = jax.lax.map(lambda row: call(*row), rows, batch_size=max((SHARED_FROM - 1) // work, 1))
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), flat)
