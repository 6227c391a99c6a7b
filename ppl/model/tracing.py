"""Tracing a model function once, into a target and the values that it records."""

from collections.abc import Collection
from dataclasses import dataclass
from operator import itemgetter

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.distributions import supports
from ppl.errors import ModelError
from ppl.model import checks, graph
from ppl.model.dataset import Dataset
from ppl.model.masking import mask_unread
from ppl.model.outline import Outline
from ppl.model.recorder import Arrays, Recorder, Statement
from ppl.model.slips import explained
from ppl.model.target import KEY, Site, Target, Term


@dataclass(frozen=True)
class Traced:
    """A model in the precision that was in force when it was traced."""

    target: Target
    recorded: dict[str, Site]
    """The latent and deterministic sites and the missing observations, in the model's order."""
    drawn: dict[str, graph.Var]
    """The latent and observed sites."""
    names: list[str]
    """Every site that has a value."""
    statements: dict[str, Statement]
    likelihoods: dict[str, graph.Var]
    """For each observed site, the log density of each event that has not been masked."""
    outline: Outline


def trace_model(dataset: Dataset, start: Values) -> Traced:
    """Trace and check a model. Raises `ModelError` for whatever is wrong with it or its data."""
    traced = _trace(dataset, start, ())
    target = traced.target
    childless = target.select(target.childless(target.sites))
    if len(childless) < len(target.sites) and not all(site.prior_draw for site in childless):
        return _trace(dataset, start, [site.name for site in childless])
    return traced


def _trace(dataset: Dataset, start: Values, simulated: Collection[str]) -> Traced:
    statements, found = _record(dataset, {}, simulated)
    with np.errstate(all="ignore"):
        found, masked = mask_unread(statements, found)
    latents, recorded, drawn, terms = {}, {}, {}, []
    for statement, arrays in zip(statements, found, strict=True):
        name = statement.name
        if arrays.value:
            recorded[name] = _site(statement, arrays, start.get(name))
            if arrays.law and name not in masked:
                latents[name] = recorded[name]
                _check_latent(statement)
        if arrays.law:
            drawn[name] = arrays.law.value if statement.observed else arrays.value
        if arrays.log_densities:
            terms.append(_term(statement, arrays))
    names = [s.name for s in statements if s.name in recorded or s.name in drawn]
    observed = [(s, a) for s, a in zip(statements, found, strict=True) if s.observed]
    outline = Outline(
        {s.name: s.dims for s in statements if s.dims},
        dataset.coords,
        {s.name: x for s, a in observed if (x := _observations(s, a)) is not None},
    )
    return Traced(
        Target(latents, tuple(terms)),
        recorded,
        drawn,
        names,
        {s.name: s for s in statements},
        {s.name: a.log_densities for s, a in observed},
        outline,
    )


def _observations(statement: Statement, arrays: Arrays) -> np.ndarray | None:
    """None if they are computed from latents."""
    if statement.gaps:
        return statement.gaps.data
    values = arrays.law.value.value
    return values.astype(int) if values is not None and arrays.whole_support.discrete else values


def _record(
    dataset: Dataset, known: Values, simulated: Collection[str]
) -> tuple[list[Statement], list[Arrays]]:
    recorder = Recorder(dataset, known, simulated)
    with explained("The model fails on its data", dataset.advice), np.errstate(all="ignore"):
        found, nodes = graph.trace(recorder)
    pairs = [(s, a) for s, a in zip(recorder.statements, found, strict=True) if a.law]
    computed = {s.name: a.law.value.value for s, a in pairs if s.observed and not a.law.value.reads}
    if unseen := {name: x for name, x in computed.items() if np.isnan(x).any()}:
        return _record(dataset, known | unseen, simulated)  # `jax.numpy` hid these gaps.
    checks.check_indices(nodes, dataset)
    for statement, arrays in pairs:
        name, source, gaps = statement.name, statement.source, statement.gaps
        for key, parameter in arrays.law.parameters.items():
            subject = f"The `{key}` of `{name}`"
            checks.check_constant(subject, parameter, statement.domains[key], source, gaps)
        if statement.observed:
            checks.check_observed(name, arrays.law.value, arrays.whole_support, source, gaps)
    in_model = [node for node in nodes if not any(KEY in var.reads for var in node.inputs)]
    checks.check_control_flow(in_model, {s.name: a.value for s, a in pairs if a.value})
    return recorder.statements, found


def _check_latent(statement: Statement) -> None:
    if statement.atoms:
        raise ModelError(
            f"`{statement.name}` is censored but not observed, and no sampler can land on a bound. "
            "Sample the base distribution instead, and apply `jnp.clip` to the value."
            f"{statement.source}"
        )


def _site(statement: Statement, arrays: Arrays, start: Array) -> Site:
    support, gaps = arrays.support or supports.Support(), statement.gaps
    location = arrays.law.parameters.get("loc") if isinstance(support, supports.Real) else None
    if location and gaps:
        location = graph.extend(gaps.select, location)
    name, dims, source = statement.name, statement.dims, statement.source
    return Site(name, arrays.value, dims, source, support, location, arrays.draw, start, gaps)


def _term(statement: Statement, arrays: Arrays) -> Term:
    total, law, gaussian = graph.extend(jnp.sum, arrays.log_densities), arrays.law, None
    # If an observed value reads latents, a narrower support is a condition on them.
    bounded = statement.observed and law.value.reads and arrays.whole_support != supports.real
    if arrays.normalisers and not bounded:
        gaussian = arrays.residual, graph.extend(jnp.sum, arrays.normalisers)
    return Term(
        statement.name,
        statement.family,
        statement.source,
        total.reads,
        itemgetter(total),
        graph.count_operations([total]),
        observed=statement.observed,
        gaussian=gaussian,
        law=law,
        total=total,
        plain_prior=not (statement.observed or statement.rugged),
    )
