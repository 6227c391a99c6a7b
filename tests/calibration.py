"""Simulation-based calibration of `infer` at its defaults. For a long run:

    python tests/calibration.py [--fits N] [ROUTE ...]

If the latents are drawn from the prior and the data given them, their rank among posterior draws is
uniform. So is that of any function of both, and the log joint shows faults that no one site does.
"""

import argparse
import re
import sys
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np
from routes import ROUTES, ROWS
from scipy import special, stats

import ppl
from ppl.model.program import Program

RANKED = 200
"""Evenly spaced draws of each fit. Out of 1,000 effective ones, they are all but independent."""
LEVEL = 1e-3


class Calibration(NamedTuple):
    p: float
    """The least p-value, times the number of tests."""
    worst: str
    warned: int
    """Fits that did not converge. They are ranked too: leaving them out would bias the rest."""


def quantities(model, values):
    """Scalar functions of rows of latents."""
    with jax.enable_x64(True):
        found = {"log joint": Program(jax.vmap(model.target.log_density), values)(values)}
    for name, x in values.items():
        x = x.reshape(len(x), -1)
        found[name] = x[:, 0]
        if x.shape[1] > 1:
            found |= {f"mean of {name}": x.mean(1), f"spread of {name}": x.std(1)}
    return {name: np.asarray(x) for name, x in found.items()}


def ranks(model, truth, fit, rng):
    """Each quantity's rank, with ties broken at random and spread evenly over (0, 1)."""
    chosen = np.linspace(0, np.prod(fit.shape) - 1, RANKED).astype(int)
    rows = {n: np.concatenate([[x], np.concatenate(fit[n])[chosen]]) for n, x in truth.items()}
    return {
        name: (np.sum(x < x[0]) + rng.uniform() * np.sum(x == x[0])) / len(x)
        for name, x in quantities(model, rows).items()
    }


def p_values(uniforms):
    """Of a shift, of a posterior too narrow or too wide, and of any other departure."""
    z, squares = special.ndtri(uniforms), stats.chi2(len(uniforms))
    return {
        "centre": 2 * stats.norm.sf(abs(z.sum()) / len(z) ** 0.5),
        "width": 2 * min(squares.cdf(z @ z), squares.sf(z @ z)),
        "shape": stats.kstest(uniforms, "uniform").pvalue,
    }


def calibrate(route, fits, seed=0):
    (function, plan), rng = ROUTES[route], np.random.default_rng(seed)
    model = ppl.Model(function, y=np.ones(ROWS))
    assert re.match(plan, found := repr(ppl.plan(model))), f"{route} takes another route: {found}"
    prior, rows, warned = model.simulate(fits, seed=seed), [], 0
    for number in range(fits):
        model = model.with_data(y=prior["y"][number])
        with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
            fit = ppl.infer(model, seed=int(rng.integers(2**31)), progress=False)
        rows.append(ranks(model, {name: prior[name][number] for name in fit}, fit, rng))
        warned += not fit.converged
    tests = {
        f"{test} of {name}": p
        for name in rows[0]
        for test, p in p_values(np.array([row[name] for row in rows])).items()
    }
    worst = min(tests, key=tests.get)
    return Calibration(min(tests[worst] * len(tests), 1), worst, warned)


def main():
    parser = argparse.ArgumentParser(description="Simulation-based calibration of default fits.")
    parser.add_argument("routes", nargs="*", default=list(ROUTES))
    parser.add_argument("--fits", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    args, failed = parser.parse_args(), False
    for route in args.routes:
        start, result = time.process_time(), calibrate(route, args.fits, args.seed)
        failed |= result.p < LEVEL
        print(
            f"{route}: p = {result.p:.2g} ({result.worst}); {result.warned} of {args.fits} fits "
            f"warned; {time.process_time() - start:.0f} s of CPU",
            flush=True,
        )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
