"""Compiling a function so that the arrays it closes over are arguments, not constants."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from ppl.arrays import is_traced
from ppl.hardware import cores, exact_products
from ppl.model.lapack import guarded_jit
from ppl.model.structure import jaxpr_structure
from ppl.model.threefry import IN_ONE_PASS

KEPT_EXECUTABLES = 32
BRIEF = 20_000
"""In operations: a function that takes less time than the call to it."""
_executables: OrderedDict[Any, Any] = OrderedDict()


class Program:
    """`function`, compiled for arguments shaped like `examples`.

    With `rows`, each device runs it on its own rows of every argument: `examples` are one device's.
    Programs that differ only in the numbers they close over share one executable, so a model
    refitted to new data of the same structure compiles nothing. One that is not `optimised`
    compiles in two thirds of the time, and takes three times as long to run.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *examples: Any,
        rows: NamedSharding | None = None,
        optimised: bool = True,
    ) -> None:
        with exact_products():
            closed, self.shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._results = jax.tree.structure(self.shapes)
        with jax.ensure_compile_time_eval():
            everywhere = rows and NamedSharding(rows.mesh, PartitionSpec())
            self._constants = [place(x, everywhere) for x in closed.consts]

        def run(constants: list[Any], leaves: list[Any]) -> list[Any]:
            return jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves)

        how = rows or jax.config.jax_default_device, jax.config.jax_enable_x64, optimised
        key = jaxpr_structure(closed.jaxpr), len(closed.consts), how
        self._executable = _executables[key] = _executables.pop(key, None) or _compile(
            run, self._constants, closed.in_avals, rows, optimised
        )
        if len(_executables) > KEPT_EXECUTABLES:
            _executables.popitem(last=False)

    def __call__(self, *args: Any) -> Any:
        results = self._executable(self._constants, jax.tree.leaves(args))
        return jax.tree.unflatten(self._results, results)


class Reusable:
    """`function` as a `Program` for each shape of its arguments, or as part of a caller's trace."""

    def __init__(self, function: Callable[..., Any], optimised: bool = True) -> None:
        self._function, self._optimised = function, optimised
        self._jitted, self._programs = guarded_jit(function), dict[Any, Program]()

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        if is_traced(leaves):
            return self._jitted(*args)
        key = structure, jax.config.jax_enable_x64, *map(jax.typeof, leaves)
        if key not in self._programs:
            self._programs[key] = Program(self._function, *args, optimised=self._optimised)
        return self._programs[key](*args)


def place(array: Any, sharding: NamedSharding | None) -> jax.Array:
    """An array on its devices. Where they span processes, each supplies its own part."""
    if sharding is None or sharding.is_fully_addressable:
        return jax.device_put(array, sharding)
    return jax.make_array_from_callback(np.shape(array), sharding, array.__getitem__)


def _compile(
    run: Callable[..., Any],
    constants: list[Any],
    inputs: list[Any],
    rows: NamedSharding | None,
    optimised: bool,
) -> Any:
    if rows:
        specs, count = (PartitionSpec(), rows.spec), rows.mesh.size
        run = jax.shard_map(
            guarded_jit(run), mesh=rows.mesh, in_specs=specs, out_specs=rows.spec, check_vma=False
        )
        shapes = [(count * x.shape[0], *x.shape[1:]) for x in inputs]
    else:
        shapes = [x.shape for x in inputs]
    leaves = [
        jax.ShapeDtypeStruct(shape, x.dtype, sharding=rows, weak_type=x.weak_type)
        for shape, x in zip(shapes, inputs, strict=True)
    ]
    traced = guarded_jit(run, keep_unused=True).trace(constants, leaves)
    options = {
        "xla_backend_optimization_level": int(optimised),  # Higher ones run no faster.
        "xla_cpu_parallel_codegen_split_count": cores(),
        "xla_cpu_prefer_vector_width": 512,  # Where the processor has it.
    }
    return traced.lower(_private_parameters=IN_ONE_PASS).compile(options)
