"""Effective draws a second on the examples with discrete latents, beside JAGS.

    taskset -c 0 python beside_jags.py [change_point occupancy spike_and_slab ising]

`ppl` runs each example as it stands; JAGS gets the same posterior in a form that suits it. Only
sampling is timed. Without `taskset`, `ppl` uses every core and JAGS one. The rate is the least
bulk ESS over the scalars that are uncertain in both runs. The gap is the largest of many, so 3
standard errors or so are to be expected.
"""

import runpy
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ppl
import pyjags
from arviz_stats.base import array_stats
from numpy.typing import NDArray

from common import Arrays

EXAMPLES = Path(__file__).parents[1] / "examples"
CHAINS, BURN_IN = 4, 500
CERTAIN, MOST_ELEMENTS = 0.95, 200

type Example = dict[str, Any]
"""The module-level names of an example."""
type Program = tuple[str, dict[str, Any]]
"""A JAGS model's body, and its data."""


def change_point(example: Example) -> Program:
    """The zeros trick on running totals, which spares JAGS a pass over the years.

    That is over 20 times as fast as conjugate rates with a node for each year. The 1000 keeps the
    Poisson mean positive.
    """
    year, before = example["year"], np.append(0, example["disasters"].cumsum())
    code = f"""
        early ~ dgamma(1, 0.5); late ~ dgamma(1, 0.5)
        u ~ dunif(0, {len(year)}); k <- trunc(u); change <- {year[0]} + k; n <- before[k + 1]
        expected <- k * early + ({len(year)} - k) * late
        zero ~ dpois(1000 + expected - n * log(early) - ({before[-1]} - n) * log(late))"""
    return code, {"before": before, "zero": 0}


def occupancy(example: Example) -> Program:
    """Visits are summed, `z` is given where there was a sighting, and `p` is conjugate."""
    code = """
        a ~ dnorm(0, 1 / 4); b ~ dnorm(0, 1 / 4); p ~ dbeta(1, 1)
        for (i in 1:length(forest)) {
            logit(psi[i]) <- a + b * forest[i]; z[i] ~ dbern(psi[i])
            sightings[i] ~ dbin(p, visits * z[i])
        }"""
    sightings = example["y"].sum(1)
    data = {"sightings": sightings, "z": np.ma.masked_equal(np.sign(sightings), 0)}
    return code, data | {name: example[name] for name in ("forest", "visits")}


def spike_and_slab(example: Example) -> Program:
    """A QR factorisation reduces the rows to one for each column and a sum of squares."""
    n, p = example["X"].shape
    code = f"""
        share ~ dbeta(1, 1); precision ~ dgamma(1, 1)
        for (j in 1:{p}) {{
            included[j] ~ dbern(share); beta[j] ~ dnorm(0, 1); effect[j] <- included[j] * beta[j]
        }}
        for (i in 1:{p}) {{ y[i] ~ dnorm(inprod(X[i, i:{p}], effect[i:{p}]), precision) }}
        rss ~ dgamma({(n - p) / 2}, precision / 2)"""
    r = np.linalg.qr(np.column_stack([example["X"], example["y"]]), mode="r")
    return code, {"X": r[:p, :p], "y": r[:p, p], "rss": r[p, p] ** 2}


def ising(example: Example) -> Program:
    """Each edge is an observed 1, likelier if its ends agree. A pixel's datum is in its prior."""
    code = """
        for (i in 1:length(chance)) { z[i] ~ dbern(chance[i]) }
        for (e in 1:length(one)) { one[e] ~ dbern(ifelse(z[head[e]] == z[tail[e]], 1, penalty)) }"""
    y = example["y"]
    pixel = 1 + np.arange(y.size).reshape(y.shape)
    head, tail = np.append(pixel[1:], pixel[:, 1:]), np.append(pixel[:-1], pixel[:, :-1])
    chance = 1 / (1 + np.exp((0.5 - y.ravel()) / example["noise"] ** 2))
    edges = {"head": head, "tail": tail, "one": np.ones(len(head))}
    return code, edges | {"chance": chance, "penalty": np.exp(-example["coupling"])}


