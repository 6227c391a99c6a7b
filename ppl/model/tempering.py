"""A target at any temperature, which is one more site that no kernel moves."""

from dataclasses import replace

import jax.numpy as jnp

from ppl.distributions import supports
from ppl.model import graph
from ppl.model.source import Source
from ppl.model.target import Site, Target, Term

COOLNESS = "<inverse temperature>"


def temper(target: Target) -> tuple[Target, str]:
    """The target with its terms raised to a power, and the name of the site that holds it.

    Plain priors are left alone: they separate no peaks, and they keep a hot target proper.
    """
    name = COOLNESS + "'" * sum(site.startswith(COOLNESS) for site in target.sites)
    power, _ = graph.trace(lambda: graph.latent(name, (), float))
    site = Site(name, power, (), Source.here(), supports.real, start=1.0)
    terms = tuple(term if term.plain_prior else _raised(term, power) for term in target.terms)
    return Target(target.sites | {name: site}, terms), name


def is_tempered(target: Target) -> bool:
    return COOLNESS in target.sites


def _raised(term: Term, power: graph.Var) -> Term:
    gaussian = term.gaussian and graph.extend(
        lambda power, residual, constant: (jnp.sqrt(power) * residual, power * constant),
        power,
        *term.gaussian,
    )
    return replace(
        term,
        reads=term.reads | power.reads,
        log_density=lambda point: point[power] * term.log_density(point),
        gaussian=gaussian,
        integrates=None,
    )
