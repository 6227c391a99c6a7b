"""A normal approximation from evaluations of a density alone, with no gradient to compile."""

import itertools
from collections.abc import Callable

import numpy as np

from ppl.arrays import Floats

MAX_CLIMBS = 8
MAX_ITERATIONS = 60
PROBE = 0.25  # Of finite differences, in standard deviations.
Density = Callable[[Floats], float]


def laplace(log_density: Density, starts: Floats) -> tuple[Floats, Floats]:
    """A mode for each start, and the Cholesky factor of a covariance that spans them all."""

    def energy(x: Floats) -> float:
        value = log_density(x)
        return -value if np.isfinite(value) else np.inf

    with np.errstate(all="ignore"):
        climbs = [_descend(energy, start) for start in starts[:MAX_CLIMBS]]
        modes, roots, energies = map(np.array, zip(*climbs, strict=True))
        # A chain on a local peak of negligible mass would only waste the proposal on it.
        log_mass = np.linalg.slogdet(roots)[1] - energies
    best = int(np.argmax(log_mass))
    modes[log_mass < log_mass[best] - 25] = modes[best]
    spread = np.vstack([roots[best].T, (modes - modes.mean(0)) / len(modes) ** 0.5])
    upper = np.linalg.qr(spread, mode="r")
    return np.resize(modes, starts.shape), upper.T * np.sign(np.diag(upper))


def _descend(energy: Density, x: Floats) -> tuple[Floats, Floats, float]:
    """Newton's method, in coordinates that each step whitens anew so that differences stay apt."""
    root, value = 0.1 * np.eye(len(x)), energy(x)
    for _ in range(MAX_ITERATIONS if np.isfinite(value) else 0):
        slope, curvature = _differences(energy, x, value, PROBE * root)
        if not np.isfinite(curvature).all():
            root = root / 4
            continue
        values, vectors = np.linalg.eigh(curvature / PROBE**2)
        # Far from the mode curvature says little about width, so the scales change gradually.
        stretch = np.clip(np.abs(values), 1e-2, 1e2) ** -0.5
        step = -root @ vectors @ (vectors.T @ slope / PROBE / np.maximum(np.abs(values), 1e-2))
        root, before = root @ vectors * stretch, value
        x, value = _line_search(energy, x, value, step)
        if before - value < 0.05 and np.all(np.abs(np.log(stretch)) < 0.5):
            break
    return x, root, value


def _differences(energy: Density, x: Floats, value: float, probes: Floats) -> tuple[Floats, Floats]:
    """First and second differences along the columns of `probes`."""
    ahead, behind = (np.array([energy(x + sign * p) for p in probes.T]) for sign in (1, -1))
    second = np.diag(ahead + behind - 2 * value)
    for i, j in itertools.combinations(range(len(x)), 2):
        both = energy(x + probes[:, i] + probes[:, j])
        second[i, j] = second[j, i] = both - ahead[i] - ahead[j] + value
    return (ahead - behind) / 2, second


def _line_search(energy: Density, x: Floats, value: float, step: Floats) -> tuple[Floats, float]:
    """Halve the step until it descends, or double it while that descends further."""
    for _ in range(30):
        if (lower := energy(x + step)) < value:
            break
        step = step / 2
    else:
        return x, value
    while (further := energy(x + 2 * step)) < lower:
        step, lower = 2 * step, further
    return x + step, lower
