"""A normal approximation from evaluations of a density alone, with no gradient to compile."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.arrays import Floats

MAX_ITERATIONS = 60
PROBE = 0.05  # Of finite differences, in standard deviations.
SEPARATE = 5  # Standard deviations between peaks that count as two.
NEGLIGIBLE = 15  # Nats of mass below the best peak.
RUGGED = 4  # With this many peaks found, more have probably been missed,
DOMINANT = 1 / 4  # unless this share of the climbs, and `RUGGED` of them, ended on the best.
Density = Callable[[Floats], float]


class Approximation(NamedTuple):
    centres: Floats  # One for each start, shared among the peaks that matter.
    root: Floats  # The Cholesky factor of a covariance that spans them.
    multimodal: bool
    relabelled: bool = False  # Whether peaks were left out, as copies of others.


class Peak(NamedTuple):
    place: Floats
    root: Floats
    log_mass: float

    def near(self, other: "Peak") -> bool:
        gap = self.place - other.place
        return any(np.linalg.norm(np.linalg.solve(p.root, gap)) < SEPARATE for p in (self, other))


def laplace(
    log_density: Density, starts: Floats, same: Callable[[Floats, Floats], bool], climbs: int
) -> Approximation:
    """Climb from the starts and from further afield, and from many more if they end apart.

    Of peaks that are the `same` but for labels, the first stands for all.
    """

    def energy(x: Floats) -> float:
        value = log_density(x)
        return -value if np.isfinite(value) else np.inf

    size, rng = starts.shape[1], np.random.default_rng(0)

    def scattered(count: int) -> Floats:
        return np.resize(starts, (count, size)) + rng.normal(0, 1.5, (count, size))

    peaks: list[Peak] = []
    copied: list[Peak] = []
    ends: list[Peak | None] = []
    with np.errstate(all="ignore"):
        for origins in ([*starts[:4], *scattered(8 // size)], scattered(64 // size)):
            ends += (latest := [climb(energy, origin) for origin in origins[:climbs]])
            for peak in filter(None, latest):
                # A broad, poor peak is near to everything, and must not hide a good one.
                rivals = [other for other in peaks if other.log_mass > peak.log_mass - NEGLIGIBLE]
                if not any(map(peak.near, rivals)):
                    alike = [other for other in peaks if abs(other.log_mass - peak.log_mass) < 1]
                    original = [other for other in alike if same(peak.place, other.place)]
                    copied += original
                    peaks += [] if original else [peak]
            if len(peaks) == 1:
                break
    if not peaks:
        return Approximation(starts, np.eye(size), False)
    best = max(peaks, key=lambda peak: peak.log_mass)
    places = np.array([peak.place for peak in peaks if peak.log_mass > best.log_mass - NEGLIGIBLE])
    reached = sum(best.near(end) and end.log_mass > best.log_mass - 1 for end in ends if end)
    rugged = len(peaks) >= RUGGED and not copied and reached < max(DOMINANT * len(ends), RUGGED)
    spread = np.vstack([best.root.T, (places - places.mean(0)) / len(places) ** 0.5])
    upper = np.linalg.qr(spread, mode="r")
    root = upper.T * np.sign(np.diag(upper))
    return Approximation(
        np.resize(places, starts.shape),
        root,
        len(places) > 1 or rugged,
        any(peak is best for peak in copied),
    )


def climb(energy: Density, x: Floats, guess: Floats | None = None) -> Peak | None:
    """Newton's method, in coordinates that each step whitens anew so that differences stay apt."""
    root: Floats = 0.1 * np.eye(len(x)) if guess is None else guess
    value = energy(x)
    for _ in range(MAX_ITERATIONS if np.isfinite(value) else 0):
        slope, curvature = _differences(energy, x, value, PROBE * root)
        if not np.isfinite(curvature).all():
            root = root / 4
            continue
        values, vectors = np.linalg.eigh(curvature / PROBE**2)
        # Far from a peak, curvature says little about width, so the scales change gradually.
        stretch = np.clip(np.abs(values), 1e-2, 1e2) ** -0.5
        step = -root @ vectors @ (vectors.T @ slope / PROBE / np.maximum(np.abs(values), 1e-2))
        root, before = root @ vectors * stretch, value
        x, value = _line_search(energy, x, value, step)
        if before - value < 1e-4 and np.all((values > 0.25) & (values < 4)):
            root = _widen(energy, x, value, _widen(energy, x, value, root))
            return Peak(x, root, np.linalg.slogdet(root)[1] - value)
    return None


def _widen(energy: Density, x: Floats, value: float, root: Floats) -> Floats:
    """Rescale each axis by the fall a whole step away, which a kink or a flat top cannot fool."""
    rise = np.array([energy(x + axis) + energy(x - axis) - 2 * value for axis in root.T])
    return root * np.clip(rise, 1e-2, 1e2) ** -0.5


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
