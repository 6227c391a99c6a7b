"""A head start for a whitened block: Laplace's approximation, found on the host.

Newton steps for the block alternate with climbs for the other sites, at whitened values of 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Floats, Values, to_host
from ppl.inference.conditionals.pseudo import Pseudo
from ppl.inference.conditionals.surrogate import Surrogate
from ppl.inference.kernels.rotation import Rotations, Tuning
from ppl.inference.kernels.serial import SerialProposals
from ppl.inference.laplace import climb
from ppl.inference.transition import Compiler
from ppl.model.program import BRIEF
from ppl.model.target import Target

SEARCHES = 4  # Further chains share the modes of these.
MAX_ROUNDS, MAX_NEWTON_STEPS = 8, 30


class FromModes(Rotations):
    def __init__(
        self, label: str, target: Target, surrogate: Surrogate, others: SerialProposals | None
    ) -> None:
        super().__init__(label, surrogate)
        self._others = None if not others or others.coordinates.discrete.any() else others
        self._target = target

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], Tuning]:
        # Kernels around this one may have added sites of their own.
        added = {n: s.start for n, s in self._target.sites.items() if n not in starts[0]}
        origins = [start | self._target.conform(added) for start in starts[:SEARCHES]]
        search = _Search(self.surrogate, self._others, origins[0], compiler)
        with np.errstate(all="ignore"):
            modes = [search.mode(origin) for origin in origins]
        best = max(modes, key=lambda mode: np.nan_to_num(mode.log_density, nan=-np.inf))
        if self._others:
            self._others.begin_at(np.array([mode.position for mode in modes]), best.root)
        moved = [start | modes[k % SEARCHES].values for k, start in enumerate(starts)]
        return moved, self.tuning_for(best.pseudo)


class _Mode(NamedTuple):
    log_density: float
    values: Values
    pseudo: Pseudo
    position: Floats  # Of the other sites,
    root: Floats  # with a root of their covariance.


class _Search:
    def __init__(
        self, block: Surrogate, others: SerialProposals | None, example: Values, compiler: Compiler
    ) -> None:
        def evaluate(position: Array, white: Array, pseudo: Pseudo, values: Values) -> Any:
            rest, moved = others.coordinates.evaluate(position, values) if others else (0, {})
            whitening = block.factorise(values | moved, pseudo.fixed, pseudo.varying)
            density = block.log_density(whitening, white, values | moved) + rest
            position = others.coordinates.pack(values) if others else position
            return density, moved | block.colour(whitening, white), position, whitening

        def study(noise: Array, whitening: Any, pseudo: Pseudo, values: Values) -> Any:
            white = block.whiten(whitening, values, pseudo)
            return white, block.evidence(
                whitening, jnp.stack([white - noise, white + noise]), values
            )

        self._block, self._blank, self._rng = block, block.blank(), np.random.default_rng(0)
        self._nowhere = np.zeros(others.coordinates.size if others else 0)
        self._centre = np.zeros(block.size)
        large = block.cost + block.density_cost > 10 * BRIEF  # These are called far less often.
        arguments = self._nowhere, self._centre, self._blank, example
        self._evaluate = compiler(evaluate, *arguments, optimised=large)
        whitening = self._evaluate(*arguments)[3]
        self._study = compiler(
            study, self._centre, whitening, self._blank, example, optimised=large
        )

    def mode(self, start: Values) -> _Mode:
        position = np.asarray(self._evaluate(self._nowhere, self._centre, self._blank, start)[2])
        root: Floats = 0.1 * np.eye(len(position))
        values, pseudo = start, self._blank
        for _ in range(MAX_ROUNDS):
            values, pseudo, density = self._newton(position, values, pseudo)
            if not (
                len(position) and (peak := climb(self._energy(values, pseudo), position, root))
            ):
                break
            distance = np.linalg.norm(np.linalg.solve(peak.root, peak.place - position))
            position, root = peak.place, peak.root
            values = values | to_host(self._evaluate(position, self._centre, pseudo, values)[1])
            if distance < 0.5:
                break
        if not np.isfinite(density):
            return _Mode(density, {}, pseudo, position, root)
        moved = self._evaluate(position, self._centre, pseudo, values)[1]
        return _Mode(density, {name: values[name] for name in moved}, pseudo, position, root)

    def _energy(self, values: Values, pseudo: Pseudo) -> Callable[[Floats], float]:
        values, pseudo, centre = jax.device_put((values, pseudo, self._centre))

        def energy(position: Floats) -> float:
            density = float(self._evaluate(position, centre, pseudo, values)[0])
            return -density if np.isfinite(density) else np.inf

        return energy

    def _newton(
        self, position: Floats, values: Values, pseudo: Pseudo
    ) -> tuple[Values, Pseudo, float]:
        """The block at its mode given the others, the surrogate there, and the log density."""
        for number in range(MAX_NEWTON_STEPS):
            whitening = self._evaluate(position, self._centre, pseudo, values)[3]
            white = np.asarray(self._study(self._centre, whitening, pseudo, values)[0])
            before = float(self._evaluate(position, white, pseudo, values)[0])
            for share in 1 - 0.5 ** np.arange(30):
                density, moved, *_ = self._evaluate(position, share * white, pseudo, values)
                if float(density) > np.nan_to_num(before, nan=-np.inf) - 1:
                    values = values | to_host(moved)
                    break
            noise = self._rng.normal(0, 0.5, len(white))
            pseudo = self._block.fit(self._study(noise, whitening, pseudo, values)[1], pseudo)
            if number and not float(density) - before > 1 + 0.01 * len(white):
                break
        return values, pseudo, float(density)
