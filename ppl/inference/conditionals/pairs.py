"""The table of conjugate pairs: for each kind of prior, the children that keep its form.

An entry is for one parameter of one family. It gives what each event of the child adds to the
posterior's statistics, from the child's `Law` with the site set to 1, or to the identity.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl import distributions as dist
from ppl.arrays import Array
from ppl.distributions.special import pick
from ppl.model.target import Law


class Pair(NamedTuple):
    exponent: float
    """The power of the site that the parameter must be."""
    statistics: Callable[[Law], tuple[Array, ...]]
    places: Callable[[Law, Array], Array] = lambda law, source: source
    """The site's elements that they go to, from those that the parameter's elements read."""
    whole: int = 0
    """Trailing axes of the parameter that must share one element of a scalar site."""


Children = dict[tuple[Any, str], Pair]
"""By family and parameter."""


class Kind(NamedTuple):
    prior: Callable[[Law], tuple[Array, ...]]
    """The prior's own statistics."""
    posterior: Callable[..., dist.Distribution]
    children: Children
    sign: int = 1
    """-1 where the children's exponents are those of the site's inverse."""
    scalable: bool = False
    """Whether a parameter may be a multiple of the site."""
    two_sided: bool = False
    """Whether a parameter may be `1 - site`, for which the two statistics swap."""


def _squares(law: Law) -> tuple[Array, Array]:
    event = tuple(range(-law.family.event_ndim, 0))  # type: ignore[attr-defined]
    return law.freedom / 2, jnp.sum(law.residual**2, event) / 2


def _scatter(law: Law) -> tuple[Array, Array]:
    return 1.0, law.residual[..., None] * law.residual[..., None, :]


def _no_failures(pair: Pair) -> Pair:
    return pair._replace(statistics=lambda law: (*pair.statistics(law), 0.0))


def _transitions(law: Law, source: Array) -> Array:
    states, path = source.shape[-1], law.value.astype(int)
    return pick(source.reshape(*source.shape[:-2], 1, -1), states * path[..., :-1] + path[..., 1:])


def _get(*names: str) -> Callable[[Law], tuple[Array, ...]]:
    return lambda law: tuple(law.parameters[name] for name in names)


def _rate(law: Law) -> Array:
    return law.parameters["rate"]


_SCALED = dist.Normal, dist.LogNormal, dist.GaussianRandomWalk, dist.AR, dist.ICAR
_MATRICES = {"precision_matrix": 1, "covariance_matrix": -1, "scale_tril": -0.5}
_OF_GAMMA: Children = {
    (dist.Poisson, "rate"): Pair(1, lambda law: (law.value, _rate(law))),
    (dist.Exponential, "rate"): Pair(1, lambda law: (1.0, _rate(law) * law.value)),
    (dist.Gamma, "rate"): Pair(
        1, lambda law: (law.parameters["concentration"], _rate(law) * law.value)
    ),
    (dist.InverseGamma, "rate"): Pair(
        1, lambda law: (law.parameters["concentration"], _rate(law) / law.value)
    ),
    (dist.HalfNormal, "scale"): Pair(
        -0.5, lambda law: (0.5, (law.value / law.parameters["scale"]) ** 2 / 2)
    ),
    (dist.Laplace, "scale"): Pair(
        -1, lambda law: (1.0, abs(law.value - law.parameters["loc"]) / law.parameters["scale"])
    ),
    **{(family, "scale"): Pair(-0.5, _squares) for family in _SCALED},
    **{
        (dist.MultivariateNormal, name): Pair(power, _squares, lambda _, s: s[..., 0, 0], whole=2)
        for name, power in _MATRICES.items()
    },
}
_OF_DIRICHLET: Children = {
    (dist.Categorical, "probs"): Pair(
        1, lambda _: (1.0,), lambda law, s: pick(s, law.value - law.parameters["low"])
    ),
    (dist.Multinomial, "probs"): Pair(1, lambda law: (law.value,)),
    (dist.MarkovChain, "initial"): Pair(
        1, lambda _: (1.0,), lambda law, s: pick(s, law.value[..., 0])
    ),
    (dist.MarkovChain, "transition"): Pair(1, lambda _: (1.0,), _transitions),
}
_OF_BETA: Children = {
    (dist.Bernoulli, "probs"): Pair(1, lambda law: (law.value, 1 - law.value)),
    (dist.Binomial, "probs"): Pair(
        1, lambda law: (law.value, law.parameters["total_count"] - law.value)
    ),
    (dist.Geometric, "probs"): Pair(1, lambda law: (1.0, law.value)),
    **{child: _no_failures(pair) for child, pair in _OF_DIRICHLET.items()},
}
_OF_WISHART: Children = {
    (dist.MultivariateNormal, name): Pair(power, _scatter) for name, power in _MATRICES.items()
}


def _matrix_prior(name: str) -> Callable[[Law], tuple[Array, ...]]:
    def statistics(law: Law) -> tuple[Array, ...]:
        prior = law.family(**law.parameters)
        return prior.concentration[..., None, None], getattr(prior, name)

    return statistics


KINDS: dict[type, Kind] = {
    dist.Gamma: Kind(_get("concentration", "rate"), dist.Gamma, _OF_GAMMA, scalable=True),
    dist.Exponential: Kind(lambda law: (1.0, _rate(law)), dist.Gamma, _OF_GAMMA, scalable=True),
    dist.Chi2: Kind(
        lambda law: (law.parameters["df"] / 2, 0.5), dist.Gamma, _OF_GAMMA, scalable=True
    ),
    dist.InverseGamma: Kind(_get("concentration", "rate"), dist.InverseGamma, _OF_GAMMA, -1, True),
    dist.Beta: Kind(_get("concentration1", "concentration0"), dist.Beta, _OF_BETA, two_sided=True),
    dist.Dirichlet: Kind(_get("concentration"), dist.Dirichlet, _OF_DIRICHLET),
    dist.Wishart: Kind(
        _matrix_prior("rate_matrix"),
        lambda count, total: dist.Wishart(count[..., 0, 0], rate_matrix=total),
        _OF_WISHART,
        scalable=True,
    ),
    dist.InverseWishart: Kind(
        _matrix_prior("scale_matrix"),
        lambda count, total: dist.InverseWishart(count[..., 0, 0], total),
        _OF_WISHART,
        sign=-1,
        scalable=True,
    ),
}


def kind_of(prior: Law) -> Kind | None:
    if prior.family is dist.Uniform:
        low, high = prior.parameters["low"], prior.parameters["high"]
        unit = not (low.reads or high.reads) and np.all(low.value == 0) and np.all(high.value == 1)
        return KINDS[dist.Beta]._replace(prior=lambda _: (1.0, 1.0)) if unit else None
    return KINDS.get(prior.family)
