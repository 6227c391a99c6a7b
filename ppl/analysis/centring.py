"""Changes of variables that undo a non-centred spelling, so that the structure behind it shows.

A site of shocks is replaced, element for element, by what those shocks drive: their product with
some scales, or the states of a linear recursion. The site keeps its name and its var.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.layout import REARRANGED
from ppl.analysis.multipliers import multiplied
from ppl.arrays import Array, Values
from ppl.model import graph
from ppl.model.graph import Point, Var
from ppl.model.target import Site, Target

_ARITHMETIC = {"add", "add_any", "sub", "neg", "mul", "div", "dot_general", "reduce_sum"}
_POWERS = {"pow", "integer_pow", "square", "sqrt", "rsqrt", "exp", "log", "log1p"}
_ANALYTIC = {*REARRANGED, *_ARITHMETIC, *_POWERS, "logistic", "tanh"}


class Centring(NamedTuple):
    forward: Callable[[Values], Values]
    """The changed sites' new values, from the old values of all."""
    old: dict[str, Var]
    """Their old values, where the sites' vars stand for the new."""
    shortcuts: dict[Var, Var]
    """Vars of the old graph that the new values give directly."""
    slopes: Var
    """Of each new element in its old one."""
    proportional: bool = False
    """Whether that is all there is to it."""


def scaled(target: Target, site: Site) -> Centring | None:
    """For a site that others read only after it has been multiplied by scales."""
    product, slopes = multiplied(target, site)
    if not (slopes.reads and is_invertible(target, slopes)):
        return None
    return Centring(
        lambda values: {site.name: Point(values)[product]},
        {site.name: graph.extend(jnp.divide, site.value, slopes)},
        {product: site.value},
        slopes,
        proportional=True,
    )


def is_invertible(target: Target, slopes: Var) -> bool:
    """Whether no slope is 0, but by a chance of 0: each is analytic, and not 0 at one point."""
    nodes, sites = graph.ancestors([slopes]), target.select(slopes.reads)
    moved = all(v.dtype.kind == "f" for node in nodes for v in node.inputs if v.reads)
    if not moved or any(node.name not in _ANALYTIC for node in nodes):
        return False
    with np.errstate(all="ignore"):
        found = graph.substitute(slopes, {site.value: _arbitrary(site) for site in sites}).value
    return bool(np.all(np.isfinite(found) & (found != 0)))


def slope_along(var: Var, sites: Sequence[Var], directions: dict[str, np.ndarray]) -> Var:
    """The derivative of `var`, a function of the `sites`, in a constant direction."""

    def slope(values: Values) -> Array:
        moving = {name: values[name] for name in directions}
        return jax.jvp(lambda moved: Point(values | moved)[var], [moving], [directions])[1]

    return graph.extend(slope, {site.site: site for site in sites})


def _arbitrary(site: Site) -> Var:
    values = 0.5 + np.sin(np.arange(site.value.size) + len(site.name)) / 7
    return graph.constant(values.reshape(site.shape), site.value.dtype)
