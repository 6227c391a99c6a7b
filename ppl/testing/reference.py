"""Posterior draws that owe nothing to the kernel under test."""

import itertools
import math
import warnings
from collections.abc import Iterator

import jax
import numpy as np
import scipy

from ppl.api.infer import infer
from ppl.api.model import Model
from ppl.arrays import Array, Values
from ppl.errors import ConvergenceWarning, ModelError
from ppl.inference import NUTS, Cycle, Kernel, Repeat, Slice, Tempered
from ppl.inference.diagnostics import MAX_RHAT, Origin, diagnose
from ppl.keys import key_data
from ppl.model.graph import Point
from ppl.model.program import Program
from ppl.model.simulation import prior_recipe
from ppl.model.target import Site

BATCH, MAX_BATCHES, MAX_NUMBERS = 2000, 15, 200_000
LEAST_EFFECTIVE = 400  # Prior draws in a group. Resampling is biased by about the inverse of this.
CHAINS = 4


def simulated(model: Model, shape: tuple[int, int], rng: np.random.Generator) -> Values | None:
    """Independent groups of prior draws, resampled by their likelihood, if that can be done."""
    target, (groups, length) = model.target, shape
    observed = {name: var for name, var in model.traced.drawn.items() if name not in target.sites}
    if any(var.reads for var in observed.values()) or any(s.gaps for s in target.sites.values()):
        return None
    data = {name: var.value for name, var in observed.items()}

    def draw(words: Array) -> tuple[Values, Array]:
        values = recipe.evaluate(words, data).values
        point = Point({name: values[name] for name in target.sites})
        return point.values, sum((t.log_density(point) for t in target.terms if t.observed), 0.0)

    count = max(MAX_NUMBERS // sum(var.size for var in model.traced.drawn.values()), length)
    count = min(count, BATCH) if observed else length
    try:
        recipe = prior_recipe(model.dataset, data)
    except ModelError:
        return None
    program = Program(jax.vmap(draw), key_data(rng, count))

    def resample() -> Values | None:
        batches = []
        for _ in range(MAX_BATCHES):
            batches.append(program(key_data(rng, count)))
            values, log_weights = jax.tree.map(lambda *x: np.concatenate(x), *batches)
            if not observed:
                return values
            with np.errstate(all="ignore"):
                weights = scipy.special.softmax(
                    np.where(np.isnan(log_weights), -np.inf, log_weights)
                )
            if weights @ weights < 1 / LEAST_EFFECTIVE:
                rows = rng.choice(len(weights), length, p=weights)
                return {name: x[rows] for name, x in values.items()}
        return None

    parts = list(itertools.takewhile(bool, (resample() for _ in range(groups))))
    return jax.tree.map(lambda *x: np.stack(x), *parts) if len(parts) == groups else None


def sampled(
    model: Model, tested: Kernel, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Values, Kernel]:
    """Stretches of the chains of the first other sampler that converges, and that sampler."""
    names, total = list(model.target.sites), math.prod(shape)
    sites = [site for site in model.target.sites.values() if site.free_size]
    continuous = [site for site in sites if not site.support.discrete]
    for kernel in _samplers(sites, tested):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seed, draws = int(rng.integers(2**63)), max(total // CHAINS, 1024)
            fit = infer(
                model, kernel, chains=CHAINS, draws=draws, keep=names, seed=seed, progress=False
            )
        origins = {
            site.name: Origin(fit.draws[site.name][:, 0], site.varies) for site in continuous
        }
        diagnosis = diagnose(fit.draws, origins)
        diverged = any(figures["divergences"] for figures in fit.stats.values())
        if not diverged and not diagnosis.failing(20 * shape[0], MAX_RHAT):
            step = draws * CHAINS // total
            return {
                n: x[:, ::step][:, : total // CHAINS].reshape(*shape, *x.shape[2:])
                for n, x in fit.draws.items()
            }, fit.plan
    raise RuntimeError(
        "The kernel cannot be checked on this model: it cannot be simulated given its data, and no "
        "other sampler converged on it. Try a smaller model of the same form, with fewer data."
    )


def _samplers(sites: list[Site], tested: Kernel) -> Iterator[Kernel | None]:
    names, size = [site.name for site in sites], sum(site.free_size for site in sites)
    slices = Cycle(Slice(*names, elementwise=True), Repeat(Slice(*names), min(2 * size, 40)))
    methods = " ".join(line.method for line in tested.lines())
    continuous = [site.name for site in sites if not site.support.discrete]
    general: list[Kernel] = [NUTS(*continuous), slices] if continuous else [slices]
    if "Tempered" in methods:  # It is meant to reach modes that the others would miss.
        yield Tempered(Repeat(Slice(*names, elementwise=True), 2))
    yield from reversed(general) if "NUTS" in methods else general
    yield None
