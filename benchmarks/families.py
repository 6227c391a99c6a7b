"""Microseconds for each distribution's density and draws, under `jit`, beside NumPyro's.

taskset -c 0 python families.py [NAME ...]
"""

import sys
import timeit
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import numpyro.distributions as theirs
from ppl import distributions as ours

jax.config.update("jax_enable_x64", True)
COUNTS = 1000, 100_000
SHARES, SPREAD = np.array([0.2, 0.5, 0.3]), np.eye(3) + 0.5
PARAMETERS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["Normal", "Cauchy", "Laplace", "Logistic", "Gumbel", "Uniform"], (0.5, 2.0)),
    **dict.fromkeys(["HalfNormal", "HalfCauchy", "Exponential", "Chi2", "Poisson"], (3.0,)),
    **dict.fromkeys(["LogNormal", "Gamma", "InverseGamma", "Weibull", "Pareto"], (1.5, 2.5)),
    **dict.fromkeys(["Beta", "NegativeBinomial2"], (3.0, 0.8)),
    **dict.fromkeys(["Bernoulli", "Geometric"], (0.3,)),
    "StudentT": (4.0, 0.0, 1.0),
    "Binomial": (40, 0.3),
    "BetaBinomial": (2.0, 3.0, 40),
    "Categorical": (SHARES,),
    "DiscreteUniform": (1, 9),
    "ZeroInflatedPoisson": (0.3, 20.0),
    "Multinomial": (12, SHARES),
    "OrderedLogistic": (0.3, np.array([-1.0, 0.5, 2])),
    "MultivariateNormal": (np.zeros(3), SPREAD),
    "MultivariateStudentT": (4.0, np.zeros(3), np.linalg.cholesky(SPREAD)),
    "ZeroSumNormal": (1.0, (4,)),
    "Dirichlet": (4 * SHARES,),
    "Wishart": (5.0, SPREAD),
    "InverseWishart": (5.0, SPREAD),
    "LKJCholesky": (3, 2.0),
    "GaussianRandomWalk": (1.0, 5),
}


def microseconds(function: Callable[[Any], Any], argument: Any) -> float:
    compiled = jax.jit(function)
    times = timeit.repeat(lambda: compiled(argument).block_until_ready(), number=1, repeat=6)
    return 1e6 * min(times)


def measure(name: str, count: int) -> np.ndarray:
    """Rows for the density and the draws; columns for `ppl` and NumPyro."""
    key, pair = jax.random.key(0), [getattr(lib, name)(*PARAMETERS[name]) for lib in (ours, theirs)]
    draws = [lambda key, d=d: d.sample(key, (count,)) for d in pair]
    x = jax.jit(draws[0])(key)
    return np.array(
        [[microseconds(d.log_prob, x) for d in pair], [microseconds(f, key) for f in draws]]
    )


if __name__ == "__main__":
    print(
        f"{'':22}density, then draws, of {COUNTS[0]:,}; the same of {COUNTS[1]:,} (ppl / NumPyro)"
    )
    ratios = []
    for name in sys.argv[1:] or PARAMETERS:
        cells = np.vstack([measure(name, count) for count in COUNTS])
        ratios.append(cells[:, 1] / cells[:, 0])
        print(f"{name:22}", *(f"{a:8.0f} /{b:7.0f}" for a, b in cells), flush=True)
    print("NumPyro's time over ours:", *(f"{geometric_mean(r):.2f}" for r in np.transpose(ratios)))
