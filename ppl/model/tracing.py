"""Tracing a model function once, into a target and the values that it records."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape, Values
from ppl.distributions import supports
from ppl.distributions.base import Distribution, Gaussian, is_gaussian, restrict
from ppl.keys import as_key
from ppl.model import checks, graph
from ppl.model.data import Dataset
from ppl.model.primitives import Run
from ppl.model.slips import explained
from ppl.model.source import Source
from ppl.model.target import KEY, Site, Target, Term


@dataclass(frozen=True)
class Traced:
    """A model in the precision that was in force when it was traced."""

    target: Target
    recorded: dict[str, Site]
    """The latent and deterministic sites, in the model's order."""
    drawn: dict[str, graph.Var]
    """The latent and observed sites."""
    names: list[str]
    """Every site that has a value."""


@dataclass(frozen=True)
class _Statement:
    name: str
    dims: tuple[str, ...]
    source: Source
    family: str
    domains: dict[str, supports.Support]
    rugged: bool


class _Recorder(Run):
    """Notes each statement, with the traced arrays that describe it."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.statements: list[_Statement] = []
        self._arrays: list[dict[str, Any]] = []

    def __call__(self) -> list[dict[str, Any]]:
        self.call()
        return self._arrays

    def sample(self, distribution: Distribution, shape: Shape, obs: Array | None) -> Array:
        support = distribution.support
        result = obs
        if obs is None:
            checks.check_latent(self.name, distribution, self.source)
            result = graph.latent(self.name, shape, int if support.discrete else float)
        # As floats, a large count cannot wrap around in 32 bits.
        value = jnp.asarray(result.astype(float))  # type: ignore[union-attr]
        log_density = jnp.asarray(distribution.log_prob(value))
        if log_density.shape != shape[: log_density.ndim]:
            raise self.error(f"has shape {shape}, but its density has shape {log_density.shape}")
        if type(distribution).log_prob is not Distribution.log_prob:
            log_density = restrict(log_density, support.contains(value))
        arrays = {
            "value" if obs is None else "observed": result if obs is None else value,
            "support": support,
            "parameters": distribution.parameters,
            "log_density": jnp.sum(log_density),
        }
        if isinstance(distribution, Gaussian) and is_gaussian(distribution):
            normalisers = jnp.broadcast_to(distribution.log_normaliser(value), log_density.shape)
            arrays["gaussian"] = distribution.standardise(value), jnp.sum(normalisers)
        if obs is None and support.discrete and distribution.drawable:
            arrays["prior_draw"] = distribution.draw(as_key(graph.latent(KEY, (2,), "u4")), shape)
        self._note(type(distribution).__name__, arrays, distribution.domains, distribution.rugged)
        return result

    def deterministic(self, value: Array) -> None:
        self._note("deterministic", {"value": value}, {})

    def factor(self, log_weight: Array) -> None:
        self._note("factor", {"log_density": log_weight}, {})

    def _note(
        self, family: str, arrays: dict[str, Any], domains: dict[str, Any], rugged: bool = True
    ) -> None:
        statement = _Statement(self.name, self.dims, self.source, family, domains, rugged)
        self.statements.append(statement)
        self._arrays.append(arrays)


def trace_model(dataset: Dataset, start: Values) -> Traced:
    """Trace and check a model. Raises `ModelError` for whatever is wrong with it or its data."""
    recorder = _Recorder(dataset)
    with explained("The model fails on its data"), np.errstate(all="ignore"):
        described, nodes = graph.trace(recorder)
    checks.check_indices(nodes, dataset)
    latents, recorded, drawn, terms = {}, {}, {}, []
    for statement, found in zip(recorder.statements, described, strict=True):
        name, source = statement.name, statement.source
        for key, parameter in found.get("parameters", {}).items():
            subject = f"The `{key}` of `{name}`"
            checks.check_constant(subject, parameter, statement.domains[key], source)
        if "observed" in found:
            checks.check_observed(name, found["observed"], found["support"], source)
            if found["observed"].reads and not isinstance(found["support"], supports.Real):
                found.pop("gaussian", None)  # The support is then a condition on the latents.
        if "value" in found:
            recorded[name] = _site(statement, found, start.get(name))
            if "support" in found:
                latents[name] = recorded[name]
        if "support" in found:
            drawn[name] = found.get("value") or found["observed"]
        if "log_density" in found:
            terms.append(_term(statement, found))
    in_model = [node for node in nodes if not any(KEY in var.reads for var in node.inputs)]
    checks.check_control_flow(in_model, {name: site.value for name, site in latents.items()})
    names = [s.name for s in recorder.statements if s.name in recorded or s.name in drawn]
    return Traced(Target(latents, tuple(terms)), recorded, drawn, names)


def _site(statement: _Statement, found: dict[str, Any], start: Array) -> Site:
    support = found.get("support", supports.Support())
    location = found["parameters"].get("loc") if isinstance(support, supports.Real) else None
    name, dims, source = statement.name, statement.dims, statement.source
    return Site(
        name, found["value"], dims, source, support, location, found.get("prior_draw"), start
    )


def _term(statement: _Statement, found: dict[str, Any]) -> Term:
    log_density = found["log_density"]
    return Term(
        statement.name,
        statement.family,
        statement.source,
        log_density.reads,
        itemgetter(log_density),
        graph.count_operations([log_density]),
        observed="observed" in found,
        gaussian=found.get("gaussian"),
        plain_prior="value" in found and not statement.rugged,
    )
