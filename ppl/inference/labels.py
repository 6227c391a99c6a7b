"""Recognising modes that differ only in how a mixture's components are numbered."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np

from ppl.arrays import Floats
from ppl.errors import quoted

FEWEST_LABELS = 20
AGREEMENT = 0.85
"""The share of the elements whose usual labels must match, once renumbered."""


def is_relabelling(a: Floats, b: Floats, slack: Floats) -> bool:
    """Whether two vectors differ, but hold the same numbers within the `slack` of each of `a`."""
    order = np.argsort(a)
    return bool(np.any(abs(a - b) > slack) and np.all(abs(a[order] - np.sort(b)) <= slack[order]))


def switched_sites(draws: Mapping[str, np.ndarray]) -> list[str]:
    """The sites for which two chains are alike but for the order of the components."""
    labels = [name for name, x in draws.items() if x.dtype.kind == "i" and _is_renumbered(x)]
    return _reordered(draws) + labels


def _is_renumbered(labels: np.ndarray) -> bool:
    """Whether two chains group the elements alike, but give the groups other numbers."""
    x = labels.reshape(*labels.shape[:2], -1)[:16, :: max(labels.shape[1] // 50, 1), :10_000]
    values = np.unique(x)
    if x.shape[2] < FEWEST_LABELS or not 1 < len(values) <= x.shape[2] / 4:
        return False
    first, *others = np.argmax([np.sum(x == value, axis=1) for value in values], axis=0)
    for other in others:
        table = np.zeros((len(values),) * 2)
        np.add.at(table, (first, other), 1 / len(first))
        matched = min(table.max(0).sum(), table.max(1).sum())
        if matched > AGREEMENT > max(np.trace(table), table.max()) + 0.1:
            return True
    return False


def _reordered(draws: Mapping[str, np.ndarray]) -> list[str]:
    """The continuous sites, if two of their chains have the same means in another order."""
    names = [name for name, x in draws.items() if x.dtype.kind == "f"]
    if not names:
        return []
    x = np.concatenate([draws[name].reshape(*draws[name].shape[:2], -1) for name in names], axis=2)
    means, spreads = x[:16].mean(1), x[:16].std(1)
    for (a, spread), (b, other) in permutations(zip(means, spreads, strict=True), 2):
        # Among many similar elements, some order always matches: two must also be far apart.
        if np.sum(abs(a - b) > 3 * np.maximum(spread, other)) > 1 and is_relabelling(a, b, spread):
            return names
    return []


def label_switching(names: Sequence[str]) -> str:
    return (
        f"This is label switching: renumbering the components of {quoted(names)} gives the same "
        "density, so their separate summaries depend on the start. Give one site an "
        "`Ordered` prior, such as the means, or sort each draw."
    )
