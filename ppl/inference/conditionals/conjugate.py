"""The conditional of a site whose prior and children are in the table of conjugate pairs."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.powers import Power, power_of
from ppl.arrays import Array, Values, to_host
from ppl.distributions import Distribution
from ppl.errors import plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.conditionals.pairs import Kind, Pair, kind_of
from ppl.inference.transition import Info
from ppl.model import graph
from ppl.model.graph import Point
from ppl.model.program import Reusable
from ppl.model.target import Law, Site, Target, Term


def prior_kind(target: Target, name: str) -> Kind | None:
    own = [term.law for term in target.terms if term.name == name and not term.observed]
    return kind_of(own[0]) if own and own[0] and not own[0].weight else None


class ConjugateConditional:
    def __init__(self, target: Target, name: str, kind: Kind) -> None:
        site = self._site = target.sites[name]
        self._kind, self._target = kind, target.touching([name])
        prior = next(term.law for term in target.terms if term.name == name)
        self._matrices = site.support.event_ndim == 2
        parts = [graph.extend(lambda law: tuple(map(jnp.asarray, kind.prior(law))), prior)]
        parts += [self._from_child(term) for term in self._target.terms if term.name != name]
        totals = graph.extend(
            lambda *all_: [sum(each, jnp.zeros(site.shape)) for each in zip(*all_, strict=True)],
            *parts,
        )
        unit = np.ones(site.shape) * (np.eye(site.shape[-1]) if self._matrices else 1)
        with np.errstate(all="ignore"):
            self._statistics = graph.substitute(totals, {site.value: graph.constant(unit)})
        self.cost = (
            graph.count_operations(self._statistics) + self._target.cost + 50.0 * site.value.size
        )
        self.description = f"conjugate, {plural(site.free_size, 'unknown')}"
        self._evaluate = Reusable(lambda values: Point(values).evaluate(self._statistics))
        self.form = kind.posterior, site.shape[len(site.shape) - site.support.event_ndim :]
        """Conditionals of one form can share a call to the sampler, which is slow to compile."""

    def log_normaliser(self, point: Point) -> Array:
        # The joint over the conditional is the same at any value. At the centre, nothing cancels.
        posterior = self._posterior(point)
        centre = jax.lax.stop_gradient(_centre(posterior) + np.zeros(self._site.shape))
        joint = self._target.log_density(point.values | {self._site.name: centre})
        return joint - jnp.sum(posterior.log_prob(centre))

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        return draw_alike([self], key, values, path, steps)

    def distribution(self, name: str, point: Point) -> Distribution:
        return self._kind.posterior(*to_host(self._evaluate(point.values)))

    def _posterior(self, point: Point) -> Distribution:
        return self._kind.posterior(*point.evaluate(self._statistics))

    def _from_child(self, term: Term) -> tuple[graph.Var, ...]:
        site, law, kind = self._site, term.law, self._kind
        name, enters = site.name, f"`{site.name}` enters `{term.name}`"
        roles = [key for key, var in law.parameters.items() if name in var.reads] if law else []
        if not law or name in law.value.reads or len(roles) != 1:
            how = "is a factor" if term.family == "factor" else "reads it in no conjugate way"
            raise refusal([name], f"{enters}, which {how}.{term.source}")
        if not (pair := kind.children.get((law.family, roles[0]))):
            fault = f"{enters} as the `{roles[0]}` of {term.family}, which its prior does not suit."
            raise refusal([name], f"{fault}{term.source}")
        power = power_of(law.parameters[roles[0]], site.value, self._matrices)
        exponent = kind.sign * pair.exponent
        wanted = f"the `{roles[0]}` of `{term.name}` must be {_describe(name, exponent, kind)}"
        if not isinstance(power, Power):
            raise refusal([name], f"{wanted}, but it passes through `{power.label}`.{power.source}")
        right = math.isclose(power.exponent, exponent) and (kind.scalable or not power.scaled)
        if not right or (power.complemented and not kind.two_sided) or _mixes(power, pair):
            raise refusal([name], f"{wanted}.{term.source}")
        return graph.extend(partial(_added_up, site, pair, power.complemented), law, power.source)


def draw_alike(
    parts: Sequence[ConjugateConditional], key: Array, values: Values, path: Values, steps: int
) -> tuple[Values, Info]:
    """`draw`, for conditionals of one `form`."""
    (posterior, event), sites = parts[0].form, [part._site for part in parts]

    def statistics(moved: Values) -> list[Array]:
        each = Point(values | moved).evaluate([part._statistics for part in parts])
        rows = ([x.reshape(-1, *event) for x in same] for same in zip(*each, strict=True))
        return list(map(jnp.concatenate, rows))

    totals = jax.vmap(statistics, axis_size=steps)(path)
    drawn = jax.lax.optimization_barrier(posterior(*totals).draw(key, totals[0].shape))
    ends = np.cumsum([site.value.size // math.prod(event) for site in sites])
    pairs = zip(sites, jnp.split(drawn, ends[:-1], axis=1), strict=True)
    finite = jnp.isfinite(drawn).reshape(steps, -1).all(1)
    return {s.name: x.reshape(steps, *s.shape) for s, x in pairs}, Info(finite, nan=~finite)


def _mixes(power: Power, pair: Pair) -> bool:
    """Whether a matrix that must be a multiple of one of the site's numbers may read several."""
    source = power.source
    return bool(pair.whole and (source.reads or np.ptp(source.value, (-2, -1)).any()))


def _added_up(
    site: Site, pair: Pair, complemented: bool, law: Law, source: Array
) -> tuple[Array, ...]:
    places, *amounts = jnp.broadcast_arrays(pair.places(law, source), *pair.statistics(law))
    weight, size = jnp.asarray(1.0 if law.weight is None else law.weight), site.value.size
    weight = weight.reshape(weight.shape + (1,) * (places.ndim - weight.ndim))
    amounts = [jnp.where((places >= 0) & (weight != 0), weight * x, 0) for x in amounts]
    if complemented:
        amounts = [jnp.where(places < size, x, y) for x, y in (amounts, amounts[::-1])]
        places = places % size
    if size == 1:
        return tuple(x.sum() for x in amounts)
    zeros, places = jnp.zeros(size), jnp.maximum(places, 0).astype(int)
    return tuple(zeros.at[places].add(x).reshape(site.shape) for x in amounts)


def _centre(posterior: Distribution) -> Array:
    """A point well inside the support. The mean of an inverse family need not exist."""
    match type(posterior).__name__, posterior.parameters:
        case "InverseGamma", {"concentration": count, "rate": total}:
            return total / count
        case "InverseWishart", {"concentration": count, "scale_matrix": total}:
            return total / count[..., None, None]
        case "Beta", _:
            return jnp.minimum(posterior.mean, 1 - jnp.finfo(posterior.mean.dtype).eps)
    return posterior.mean


def _describe(name: str, exponent: float, kind: Kind) -> str:
    power = f"`{name}`" if exponent == 1 else f"`{name} ** {exponent:g}`"
    return f"a multiple of {power}" if kind.scalable else f"{power} itself, or its elements"
