"""A target: a log density over named sites, as a sum of terms."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape, Values, is_traced
from ppl.distributions.supports import Range, Support
from ppl.errors import ModelError, NotConjugateError, quoted
from ppl.model import graph
from ppl.model.gaps import Gaps
from ppl.model.graph import Point, Var
from ppl.model.source import Source

KEY = "<key>"


@dataclass(frozen=True, eq=False)
class Site:
    """A named value: a latent, or a deterministic function of latents (with no `support`)."""

    name: str
    value: Var
    dims: tuple[str, ...]
    source: Source
    support: Support = field(default_factory=Support)
    """With a `Var` for each bound."""
    location: Var | None = None
    """The centre of the prior, for a site on the whole real line."""
    prior_draw: Var | None = None
    """For a discrete or childless site: a draw given its parents, from the words named `KEY`."""
    start: Array = None
    """Where chains start, if the model says."""
    gaps: Gaps | None = None
    """For an observed site: the missing entries, which are all that `value` holds."""

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def free_shape(self) -> Shape:
        return self.support.free_shape(self.shape)

    def free_of(self, names: Collection[str]) -> "Site":
        """The site with no bound that reads these others. Its term still enforces those."""
        support = self.support
        if not any(bound.reads & set(names) for bound in jax.tree.leaves(support)):
            return self
        support = (
            Range(*support.bounds) if not (support.discrete or support.event_ndim) else support
        )
        unknown = [
            isinstance(b, Var) and bool(b.reads & set(names)) for b in jax.tree.leaves(support)
        ]
        widened = jax.tree.map(
            lambda b: b if isinstance(b, Var) else graph.constant(b), support.widened(unknown)
        )
        return replace(self, support=widened)

    @property
    def varies(self) -> Array:
        """Which elements the support leaves free to change."""
        return self.support.varies(self.shape)

    @property
    def free_size(self) -> int:
        return math.prod(self.free_shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Law:
    """A `sample` statement in the terms of its family: a pytree of vars, or of their values."""

    family: type = field(metadata={"static": True})
    freedom: int = field(metadata={"static": True})
    """The dimension of one event."""
    parameters: dict[str, Any]
    value: Any
    residual: Any = None
    """For a Gaussian family: the value, standardised."""
    weight: Any = None
    """The power that each event's density is raised to, if not 1."""


@dataclass(frozen=True, eq=False)
class Term:
    """One summand of the log density, which depends on the sites in `reads` and no others."""

    name: str
    family: str
    source: Source
    reads: frozenset[str]
    log_density: Callable[[Point], Array]
    cost: float
    """Counted operations for one evaluation."""
    observed: bool = False
    gaussian: tuple[Var, Var] | None = None
    """`(r, c)`, where the log density is `c - |r|^2 / 2`."""
    integrates: "tuple[tuple[Site, ...], tuple[Term, ...]] | None" = None
    """For an integral: the sites that it is over, and the terms that it replaces."""
    law: Law | None = None
    total: Var | None = None
    """The log density in the graph, unless it is computed otherwise."""
    plain_prior: bool = False
    """Whether it is a latent's prior, from a family that is known to have one peak."""