@dataclass(frozen=True)
class Case:
    """Draws are per chain, and chosen so that each side samples for a few seconds."""

    program: Callable[[Example], Program]
    ppl_draws: int
    jags_draws: int


CASES = {
    case.program.__name__: case
    for case in (
        Case(change_point, 300_000, 200_000),
        Case(occupancy, 40_000, 6000),
        Case(spike_and_slab, 4000, 10_000),
        Case(ising, 5000, 1500),
    )
}


def jags(case: Case, example: Example, sites: list[str]) -> tuple[Arrays, float]:
    code, data = case.program(example)
    for module in ("basemod", "bugs", "glm"):
        pyjags.load_module(module)  # The samplers of later modules take precedence.
    # The glm module's generic sampler does better on the logistic regression.
    pyjags.console.Console.setFactoryActive(
        "glm::Holmes-Held", pyjags.console.SAMPLER_FACTORY, False
    )
    model = pyjags.Model(
        f"model {{\n{code}\n}}", data=data, chains=CHAINS, adapt=BURN_IN, progress_bar=False, seed=1
    )
    model.update(BURN_IN)
    start = time.perf_counter()
    raw = model.sample(case.jags_draws, sites)
    seconds = time.perf_counter() - start
    return {name: np.moveaxis(np.asarray(x), (-1, -2), (0, 1)) for name, x in raw.items()}, seconds


def elements(draws: NDArray[Any]) -> NDArray[Any]:
    """A site's draws with the shape (element, chain, draw)."""
    return np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)


def uncertain(site: NDArray[Any]) -> NDArray[np.bool_]:
    """Which elements are not nearly always at one value, where ESS rests on a few rare moves."""
    return np.array([np.unique(x, return_counts=True)[1].max() < CERTAIN * x.size for x in site])


def spread(chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The indices of the chosen elements, thinned evenly if there are too many."""
    indices = np.flatnonzero(chosen)
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), MOST_ELEMENTS), dtype=int)]


def compare(ours: Arrays, theirs: Arrays) -> tuple[float, float, float]:
    """Each side's least ESS, and the largest gap between their means in standard errors."""
    sizes, gaps = [], []
    for name in ours:
        a, b = elements(ours[name]), elements(theirs[name])
        in_a, in_b = uncertain(a), uncertain(b)
        for i in spread(in_a & in_b):
            sizes.append([array_stats.ess(x[i].astype(float), method="bulk") for x in (a, b)])
        # An element that is stuck on one side alone must show up as a disagreement.
        for i in spread(in_a | in_b):
            error = np.hypot(*(array_stats.mcse(x[i].astype(float)) for x in (a, b)))
            gaps.append(abs(a[i].mean() - b[i].mean()) / error)
    return *np.min(sizes, axis=0), np.max(gaps)


def main() -> None:
    if unknown := set(sys.argv[1:]) - CASES.keys():
        sys.exit(f"No model named {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}.")
    for name in sys.argv[1:] or CASES:
        case, example = CASES[name], runpy.run_path(str(EXAMPLES / f"{name}.py"))
        model = example["model"]
        fit = ppl.infer(model, chains=CHAINS, draws=case.ppl_draws, seed=1, progress=False)
        draws, seconds = jags(case, example, list(fit))
        our_ess, their_ess, gap = compare(fit.draws, draws)
        ours, theirs = our_ess / fit.timings["sample"], their_ess / seconds
        print(
            f"{name}: ppl {ours:,.0f} (in {fit.timings['sample']:.1f} s), "
            f"JAGS {theirs:,.0f} (in {seconds:.1f} s), {ours / theirs:.2f}x; "
            f"means {gap:.1f} MCSE apart; {fit.plan!r}"
        )


if __name__ == "__main__":
    main()
