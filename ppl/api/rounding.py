"""Whether float32 was enough for a run, judged against float64."""

import math

import jax
import numpy as np

from ppl.api.model import Model
from ppl.arrays import Values
from ppl.errors import quoted
from ppl.inference.chains import Chains, select
from ppl.inference.transition import Compiler

POINTS = 12
MAX_ERROR = 0.05  # In nats. It could shift a mean by as many standard deviations.
LEAST_SPREAD = 8  # In gaps between neighbouring numbers.
RANGE = 1e-36, 1e36
REMEDY = 'Use `dtype="float64"`, or centre and scale the data.'


def rounding_complaints(
    model: Model, chains: Chains, draws: Values, compiler: Compiler
) -> list[str]:
    found, points = [], _typical_points(chains)
    densities = []
    for x64 in (False, True):
        with jax.enable_x64(x64):
            places = [model.target.conform(point) for point in points]
            program = compiler(model.target.log_density, places[0])
            densities.append(np.array([program(place) for place in places], float))
    with np.errstate(all="ignore"):
        if not (error := np.std(densities[0] - densities[1])) < MAX_ERROR:
            found.append(
                f"In float32 the log density is off by amounts that vary by {error:.2g} over the "
                f"posterior, so the draws may be biased. {REMEDY}"
            )
        sites = [site for site in model.target.select(draws) if not site.support.discrete]
        if coarse := [s.name for s in sites if _is_coarse(draws[s.name], np.all(s.varies))]:
            found.append(
                f"float32 lacks the digits or the range for the draws of {quoted(coarse)}. {REMEDY}"
            )
    return found


def _typical_points(chains: Chains) -> list[Values]:
    """Where the chains are, and where they would go next. They are left as they were."""
    state, number, used = chains.state, chains.number, chains.used
    points: list[Values] = []
    for _ in range(math.ceil(POINTS / chains.count)):
        chains.skip(1, False)
        values = chains.state.values
        points += [select(values, chain) for chain in range(min(chains.count, POINTS))]
    chains.state, chains.number, chains.used = state, number, used
    return points


def _is_coarse(draws: np.ndarray, must_vary: np.bool_) -> bool:
    x = draws[:16, -250:].astype(float)
    spread, size = x.std((0, 1)), np.abs(x)
    gaps = np.finfo(np.float32).eps * size.mean((0, 1))
    beyond = ((size > 0) & (size < RANGE[0])) | (size > RANGE[1])
    narrow = (must_vary | (spread > 0)) & (spread < LEAST_SPREAD * gaps)
    return bool(narrow.any() or beyond.sum() > 0.002 * beyond.size)