@dataclass(frozen=True, eq=False)
class Target:
    """`sites` are the latents, in the order in which the model declares them."""

    sites: dict[str, Site]
    terms: tuple[Term, ...]
    derived: dict[Any, Any] = field(default_factory=dict)
    """What analysis has worked out about this target, so that it is worked out once."""

    @property
    def cost(self) -> float:
        return sum(term.cost for term in self.terms)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(term.reads for term in self.terms))

    def remember(self, key: Any, work_out: Callable[[], Any]) -> Any:
        """The result of an analysis, or its `NotConjugateError`, worked out only the first time."""
        if key not in self.derived:
            try:
                self.derived[key] = work_out()
            except NotConjugateError as error:
                self.derived[key] = str(error)
        if isinstance(self.derived[key], str):
            raise NotConjugateError(self.derived[key])
        return self.derived[key]

    def log_density(self, values: Values) -> Array:
        return add_terms(self.summands(values))

    def summands(self, values: Values) -> list[Array]:
        point = Point(values)
        return [term.log_density(point) for term in self.terms]

    def trace(self, function: Callable[[Values], Any]) -> Any:
        """A function of the sites' values as a new graph, with its constants folded."""

        def run() -> Any:
            sites = self.sites.items()
            return function({n: graph.latent(n, s.shape, s.value.dtype) for n, s in sites})

        with np.errstate(all="ignore"):
            return graph.trace(run)[0]

    def select(self, names: Iterable[str]) -> list[Site]:
        """The named sites, in the model's order."""
        names = set(names)
        if unknown := names - self.sites.keys():
            raise ModelError(
                f"There is no latent site {quoted(sorted(map(str, unknown)))} here; "
                f"there are {quoted(self.sites, most=20)}."
            )
        return [site for name, site in self.sites.items() if name in names]

    def conform(self, values: Values) -> Values:
        """For a site with missing observations, the whole array will do."""
        gaps = {name: site.gaps for name, site in self.sites.items() if site.gaps}
        values = {
            name: (x if is_traced(x) else np.asarray(x))[gaps[name].missing]
            if name in gaps and np.shape(x) == gaps[name].data.shape
            else x
            for name, x in values.items()
        }
        return conform(values, {name: site.value for name, site in self.sites.items()})

    def touching(self, names: Collection[str]) -> "Target":
        """Only the terms that read any of these sites: enough to update them given the rest."""
        return Target(self.sites, tuple(t for t in self.terms if not t.reads.isdisjoint(names)))

    def without(self, terms: Collection[Term]) -> "Target":
        return Target(self.sites, tuple(term for term in self.terms if term not in terms))

    def groups(self, names: Sequence[str]) -> list[list[str]]:
        """The named sites, split so that no term reads two groups."""
        group = {name: {name} for name in names}
        for term in self.terms:
            merged = set().union(*(group[name] for name in term.reads & group.keys()))
            group.update(dict.fromkeys(merged, merged))
        distinct = {id(members): members for members in group.values()}
        return [[name for name in names if name in members] for members in distinct.values()]

    def childless(self, names: Collection[str]) -> list[str]:
        """The named sites that have plain priors, and that only others of them depend on."""
        found, read = [], set[str]()
        for term in reversed(self.terms):
            if term.plain_prior and term.name in names and term.name not in read:
                found.append(term.name)
            else:
                read |= term.reads
        return [name for name in reversed(found) if name not in read]

    def isolates(self, names: Collection[str]) -> bool:
        """Whether the conditional of these sites is the same whatever the others are."""
        fixed = {name for name, site in self.sites.items() if not site.free_size}
        return all(term.reads <= fixed.union(names) for term in self.touching(names).terms)

    def integrate(
        self, names: Collection[str], log_integral: Callable[[Point], Array], cost: float
    ) -> "Target":
        """The marginal target: these sites leave, and the terms that read them become one."""
        sites, parts = tuple(self.select(names)), self.touching(names).terms
        reads = self.touching(names).reads - set(names)
        name = ", ".join(site.name for site in sites)
        integral = Term(
            name, "integral", sites[0].source, reads, log_integral, cost, integrates=(sites, parts)
        )
        return Target(
            {name: site.free_of(names) for name, site in self.sites.items() if name not in names},
            (*(term for term in self.terms if term not in parts), integral),
        )


def add_terms(terms: Sequence[Array]) -> Array:
    # Outside one site's support, the terms of its children may well be NaN.
    outside = reduce(operator.or_, [term == -jnp.inf for term in terms], False)
    return jnp.where(outside, -jnp.inf, sum(terms, 0.0))


def conform(values: Values, sites: Mapping[str, Var]) -> Values:
    """Values given by a user, with their sites' shapes and types. One number fills a whole site."""
    result = {}
    for name, value in values.items():
        if name not in sites:
            raise ModelError(
                f"A value is given for `{name}`, which is not one of {quoted(sites, most=20)}."
            )
        xp, var = jnp if is_traced(value) else np, sites[name]
        array = xp.asarray(value)
        if array.shape not in ((), var.shape):
            raise ModelError(
                f"`{name}` has shape {var.shape}, but its value has shape {array.shape}."
            )
        if xp is np and var.dtype.kind == "i" and np.any(array % 1 != 0):
            raise ModelError(f"`{name}` is discrete, but its value is not a whole number.")
        result[name] = xp.broadcast_to(array.astype(var.dtype), var.shape)
    return result


class Readable(dict[str, Array]):
    """Values as a user's function gets them: asking for an absent site is a clear error."""

    def __missing__(self, name: str) -> Array:
        raise ModelError(
            f"`{name}` cannot be read here; {quoted(self, most=20) or 'nothing'} can. Observed and "
            "deterministic sites are left out, as are those that are integrated out, and a "
            "conditional's own site."
        )


jax.tree_util.register_pytree_node(
    Readable, lambda values: ((dict(values),), None), lambda _, children: Readable(*children)
)
