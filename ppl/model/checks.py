"""Checks of data and constants, for faults that JAX would let through in silence."""

import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ppl.arrays import Values
from ppl.distributions import supports
from ppl.errors import ModelError
from ppl.model import graph
from ppl.model.dataset import Dataset
from ppl.model.gaps import Gaps
from ppl.model.graph import Node, Point, Var
from ppl.model.lapack import guarded_jit
from ppl.model.source import Source

_INDEXES = {"gather", "scatter", "scatter-add", "dynamic_slice", "dynamic_update_slice"}
_CARRIES_INDICES = {"broadcast_in_dim", "concatenate", "convert_element_type", "reshape", "stack"}


def check_constant(
    subject: str, var: Var, domain: supports.Support, source: Source, gaps: Gaps | None = None
) -> None:
    """Refuse a value that depends on data alone and lies outside `domain`, except in `gaps`."""
    if var.reads or var.size == 0:
        return

    def excused(valid: np.ndarray) -> np.ndarray:
        if gaps is None or valid.shape[: gaps.missing.ndim] != gaps.missing.shape:
            return valid
        return (valid.T | gaps.missing.T).T

    valid, wanted = excused(np.isfinite(var.value)), "finite"
    if valid.all() or not domain.finite:
        valid, wanted = excused(np.asarray(domain.contains(var.value))), str(domain)
    if not valid.all():
        at = tuple(np.argwhere(~valid)[0].tolist())
        found = f", not {var.value[at]:.15g}" if valid.shape == var.shape else ""
        place = f" (at index {', '.join(map(str, at))})" if at else ""
        raise ModelError(f"{subject} must be {wanted}{found}{place}.{source}")


def check_observed(
    name: str, observed: Var, support: supports.Support, source: Source, gaps: Gaps | None
) -> None:
    # A bound that depends on a latent rules out nothing yet.
    unknown = [bool(var.reads) for var in jax.tree.leaves(support)]
    domain = jax.tree.map(lambda var: np.nan if var.reads else var.value, support).widened(unknown)
    check_constant(
        f"Each observation of `{name}`",
        graph.constant(gaps.data) if gaps else observed,
        domain,
        source,
        gaps,
    )


def check_indices(nodes: list[Node], dataset: Dataset) -> None:
    """Refuse constant indices that JAX would clamp or drop, and data that it would wrap around."""
    producers = {var: node for node in nodes for var in node.outputs}
    for node in nodes:
        for var, indices, size, limit in _constant_indices(node):
            if indices.size and (indices.min() < 0 or indices.max() > limit):
                worst = indices.max() if indices.max() > limit else indices.min() - size
                raise ModelError(
                    f"Index {worst} is out of range for an axis of size {size}{_of(node)}. "
                    f"Indices start at 0.{node.source}"
                )
            for negative in _wrapped(var, producers):
                _report_negative(negative, node, dataset)


def check_control_flow(nodes: list[Node], latents: dict[str, Var]) -> None:
    """Run once each `scan` or `cond` that indexes: its indices do not show in the graph."""
    values = {name: np.ones(var.shape, var.dtype) for name, var in latents.items()}
    for node in nodes:
        inside = node.nested() if node.name in ("scan", "cond") else set()
        if "while" not in inside and inside & _INDEXES and (fault := _index_fault(node, values)):
            raise ModelError(f"In a `{node.name}`, {fault.strip()}{node.source}")


def _index_fault(node: Node, values: Values) -> str | None:
    from jax.experimental import checkify

    def run(values: Values) -> Any:
        return node.apply(*Point(values).evaluate(node.inputs))

    return guarded_jit(checkify.checkify(run, errors=checkify.index_checks))(values)[0].get()


def _constant_indices(node: Node) -> Iterator[tuple[Var, Any, int, int]]:
    """For each indexed axis: the index var, its values, the size and the last valid start."""
    if node.name in ("dynamic_slice", "dynamic_update_slice"):
        shape = node.inputs[0].shape
        window = node.params.get("slice_sizes") or node.inputs[1].shape
        for var, size, width in zip(node.inputs[-len(shape) :], shape, window, strict=False):
            if not var.reads:
                yield var, var.value, size, size - width
    elif node.name == "gather" or node.name.startswith("scatter"):
        operand, var = node.inputs[:2]
        fill = node.params.get("fill_value")
        chosen_fill = isinstance(fill, float | int) and abs(fill) < 2**31 - 1
        if var.reads or chosen_fill:  # Mode "clip" is no sign of intent: `vmap` sets it.
            return
        numbers = node.params["dimension_numbers"]
        axes = getattr(numbers, "start_index_map", None) or numbers[2]
        window = node.params.get("slice_sizes", (1,) * len(operand.shape))
        for column, axis in enumerate(axes):
            size = operand.shape[axis]
            yield var, var.value[..., column], size, size - window[axis]


def _wrapped(var: Var, producers: dict[Var, Node]) -> Iterator[np.ndarray]:
    """The index arrays behind `var` in which `jax.numpy` has replaced `-k` by `size - k`."""
    node = producers.get(var)
    if node and node.name in _CARRIES_INDICES:
        for operand in node.inputs:
            yield from _wrapped(operand, producers)
    elif node and node.name == "select_n":
        test, raw, shifted = (
            node.inputs[0].value,
            node.inputs[1].value,
            producers.get(node.inputs[-1]),
        )
        if (
            shifted
            and shifted.name == "add"
            and raw.ndim
            and test.any()
            and np.all(test == (raw < 0))
        ):
            yield raw


def _report_negative(indices: np.ndarray, node: Node, dataset: Dataset) -> None:
    fault = f"holds {indices.min()}, which would count from the end{_of(node)}"
    for name, array in dataset.arrays().items():
        if array.dtype.kind in "if" and np.array_equal(array.ravel(), indices.ravel()):
            raise ModelError(
                f"`{name}` is used as an index and {fault}. If that marks a missing category, "
                f"leave those rows out.{node.source}"
            )
    warnings.warn(
        f"An index array {fault}. If that is meant, write `index % size`.{node.source}",
        stacklevel=2,
    )


def _of(node: Node) -> str:
    site = node.inputs[0].site
    return f" of `{site}`" if site else ""
