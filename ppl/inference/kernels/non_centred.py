"""Any kernel, run with some sites written as `loc + scale * noise`."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.distributions import supports
from ppl.errors import ModelError
from ppl.inference.kernels.base import Around
from ppl.inference.kernels.changed import Changed
from ppl.inference.transition import Transition
from ppl.model import graph
from ppl.model.graph import Point, Var
from ppl.model.target import Target, Term


class NonCentred(Around):
    """Runs `kernel` with each `over` site replaced by `(site - loc) / scale`, from its prior.

    A move of that `loc` or `scale` then carries the site along.
    """

    def transition(self, target: Target) -> Transition:
        frames = {}
        for site in target.select(self.over):
            if not (frame := frame_of(target, site.name)):
                raise ModelError(
                    f"`{site.name}` cannot be non-centred: it needs a prior with a `scale`, on the "
                    f"real or the positive numbers, that is not integrated out.{site.source}"
                )
            frames[site.name] = frame

        def backward(values: Values) -> Values:
            natural = _natural(frames, values).values
            return {name: natural[name] for name in frames}

        inner = self.kernel.transition(_in_noise(target, frames))
        return Changed(inner, partial(_noise, frames), backward)


class Frame(NamedTuple):
    loc: Var
    scale: Var


Frames = dict[str, Frame]
"""In the model's order, so that each reads only the sites before it."""


def frame_of(target: Target, name: str) -> Frame | None:
    """The location and scale of a site's prior, if they map its support on to itself."""
    support = target.sites[name].support
    law = next((t.law for t in target.terms if t.name == name and not t.observed), None)
    if not law or law.freedom != 1 or "scale" not in law.parameters:
        return None
    scale, zero = law.parameters["scale"], graph.constant(0.0)
    if isinstance(support, supports.Real):
        return Frame(law.parameters.get("loc", zero), scale)
    if isinstance(support, supports.GreaterThan) and "loc" not in law.parameters:
        return None if support.low.reads or np.any(support.low.value) else Frame(zero, scale)
    return None


def _noise(frames: Frames, values: Values) -> Values:
    point = Point(values)
    return {
        name: (values[name] - point[loc]) / point[scale] for name, (loc, scale) in frames.items()
    }


def _natural(frames: Frames, values: Values) -> Point:
    point = Point(dict(values))
    for name, (loc, scale) in frames.items():
        point.values[name] = point[loc] + point[scale] * values[name]
    return point


def _in_noise(target: Target, frames: Frames) -> Target:
    def log_density(term: Term, point: Point) -> Array:
        natural = _natural(frames, point.values)
        if term.name not in frames:
            return term.log_density(natural)
        slopes = jnp.broadcast_to(natural[frames[term.name].scale], point.values[term.name].shape)
        return term.log_density(natural) + jnp.sum(jnp.log(slopes))

    def rewritten(term: Term) -> Term:
        reads = term.reads
        for name, (loc, scale) in reversed(frames.items()):
            reads |= loc.reads | scale.reads if name in reads else set()
        changed = partial(log_density, term)
        return Term(term.name, term.family, term.source, reads, changed, term.cost, term.observed)

    terms = (t if t.reads.isdisjoint(frames) else rewritten(t) for t in target.terms)
    sites = {
        name: replace(site, location=None) if name in frames else site.free_of(frames)
        for name, site in target.sites.items()
    }
    return Target(sites, tuple(terms))
