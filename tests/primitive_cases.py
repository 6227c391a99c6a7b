"""Uses of each primitive that analysis has a rule for. Operands are 3 x 2 matrices.

`rng` gives the same numbers each time that a case is run, so it stands for fixed parameters.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_UNARY = """abs acos asin asinh atan atanh bessel_i0e bessel_i1e cbrt cos cosh digamma erf erf_inv
    erfc exp exp2 expm1 lgamma log log1p logistic neg rsqrt sin sinh sqrt square stop_gradient tan
    tanh"""
_BINARY = "add atan2 div eq ge gt igamma igammac le lt max min mul ne pow rem sub"


def _unary(function, change=lambda a: a):
    return [lambda rng, a: function(change(a))]


def _binary(function, change=lambda a: a):
    return [
        lambda rng, a, b: function(change(a), change(b)),
        lambda rng, a, b: function(change(a[:1]), change(b[:, :1] if rng.integers(2) else b[0, 0])),
    ]


def _reduction(function, change=lambda a: a):
    return [lambda rng, a, axis=axis: function(change(a), axis) for axis in (0, 1, None)]


def _flag(a):
    return a > 0.5


def _place(a):
    """Whole numbers from -1 to 3, of which the last is out of range."""
    return jnp.floor(jnp.clip(5 * a - 1, -1, 3)).astype(int)


def _twice(a, b):
    return jax.vjp(lambda x: (x, x), a)[1]((a, b))[0]


CASES = {
    **{name: _unary(getattr(lax, name)) for name in _UNARY.split()},
    **{name: _binary(getattr(lax, name)) for name in _BINARY.split()},
    **{name: _binary(getattr(lax, f"bitwise_{name}"), _flag) for name in ("and", "or", "xor")},
    **{
        name: _unary(getattr(lax, name), lambda a: 5 * a - 2)
        for name in ("ceil", "floor", "round", "sign")
    },
    **{name: _reduction(getattr(jnp, name)) for name in ("argmax", "argmin")},
    **{f"reduce_{name}": _reduction(getattr(jnp, name)) for name in ("max", "min", "prod", "sum")},
    "reduce_and": _reduction(jnp.all, _flag),
    "reduce_or": _reduction(jnp.any, _flag),
    "acosh": _unary(lax.acosh, lambda a: 1 + a),
    "add_any": [lambda rng, a, b: _twice(a, b)],
    "clamp": [lambda rng, a, b, c: lax.clamp(a, b, c)],
    "copy": _unary(jnp.copy),
    "fma": [lambda rng, a, b, c: lax.fma(a, b, c)],
    "integer_pow": [lambda rng, a, y=y: lax.integer_pow(a, y) for y in (-2, 0, 3)],
    "is_finite": _unary(lax.is_finite, lambda a: jnp.log(a - 0.5)),
    "log2": _unary(jnp.log2),
    "not": _unary(lax.bitwise_not, _flag),
    "polygamma": [lambda rng, a: lax.polygamma(1.0, a)],
    "regularized_incomplete_beta": [lambda rng, a, b: lax.betainc(a, 2.0, b)],
    "convert_element_type": [
        lambda rng, a: (5 * a - 2).astype(int).astype(float),
        lambda rng, a: jnp.floor(2 * a).astype(bool).astype(float),
        lambda rng, a: a.astype(np.float32).astype(float),
        lambda rng, a: lax.convert_element_type_p.bind(
            a, new_dtype=a.dtype, weak_type=True, sharding=None
        ),
    ],
    "select_n": [
        lambda rng, a, b, c: lax.select(_flag(a), b, c),
        lambda rng, a, b: lax.select(_flag(a), b, jnp.full(b.shape, -np.inf)),
        lambda rng, a, b: lax.select_n(jnp.clip(_place(a), 0, 2), b, 2 * b, b[::-1]),
    ],
    "broadcast_in_dim": [lambda rng, a: lax.broadcast_in_dim(a[:, :1], (3, 2, 4), (0, 2))],
    "reshape": [lambda rng, a: lax.reshape(a, (2, 3), tuple(rng.permutation(2).tolist()))],
    "squeeze": _unary(jnp.squeeze, lambda a: a[:, None]),
    "transpose": [
        lambda rng, a: jnp.stack([a, a[::-1]]).transpose(2, *rng.permutation(2).tolist())
    ],
    "rev": [lambda rng, a: jnp.flip(a, rng.integers(2))],
    "tile": [lambda rng, a: jnp.tile(a, (2, int(rng.integers(1, 3))))],
    "slice": [lambda rng, a: lax.slice(a, (0, rng.integers(2)), (3, 2), (2, 1))],
    "split": [lambda rng, a: jnp.split(a, [rng.integers(1, 3)])],
    "unstack": [lambda rng, a: jnp.unstack(a, axis=int(rng.integers(2)))],
    "concatenate": [lambda rng, a, b: jnp.concatenate([a, b, a], int(rng.integers(2)))],
    "stack": [lambda rng, a, b: jnp.stack([a, b], int(rng.integers(3)))],
    "pad": [lambda rng, a, b: lax.pad(a, b[0, 0], [(1, -1, 1), tuple(rng.integers(2, size=3))])],
    "dynamic_slice": [lambda rng, a, b: lax.dynamic_slice(a, (_place(b[0, 0]), 0), (2, 2))],
    "dynamic_update_slice": [
        lambda rng, a, b, c: lax.dynamic_update_slice(a, b[:2], (_place(c[0, 0]), 0))
    ],
    "gather": [
        lambda rng, a, b: a[_place(b)],
        lambda rng, a, b: a[:, 0][_place(b)],
        lambda rng, a, b: a.T[:, _place(b)],
        lambda rng, a, b: jnp.ravel(a)[np.arange(3) + jnp.clip(_place(b[:, 0]), 0, 1)],
        lambda rng, a, b: a[_place(b), _place(b[::-1]) // 2],
        lambda rng, a, b: jnp.take_along_axis(a, _place(b), 0),
        lambda rng, a, b: jnp.take(a, _place(b), 0, fill_value=1.0),
    ],
    "scatter": [
        lambda rng, a, b, c: a.at[_place(c[0, 0]) + np.array([0, 1])].set(b[:2]),
        lambda rng, a: a.at[rng.permutation(3)[:2]].apply(jnp.sin),
    ],
    "scatter-add": [
        lambda rng, a, b, c: a.at[_place(c[:, 0])].add(b),
        lambda rng, a, b: a.at[rng.integers(4, size=6), 1].add(b.ravel(), mode="clip"),
    ],
    "dot_general": [
        lambda rng, a, b: a @ b.T,
        lambda rng, a, b: a[:, 0] @ b[:, 1],
        lambda rng, a, b: jnp.einsum("ij,ij->j", a, b),
        lambda rng, a, b: lax.dot_general(a, b, (((), ()), ((0,), (0,)))),
        lambda rng, a, b: lax.dot_general(a, b.T, (((0, 1), (1, 0)), ((), ()))),
    ],
    "cumsum": [
        lambda rng, a, reverse=reverse: lax.cumsum(a * rng.uniform(1, 2, (3, 2)), 0, reverse)
        for reverse in (False, True)
    ],
    "conv_general_dilated": [lambda rng, a, b: jnp.convolve(a.ravel(), b[0], "same")],
    "triangular_solve": [
        lambda rng, a, b: lax.linalg.triangular_solve(
            a[:2] + 3 * np.eye(2), b, lower=bool(rng.integers(2)), transpose_a=bool(rng.integers(2))
        )
    ],
}
