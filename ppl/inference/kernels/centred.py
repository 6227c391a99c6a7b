"""Any kernel, run with some sites of shocks replaced by what they drive."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from operator import itemgetter

import jax
import jax.numpy as jnp

from ppl.analysis.centring import Centring, scaled
from ppl.analysis.recursions import unrolled
from ppl.arrays import Values
from ppl.distributions import Normal, supports
from ppl.errors import ModelError, quoted
from ppl.inference.kernels.base import Around
from ppl.inference.kernels.changed import Changed
from ppl.inference.transition import Transition
from ppl.model import graph
from ppl.model.graph import Point, Var
from ppl.model.target import Law, Site, Target, Term

MANY_ELEMENTS = 20


class Centred(Around):
    """Runs `kernel` with each `over` site replaced by what it drives: the inverse of `NonCentred`.

    For `z` in `scale * z`, that is the product. For the shocks of a linear recursion in `lax.scan`,
    it is the states, whose conditional is then sparse.
    """

    def transition(self, target: Target) -> Transition:
        changed, steps = centre(target, self.over)
        if missed := [name for name in self.over if not any(name in step.old for step in steps)]:
            raise ModelError(
                f"{quoted(missed)} cannot be centred. A site must be read only through its product "
                "with latent scales, or give each step of a linear `scan` a shock of its own."
            )

        def forward(values: Values) -> Values:
            for step in steps:
                values = values | step.forward(values)
            return {name: values[name] for name in self.over}

        def backward(values: Values) -> Values:
            for step in reversed(steps):
                values = values | Point(values).evaluate(step.old)
            return {name: values[name] for name in self.over}

        return Changed(self.kernel.transition(changed), forward, backward)


def centre(target: Target, names: Collection[str]) -> tuple[Target, list[Centring]]:
    """The target with as many of these sites centred as can be, and the steps that did it."""

    def work_out() -> tuple[Target, list[Centring]]:
        step = next(chain(_recursions(target, names), _products(target, names)), None)
        if step is None:
            return target, []
        changed, later = centre(_rewritten(target, step), set(names) - step.old.keys())
        return changed, [step, *later]

    return target.remember(("centred", frozenset(names)), work_out)


def worth_centring(target: Target, names: Collection[str]) -> list[str]:
    """The shocks of recursions, and sites under a long array of scales."""

    def is_long(name: str) -> bool:
        return target.sites[name].free_size > MANY_ELEMENTS

    long = [name for name in names if is_long(name)]
    steps = [*_recursions(target, long)]
    steps += [step for step in _products(target, long) if any(map(is_long, step.slopes.reads))]
    return [name for name in names if any(name in step.old for step in steps)]


def _recursions(target: Target, names: Collection[str]) -> Iterator[Centring]:
    for node in graph.ancestors(term.total for term in target.terms if term.total):
        if node.name == "scan":
            sites = _changeable(target, node.outputs[0].reads.intersection(names))
            if sites and (step := unrolled(target, node, sites)):
                yield step


def _products(target: Target, names: Collection[str]) -> Iterator[Centring]:
    return filter(None, (scaled(target, site) for site in _changeable(target, names)))


def _changeable(target: Target, names: Collection[str]) -> list[Site]:
    """Unbounded sites with a prior, that no bound reads, and whose terms are all in the graph."""
    bounds = jax.tree.leaves([site.support for site in target.sites.values()])
    return [
        site
        for site in target.select(names)
        if isinstance(site.support, supports.Real)
        and not any(site.name in bound.reads for bound in bounds)
        and all(term.total for term in target.touching([site.name]).terms)
        and any(term.name == site.name for term in target.touching([site.name]).terms)
    ]


def _rewritten(target: Target, step: Centring) -> Target:
    changes = {target.sites[name].value: var for name, var in step.old.items()} | step.shortcuts
    log_jacobian = graph.extend(lambda slopes: -jnp.sum(jnp.log(jnp.abs(slopes))), step.slopes)

    def rewrite(term: Term) -> Term:
        total, gaussian, law = graph.substitute((term.total, term.gaussian, term.law), changes)
        if term.name == next(iter(step.old)):
            total = graph.extend(jnp.add, total, log_jacobian)
            gaussian = gaussian and (gaussian[0], graph.extend(jnp.add, gaussian[1], log_jacobian))
        if law and term.name in step.old:
            stays = step.proportional and law.family is Normal and not (term.observed or law.weight)
            law = _stretched(law, target.sites[term.name].value, step.slopes) if stays else None
        return replace(
            term,
            reads=total.reads,
            log_density=itemgetter(total),
            cost=graph.count_operations([total]),
            gaussian=gaussian,
            law=law,
            total=total,
        )

    terms = (t if t.reads.isdisjoint(step.old) else rewrite(t) for t in target.terms)
    sites = {n: replace(s, location=None) if n in step.old else s for n, s in target.sites.items()}
    return Target(sites, tuple(terms))


def _stretched(law: Law, value: Var, slopes: Var) -> Law:
    loc, scale = law.parameters["loc"], law.parameters["scale"]
    if loc.reads or loc.value.any():
        loc = graph.extend(jnp.multiply, loc, slopes)
    scale = graph.extend(lambda scale, slopes: scale * jnp.abs(slopes), scale, slopes)
    return replace(law, parameters={"loc": loc, "scale": scale}, value=value)
