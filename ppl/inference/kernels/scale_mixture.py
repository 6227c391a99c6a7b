"""Any kernel, run with Laplace priors written as normals with a variance for each element."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.distributions import Laplace, Normal, supports
from ppl.errors import ModelError
from ppl.inference.kernels.base import Around
from ppl.inference.transition import Run, Transition, Tuning, merge_steps
from ppl.model import graph
from ppl.model.graph import Point
from ppl.model.target import Law, Site, Target, Term


class ScaleMixture(Around):
    """Runs `kernel` with the Laplace prior of each `over` site made normal, by hidden variances.

    Those are drawn exactly before each step, and forgotten after it.
    """

    def transition(self, target: Target) -> Transition:
        laws = laplace_priors(target, self.over)
        for site in target.select(self.over):
            if site.name not in laws:
                raise ModelError(f"`{site.name}` does not have a plain Laplace prior.{site.source}")
        return _Mixed(self.kernel.transition(given_variances(target, self.over)), laws)


def laplace_priors(target: Target, names: Collection[str]) -> dict[str, Law]:
    laws = {t.name: t.law for t in target.terms if t.name in names and t.law and not t.observed}
    return {name: law for name, law in laws.items() if law.family is Laplace and not law.weight}


def given_variances(target: Target, names: Collection[str]) -> Target:
    """A standard Laplace variable is a normal one whose variance is exponential, with mean 2."""
    laws, sites = laplace_priors(target, names), dict(target.sites)

    def as_normal(term: Term) -> Term:
        def parts(law: Law, variance: Array) -> Any:
            normal = Normal(law.parameters["loc"], law.parameters["scale"] * jnp.sqrt(variance))
            residual, constant = normal.standardise(law.value), jnp.sum(normal.log_normaliser(0))
            new = Law(Normal, 1, normal.parameters, law.value, residual)
            return new, (residual, constant), constant - jnp.sum(residual**2) / 2

        name, shape = _hidden(term.name), sites[term.name].shape
        variance = graph.trace(partial(graph.latent, name, shape, float))[0]
        sites[name] = Site(name, variance, (), term.source, supports.real, start=1.0)
        law, gaussian, total = graph.extend(parts, term.law, variance)
        changed = {"law": law, "gaussian": gaussian, "total": total, "reads": total.reads}
        return replace(term, family="Normal", log_density=itemgetter(total), **changed)

    def work_out() -> Target:
        return Target(sites, tuple(as_normal(t) if t.name in laws else t for t in target.terms))

    return target.remember(("given variances", frozenset(names)), work_out)


def _hidden(name: str) -> str:
    return f"<variances of {name}>"


class _Mixed(Transition):
    def __init__(self, inner: Transition, laws: dict[str, Law]) -> None:
        self.inner, self.laws, self.updates = inner, laws, inner.updates
        self.uneven, self.cost = inner.uneven, inner.cost

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        def step(state: Any, keys: Array) -> tuple[Any, Any]:
            laws = zip(keys, Point(state[0]).evaluate(self.laws).items(), strict=False)
            hidden = {_hidden(name): _draw_variances(key, law) for key, (name, law) in laws}
            run = self.inner.advance(keys[-1], state[0] | hidden, state[1], 1, adapting)
            return (state[0] | run.end, run.tunings), (run.end, run.infos)

        keys = jax.random.split(key, (steps, len(self.laws) + 1))
        (values, tunings), (path, infos) = jax.lax.scan(step, (values, tunings), keys)
        return Run(path, {name: values[name] for name in path}, tunings, merge_steps(infos))


def _draw_variances(key: Array, law: Law) -> Array:
    """Each is the reciprocal of an inverse Gaussian, in a form that holds at a distance of 0."""
    distance = jnp.abs(law.value - law.parameters["loc"]) / law.parameters["scale"]
    level, chance = jax.random.uniform(key, (2, *distance.shape))
    half = jax.lax.erf_inv(level) ** 2  # Half a chi-square.
    larger = distance + half + jnp.sqrt(half * (half + 2 * distance))
    return jnp.where(chance * (larger + distance) <= larger, larger, distance**2 / larger)
