"""Running a JAX function in NumPy. For a tiny model, compiling would take far longer."""

from functools import partial

import jax
import numpy as np
from jax.extend import core
from scipy import linalg, special

from ppl.model.folding import NUMPY_RULES


def on_host(function, *examples):
    """Like `jax.jit(function)`, for arguments shaped like the `examples`."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)

    def run(*args):
        with np.errstate(all="ignore"):
            results = _call(closed, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _call(closed, *args):
    jaxpr, known = getattr(closed, "jaxpr", closed), {}

    def read(atom):
        return np.asarray(atom.val, atom.aval.dtype) if type(atom) is core.Literal else known[atom]

    def write(variables, values):
        for var, x in zip(variables, values, strict=True):
            known[var] = np.asarray(x, var.aval.dtype).reshape(var.aval.shape)

    write([*jaxpr.constvars, *jaxpr.invars], [*getattr(closed, "consts", ()), *args])
    for equation in jaxpr.eqns:
        primitive, params, operands = equation.primitive, equation.params, equation.invars
        operands, name = list(map(read, operands)), primitive.name
        if any(x.dtype == jax.dtypes.float0 for x in operands):  # The tangent of an integer.
            results = np.zeros(equation.outvars[0].aval.shape)
        elif name in _CALLS:
            results = _call(params[_CALLS[name]], *operands)
        elif name not in _RULES or (results := _RULES[name](*operands, **params)) is None:
            results = primitive.bind(*operands, **primitive.get_bind_params(params))
        write(equation.outvars, results if primitive.multiple_results else [results])
    return list(map(read, jaxpr.outvars))


def _scan(*args, jaxpr, length, reverse, **params):
    stacked = [k for k, aval in enumerate(jaxpr.in_avals) if args[k].shape != aval.shape]
    end = len(args) - len(stacked)
    count = params["num_carry"] if "num_carry" in params else len(params["ft_out"].unpack()[0])
    state, outputs = args[end - count : end], []
    for step in range(length)[:: -1 if reverse else 1]:
        results = _call(jaxpr, *args[: end - count], *state, *(args[k][step] for k in stacked))
        state, outputs = results[:count], [*outputs, results[count:]]
    return [*state, *zip(*outputs[:: -1 if reverse else 1], strict=True)] if length else None


def _windows(shape, indices, numbers, sizes, drops):
    """The flat place of each element that a gather reads, or -1 in a window that is dropped."""
    window_axes, collapsed, indexed, own_batch, index_batch = numbers
    batch = indices.shape[:-1]
    starts = np.zeros((*batch, len(shape)), int)
    starts[..., list(indexed)] = indices
    for axis, source in zip(own_batch, index_batch, strict=True):
        starts[..., axis] = np.indices(batch)[source]
    inside = np.clip(starts, 0, np.subtract(shape, sizes))
    flat = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    window = np.squeeze(flat[tuple(map(slice, sizes))], (*collapsed, *own_batch))
    places = np.add.outer(flat[tuple(np.moveaxis(inside, -1, 0))], window)
    places = np.where(np.add.outer((inside != starts).any(-1) & drops, 0 * window), -1, places)
    return np.moveaxis(places, range(len(batch), places.ndim), window_axes)


def _gather(x, indices, *, dimension_numbers, slice_sizes, mode, fill_value, **_):
    places = _windows(x.shape, indices, dimension_numbers, slice_sizes, mode.name == "FILL_OR_DROP")
    return np.append(x, np.nan if fill_value is None else fill_value)[places]


def _scatter(write, x, indices, updates, *, dimension_numbers, mode, update_jaxpr, **_):
    if write is np.put and update_jaxpr is not None:
        return None
    lengths = iter(updates.shape[axis] for axis in dimension_numbers.update_window_dims)
    single = {*dimension_numbers.inserted_window_dims, *dimension_numbers.operand_batching_dims}
    sizes = [1 if axis in single else next(lengths) for axis in range(x.ndim)]
    places = _windows(x.shape, indices, dimension_numbers, sizes, mode.name != "CLIP")
    result = np.append(x, 0)
    write(result, places, updates)
    return result[:-1]


def _dot(x, y, *, dimension_numbers, **_):
    (summed, batch), left, right = dimension_numbers, [*range(x.ndim)], [*range(20, 20 + y.ndim)]
    for i, j in zip((*summed[0], *batch[0]), (*summed[1], *batch[1]), strict=True):
        right[j] = i
    return np.einsum(x, left, y, right, [*batch[0], *sorted(set(left) ^ set(right))])


def _pad(x, fill, *, padding_config, **_):
    if min(map(min, padding_config), default=-1) < 0 or not x.size:
        return None
    spans = [
        (low, low + (n - 1) * (gap + 1) + 1, gap + 1, high)
        for n, (low, high, gap) in zip(x.shape, padding_config, strict=True)
    ]
    result = np.full([end + high for _, end, _, high in spans], fill)
    result[tuple(slice(*span[:3]) for span in spans)] = x
    return result


def _cholesky(x, **_):
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return None


def _solve(a, b, *, left_side, lower, transpose_a, unit_diagonal, **_):
    if a.ndim > 2 or not np.diag(a).all():
        return None
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": False}
    if left_side:
        return linalg.solve_triangular(a, b, int(transpose_a), **options)
    return linalg.solve_triangular(a, b.T, int(not transpose_a), **options).T


_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
    "custom_vmap_call": "call",
}
_PLAIN = {
    "add_any": np.add,
    "lgamma": special.gammaln,
    "logistic": special.expit,
    "pow": np.power,
    "is_finite": np.isfinite,
    "rsqrt": lambda x: x**-0.5,
    "optimization_barrier": lambda *xs: xs,
    **dict.fromkeys(("copy", "stop_gradient"), np.asarray),
    **{name: getattr(np, name) for name in ("expm1", "log1p", "sign", "square", "tanh")},
}
_RULES = {
    **NUMPY_RULES,
    **{name: lambda *xs, f=f, **_: f(*xs) for name, f in _PLAIN.items()},
    "cholesky": _cholesky,
    "cond": lambda which, *xs, branches, **_: _call(branches[int(which)], *xs),
    "cumsum": lambda x, *, axis, reverse: None if reverse else np.cumsum(x, axis),
    "dot_general": _dot,
    "gather": _gather,
    "pad": _pad,
    "reduce_max": lambda x, *, axes, **_: np.max(x, axes) if x.size else None,
    "reduce_or": lambda x, *, axes, **_: np.any(x, axes),
    "scan": _scan,
    "scatter": partial(_scatter, np.put),
    "scatter-add": partial(_scatter, np.add.at),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "triangular_solve": _solve,
}
