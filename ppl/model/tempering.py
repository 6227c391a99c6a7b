"""A target at any temperature, which is one more site that no kernel moves."""

from collections.abc import Collection
from dataclasses import replace

import jax.numpy as jnp

from ppl.distributions import supports
from ppl.model import graph
from ppl.model.source import Source
from ppl.model.target import Site, Target, Term

COOLNESS = "<inverse temperature>"


def temper(target: Target, sites: Collection[str]) -> tuple[Target, str]:
    """The target with its terms raised to a power, and the name of the site that holds it.

    The plain priors of `sites` are left alone: they have one peak, and keep a hot target proper.
    """
    name = COOLNESS + "'" * sum(site.startswith(COOLNESS) for site in target.sites)
    power, _ = graph.trace(lambda: graph.latent(name, (), float))
    site = Site(name, power, (), Source.here(), supports.real, start=1.0)
    terms = tuple(
        term if term.plain_prior and term.name in sites else _raised(term, power)
        for term in target.terms
    )
    return Target(target.sites | {name: site}, terms), name


def is_tempered(target: Target) -> bool:
    return COOLNESS in target.sites


def _raised(term: Term, power: graph.Var) -> Term:
    gaussian = term.gaussian and graph.extend(
        lambda power, residual, constant: (jnp.sqrt(power) * residual, power * constant),
        power,
        *term.gaussian,
    )
    law = term.law
    if law:
        law = replace(
            law, weight=graph.extend(jnp.multiply, power, law.weight) if law.weight else power
        )
    return replace(
        term,
        reads=term.reads | power.reads,
        log_density=lambda point: point[power] * term.log_density(point),
        gaussian=gaussian,
        integrates=None,
        law=law,
        total=term.total and graph.extend(jnp.multiply, power, term.total),
    )
