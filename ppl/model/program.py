"""Compiling a function so that the arrays it closes over are arguments, not constants."""

import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax

from ppl.model.graph import hoist

KEPT_EXECUTABLES = 32
OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}  # Compiles faster, runs no slower.
_executables: OrderedDict[bytes, Any] = OrderedDict()


class Program:
    """`function`, compiled for arguments shaped like `examples`.

    Programs that differ only in the numbers they close over share one executable, so a model
    refitted to new data of the same structure compiles nothing.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        run, constants, buried, self._results = hoist(function, *examples)
        with jax.ensure_compile_time_eval():
            self._constants = jax.device_put(constants)
        arguments = self._constants, jax.tree.leaves(examples)
        lowered = jax.jit(run, keep_unused=True).lower(*arguments)
        text = lowered.as_text()
        if "callback" in text:  # The text does not say which Python function is called back.
            self._executable = lowered.compile(OPTIONS)
            return
        # JAX keeps large buried constants with the executable, and out of the text.
        key = hashlib.sha256(pickle.dumps((text, buried))).digest()
        self._executable = _executables[key] = _executables.pop(key, None) or lowered.compile(
            OPTIONS
        )
        if len(_executables) > KEPT_EXECUTABLES:
            _executables.popitem(last=False)

    def __call__(self, *args: Any) -> Any:
        results = self._executable(self._constants, jax.tree.leaves(args))
        return jax.tree.unflatten(self._results, results)
