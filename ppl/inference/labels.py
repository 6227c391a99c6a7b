"""Recognising modes that differ only in how a mixture's components are numbered."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.arrays import Floats
from ppl.errors import quoted


def is_relabelling(a: Floats, b: Floats, slack: Floats) -> bool:
    """Whether two vectors differ, but hold the same numbers within the `slack` of each of `a`."""
    order = np.argsort(a)
    return bool(np.any(abs(a - b) > slack) and np.all(abs(a[order] - np.sort(b)) <= slack[order]))


def switched_sites(draws: Mapping[str, np.ndarray]) -> list[str]:
    """The continuous sites, if two of their chains have the same means in another order."""
    names = [name for name, x in draws.items() if x.dtype.kind == "f"]
    if not names:
        return []
    x = np.concatenate([draws[name].reshape(*draws[name].shape[:2], -1) for name in names], axis=2)
    means, spreads = x[:16].mean(1), x[:16].std(1)
    pairs = ((a, b, spread) for a, spread in zip(means, spreads, strict=True) for b in means)
    swapped = any(is_relabelling(a, b, s) and np.any(abs(a - b) > 3 * s) for a, b, s in pairs)
    return names if swapped else []


def label_switching(names: Sequence[str]) -> str:
    return (
        f"This is label switching: renumbering the components of {quoted(names)} gives the same "
        "density, so their separate summaries depend on the start. Give one site an "
        "`Ordered` prior, such as the means, or sort each draw."
    )
