"""A table of *factors*: scalar functions of the sites that a block is conditioned on.

A factor is an element of a graph var, a constant, or an operation on earlier factors. Equal
operations on equal factors get one number. That is what lets a million rows with the scale
`sigma[group]` be summed into one statistic a group.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Floats, Ints, distinct
from ppl.linalg.rows import column, take
from ppl.model.graph import Point, Var

ONE = 0
MAX_NUMBERED = 4_000_000
SHORT = 9
_UNARY = ("abs", "cos", "exp", "expm1", "log", "log1p", "logistic", "rsqrt", "sin", "sqrt", "tanh")
_BINARY = ("add", "div", "max", "min", "mul", "pow", "sub")
OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(jax.lax, name) for name in _UNARY + _BINARY},
    "if": lambda x, test: jnp.where(test != 0, x, 0),
    "unless": lambda x, test: jnp.where(test != 0, 0, x),
}


class TooLargeError(Exception):
    """The structure is there, but writing it out would cost more than it could save."""


class Numbering:
    """Gives each distinct pair of integers a number, the same one every time."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}

    def __call__(self, left: Ints, right: Ints, start: int) -> tuple[Ints, Ints, Ints]:
        """Each pair's number, and the new pairs, which are numbered from `start`."""
        keys, inverse = distinct(left.astype(np.int64) << 32 | right)
        numbers = np.array([self._numbers.get(key, -1) for key in keys.tolist()], int)
        new = keys[numbers < 0]
        if start + len(new) > MAX_NUMBERED:
            raise TooLargeError
        numbers[numbers < 0] = range(start, start + len(new))
        self._numbers.update(zip(new.tolist(), range(start, start + len(new)), strict=True))
        return numbers[inverse], new >> 32, new & 0xFFFFFFFF


@dataclass(frozen=True)
class _Run:
    """Consecutive factors of one kind."""

    start: int
    size: int
    depth: int = 0
    source: Any = None  # A var, an array of constants, or the name of an operation.
    operands: tuple[Ints, ...] = ()


class Factors:
    def __init__(self) -> None:
        self._runs = [_Run(0, 0)]
        self._loaded: dict[Var, int] = {}
        self._constants = Numbering()  # By their bits, so that NaN has a number too.
        self._numberings: dict[str, Numbering] = defaultdict(Numbering)
        self.constant(np.ones(1))

    def __len__(self) -> int:
        return self._runs[-1].start + self._runs[-1].size

    def load(self, var: Var, index: Ints) -> Ints:
        if var not in self._loaded:
            self._loaded[var] = len(self)
            self._runs.append(_Run(len(self), var.size, source=var))
        return self._loaded[var] + index

    def constant(self, values: Floats) -> Ints:
        bits = np.asarray(values, float).view(np.int64)
        numbers, high, low = self._constants(bits >> 32, bits & 0xFFFFFFFF, len(self))
        if len(high):
            self._runs.append(_Run(len(self), len(high), source=(high << 32 | low).view(float)))
        return numbers

    def apply(self, operation: str, left: Ints, right: Ints | None = None) -> Ints:
        arity, right = (1, np.zeros_like(left)) if right is None else (2, right)
        if operation == "mul":
            left, right = np.maximum(left, right), np.minimum(left, right)
        result = left.copy()
        needed = right != ONE if operation in ("mul", "div") else slice(None)
        result[needed], *new = self._numberings[operation](left[needed], right[needed], len(self))
        if len(new[0]):
            starts = [run.start for run in self._runs]
            runs = np.unique(np.searchsorted(starts, np.concatenate(new), side="right") - 1)
            depth = 1 + max(self._runs[k].depth for k in runs)
            self._runs.append(_Run(len(self), len(new[0]), depth, operation, tuple(new[:arity])))
        return result

    def split(self) -> tuple[Ints, Ints]:
        """Each factor so far as a product: of one that reads only short arrays, and of the rest."""
        short, rest = np.arange(len(self)), np.full(len(self), ONE)
        for run in self._runs.copy():
            own = np.arange(run.start, run.start + run.size)
            if run.depth and run.source in ("mul", "div"):
                for part in (short, rest):
                    part[own] = self.apply(run.source, *(part[x] for x in run.operands))
                continue
            if run.depth:
                own = own[np.any([rest[x] != ONE for x in run.operands], axis=0)]
            if run.depth or (isinstance(run.source, Var) and run.source.size > SHORT):
                short[own], rest[own] = ONE, own
        return short, rest

    def program(self, wanted: Ints) -> "FactorProgram":
        """The shortest computation of the wanted factors."""
        needed = np.zeros(len(self), bool)
        needed[wanted] = needed[ONE] = True
        steps: dict[tuple[int, str], list[tuple[_Run, Ints]]] = defaultdict(list)
        for run in reversed(self._runs):
            if len(used := np.flatnonzero(needed[run.start : run.start + run.size])):
                for operand in run.operands:
                    needed[operand[used]] = True
                kind = "load" if isinstance(run.source, Var) else "constant"
                steps[run.depth, str(run.source) if run.depth else kind].append((run, used))
        order = np.concatenate(
            [run.start + used for key in sorted(steps) for run, used in steps[key]]
        )
        place = np.zeros(len(self), int)
        place[order] = range(len(order))
        loads = [(run.source, used) for run, used in steps.pop((0, "load"), [])]
        constants = [run.source[used] for run, used in steps.pop((0, "constant"))]
        operations = [
            (
                key[1],
                place[np.hstack([np.stack(run.operands)[:, used] for run, used in steps[key]])],
            )
            for key in sorted(steps)
        ]
        return FactorProgram(
            loads, np.concatenate(constants), operations, place[wanted], len(order)
        )


@dataclass(frozen=True)
class FactorProgram:
    loads: list[tuple[Var, Ints]]
    constants: Floats
    operations: list[tuple[str, Ints]]
    results: Ints
    size: int

    def inputs(self, point: Point) -> Array:
        """The elements of the graph that the factors start from."""
        parts = [take(jnp.ravel(point[var]).astype(float), used) for var, used in self.loads]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def __call__(self, inputs: Array) -> Array:
        """The factors, along the first axis. `inputs` may have trailing batch axes."""
        shape = (len(self.constants), *inputs.shape[1:])
        table = jnp.concatenate([jnp.broadcast_to(column(self.constants, inputs), shape), inputs])
        for name, operands in self.operations:
            new = OPERATIONS[name](*(take(table, rows) for rows in operands))
            table = jnp.concatenate([table, new])
        return take(table, self.results)
