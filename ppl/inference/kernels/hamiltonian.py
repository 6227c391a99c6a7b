"""What the Hamiltonian kernels share: a step size and a metric, both pooled over chains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError, check_count
from ppl.inference.kernels import metric
from ppl.inference.kernels.base import Kernel
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Update, split
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target

ACCEPTANCE, CAUTIOUS_ACCEPTANCE = 0.8, 0.95
GRADIENT_COST = 3  # In evaluations of the density.


class StepSize(NamedTuple):
    """Robbins-Monro steps whose gain falls only as the acceptance rate crosses its aim (Kesten).

    So it travels fast from far off, and then comes to rest. Dual averaging never does: its iterates
    stay so scattered that their average accepts far more often than was aimed at.
    """

    log: Array
    aim: Array
    crossings: Array
    above: Array

    @classmethod
    def around(cls, log: Array, aim: Array) -> "StepSize":
        return cls(log, aim, np.zeros(()), np.zeros((), bool))

    def after(self, acceptance: Array, adapting: Array) -> "StepSize":
        above = acceptance > self.aim
        crossings = self.crossings + (above != self.above)
        # The nearer the aim is to 1, the flatter the acceptance rate is in the step.
        gain = 0.4 / (1 - self.aim) ** 0.75 * (1 + crossings) ** -0.75
        moved = StepSize(self.log + gain * (acceptance - self.aim), self.aim, crossings, above)
        return jax.tree.map(lambda new, old: jnp.where(adapting, new, old), moved, self)


class Tuning(NamedTuple):
    inverse_mass: Array
    step: StepSize
    length: Any = ()  # Of trajectories, if that is tuned.


class Hamiltonian(Kernel):
    """A kernel on the unconstrained scale, for any differentiable block."""

    update: type["Leapfrog"]

    def __init__(self, *sites: str, rank: int | None = None) -> None:
        super().__init__(*sites)
        self.rank = None if rank is None else check_count("rank", rank, 0)

    def transition(self, target: Target) -> Update:
        for site in target.select(self.sites):
            if site.support.discrete:
                raise ModelError(
                    f"`{site.name}` is discrete, and {type(self).__name__} needs a gradient. Use "
                    f"`Gibbs`, `Slice` or `RandomWalk` for it.{site.source}"
                )
        return self.update(repr(self), block_coordinates(target, self.sites), self.rank)

    def options(self) -> dict[str, Any]:
        return {"rank": self.rank}


class Leapfrog(Update):
    warmup, longest_run = 1000, 25

    def __init__(self, label: str, coordinates: Coordinates, rank: int | None) -> None:
        self.label, self.coordinates = label, coordinates
        self.cost = coordinates.target.cost  # A run's memory does not grow with its leapfrog steps.
        self.rank = metric.affordable_rank(coordinates.size, self.cost) if rank is None else rank

    def travel(
        self, key: Array, state: Any, log_density: Any, tuning: Tuning
    ) -> tuple[Any, Any, Array, Tuning]:
        """One trajectory: BlackJAX's state and info, whether it met a NaN, and the tuning."""
        raise NotImplementedError

    def initial_tuning(self) -> Tuning:
        step = StepSize.around(np.log(np.array(0.1)), np.array(ACCEPTANCE))
        return Tuning(metric.unit(self.coordinates.size, self.rank), step)

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        import blackjax

        def log_density(position: Array) -> Array:
            return self.coordinates.evaluate(position, values)[0]

        def step(carry: Any, key: Array) -> tuple[Any, Info]:
            state, size, length = carry
            own = Tuning(tuning.inverse_mass, size, length)
            state, info, nan, own = self.travel(key, state, log_density, own)
            rate, record = info.acceptance_rate, (state.position, state.logdensity_grad)
            figures = {
                "acceptance_rate": rate,
                "energy": info.energy,
                "n_steps": info.num_integration_steps,
                "step_size": jnp.exp(size.log),
            }
            seen = Info(rate, info.is_divergent, nan, record=record, figures=figures)
            return (state, size.after(rate, adapting), own.length), seen

        start = blackjax.hmc.init(self.coordinates.pack(values), log_density)
        (_, *tuned), info = jax.lax.scan(step, (start, *tuning[1:]), split(key, steps))
        path, _ = jax.vmap(self.coordinates.unpack, (0, None))(info.record[0], values)
        return path, Tuning(tuning.inverse_mass, *tuned), info

    def tune(self, tunings: Tuning, info: Info) -> Tuning:
        xp, first = info.accepted.__array_namespace__(), super().tune(tunings, info)
        fitted = metric.fit(info.record[0], info.record[1], first.inverse_mass, self.rank)
        # A window opens with a search for the step, and short windows have a poor metric too.
        steps = info.diverged.shape[1]
        late = info.diverged[:, steps // 4 :]
        diverging = (steps >= 100) & (late.sum() > max(1, 0.001 * late.size))
        aim = xp.where(diverging, CAUTIOUS_ACCEPTANCE, first.step.aim)
        return Tuning(fitted, StepSize.around(xp.median(tunings.step.log), aim), first.length)

    def settle(self, tunings: Tuning) -> Tuning:
        log = tunings.step.log
        return tunings._replace(step=tunings.step._replace(log=np.full_like(log, np.median(log))))

    def stranded(self, info: Info) -> np.ndarray:
        # Around a mode the gradient averages zero. On a distant slope it hardly varies.
        _, gradient = info.record
        return np.any(np.abs(gradient.mean(1)) > 10 * gradient.std(1), axis=-1)

    def work(self, info: Info) -> float:
        return GRADIENT_COST * self.cost * float(np.sum((info.figures or {})["n_steps"]))

    def succeeded(self, info: Info) -> bool:
        return bool(np.mean(info.nan) < 0.1)
