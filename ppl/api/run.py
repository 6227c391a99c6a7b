"""One run of chains: its plans and their warm-ups, then its draws. It can stop after any leg."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from ppl.api.checkpoint import Checkpoint
from ppl.api.clock import Clock
from ppl.api.identity import identify
from ppl.api.model import Model
from ppl.api.pace import Pace
from ppl.api.settings import Settings
from ppl.api.snapshot import Snapshot, named_leaves, once_if_shared, sums_as_groups
from ppl.arrays import Values
from ppl.hardware import Hardware, caching_everything, exact_products
from ppl.inference.chains import Chains, State, prepare, select, stack
from ppl.inference.diagnostics import Diagnosis, Origin, diagnose
from ppl.inference.kernels.base import Kernel
from ppl.inference.placement import Placement
from ppl.inference.planner import plans
from ppl.inference.recording import Draws
from ppl.inference.starts import start_chains, start_densities
from ppl.inference.stopping import Growth
from ppl.inference.transition import Transition
from ppl.inference.trials import Trials
from ppl.inference.warmup import Warmup
from ppl.keys import chain_keys
from ppl.model.program import Program

PROBES = 4  # Starts whose log density is stored, for a later version to know the model by.


@contextmanager
def scope(settings: Settings, placement: Placement) -> Iterator[Any]:
    """JAX's settings for a run, none of which outlasts it. Gives the progress bar."""
    from tqdm.auto import tqdm

    with (
        jax.enable_x64(settings.dtype == "float64"),
        jax.default_device(placement.host),
        Hardware(placement.platform, settings.chains).in_force(),
        exact_products(),
        caching_everything(),
        _collecting_rarely(),
        tqdm(
            desc="planning", leave=False, disable=not (settings.progress and placement.leads)
        ) as bar,
    ):
        yield bar


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Importing and tracing make many lasting objects, which Python would search many times."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 200_000))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Run:
    chains: Chains
    warmup: Warmup

    def __init__(
        self, model: Model, settings: Settings, placement: Placement, clock: Clock, bar: Any
    ) -> None:
        self.model, self.settings, self.placement, self.clock = model, settings, placement, clock
        self.recording, self.pace = settings.recording(model.traced), Pace(placement)
        self.longest = settings.longest(self.recording)
        self.checkpoint: Checkpoint | None = None
        self.origin: dict[str, Any] = {"model": identify(model)}
        """What never changes: the model, kernel and `init`, and the density at the `starts`."""
        self.starts: Values = {}
        self.trials, self.growth = Trials(), Growth(settings.chains, settings.ess, self.longest)
        self.doubts: list[str] = []
        """Those of earlier plans."""
        self.draws, self.drawn = Draws({}, {}), 0
        self._bar = bar

    def compiler(self, function: Callable[..., Any], *examples: Any, **options: Any) -> Program:
        with self.clock.during("compile"):
            return Program(function, *examples, **options)

    def use(self, kernel: Kernel | None) -> None:
        self._planner = plans(self.model.target, kernel)
        self._plans: list[Kernel] = []

    def has_plan(self, number: int) -> bool:
        while len(self._plans) <= number and (found := next(self._planner, None)):
            self._plans.append(found)
        return number < len(self._plans)

    @property
    def plan(self) -> Kernel:
        self.has_plan(self.trials.running)
        return self._plans[self.trials.running]

    def start(self, init: Values) -> None:
        rng, count = np.random.default_rng(self.settings.seed), self.settings.chains
        target, data = self.model.target, self.model.dataset.arrays()
        starts, densities = start_chains(target, init, data, count, rng, self.compiler)
        self.starts, self.origin["densities"] = stack(starts), densities[:PROBES].tolist()
        self.begin(State(chain_keys(rng, count), self.starts, (), self.recording.no_sums(count)), 0)

    def begin(self, state: State, number: int) -> None:
        """Set the running plan to warm up from `state`, on random numbers from chunk `number`."""
        transition = self.plan.transition(self.model.target)
        with self.clock.during("warmup"):
            values, tunings = prepare(transition, self._rows(state.values), self.compiler)
        self.set_up(transition, state._replace(values=values, tunings=tunings))
        self.chains.number = number

    def set_up(self, transition: Transition, state: State, steps: int | None = None) -> None:
        thin, warmup = self.settings.thin, self.settings.warmup
        chains = Chains(
            transition, state, self.recording, thin, self.placement, self.compiler, steps
        )
        priced = (
            not self.trials.decided and min(self.plan.fair_price, self.trials.budget) < math.inf
        )
        self.chains, self.warmup = chains, Warmup(chains, warmup, priced, self.trials.budget)
        self.pace.restart()

    def warm_up(self) -> None:
        while True:
            warmup = self.warmup
            self._show("warm-up", warmup.done, warmup.chunks)
            with self.clock.during("warmup"):
                while not warmup.finished:
                    self._leg_done(chunks := warmup.advance(self.pace.begin()), chunks)
            outcome = warmup.succeeded, warmup.price
            beaten = self.trials.beaten(*outcome)
            if self.trials.conclude(*outcome, self.plan.fair_price, self.has_plan):
                return
            self.doubts += [] if beaten else [update.doubt for update in self.chains.updates]
            state = self.chains.state
            self.begin(state._replace(values=self._valid(state.values)), self.chains.number)

    def sample(self) -> Diagnosis:
        """Until there are enough draws, more would not help, or the user interrupts."""
        self._show("sampling", self.settings.chains * self.drawn, 0)
        while True:
            self._draw_to(self.settings.draws or self.growth.length)
            self.clock.switch("diagnostics")
            diagnosis = self._diagnose()
            if self.settings.draws or self.pace.interrupted or not self.growth.grow(diagnosis):
                return diagnosis

    def make_room(self, length: int) -> None:
        room, taken = self.chains.room(length), (slice(None), slice(self.drawn))
        for new, old in zip(room, self.draws, strict=True):
            for name, shelf in new.items() if self.drawn else ():
                shelf[taken] = old.pop(name)[taken] if name in old else 0
        self.draws = room

    def snapshot(self, **more: Any) -> Snapshot:
        chains, state = self.chains, self.chains.state
        header = {
            "settings": asdict(self.settings),
            "origin": self.origin,
            "platform": self.placement.platform,
            "plan": {"repr": repr(self.plan), "text": str(self.plan)},
            "trials": asdict(self.trials),
            "chunk": {"steps": chains.steps, "number": chains.number, "used": chains.used},
            "warmup": self.warmup.position(),
            "growth": self.growth.position(),
            "drawn": self.drawn,
            "doubts": {"earlier": self.doubts, "updates": [u.doubt for u in chains.updates]},
            "stats": chains.stats(),
        }
        groups = {
            "chains": {"keys": state.keys, "totals": chains.totals},
            "values": state.values,
            "tunings": named_leaves(jax.tree.map(once_if_shared, state.tunings)),
            "starts": self.starts,
            "anchors": self.warmup.anchors,
        }
        return Snapshot(header | more, groups | sums_as_groups(state.sums))

    def save(self, snapshot: Snapshot) -> None:
        if self.checkpoint and self.placement.leads:
            self.checkpoint.save(
                snapshot, self.draws, self.warmup.records, self.model.traced.outline
            )

    def _draw_to(self, length: int) -> None:
        chains = self.chains
        self.clock.switch("sample")
        self._bar.total = chains.count * length
        self.make_room(length)
        while self.drawn < length and not self.pace.interrupted:
            count = min(self.pace.begin() * chains.steps - chains.used, length - self.drawn)
            chains.draw(self.draws, self.drawn, self.drawn + count)
            self.drawn += count
            self._leg_done(math.ceil(count / chains.steps), chains.count * count)
        if self.drawn < length:
            self.make_room(self.drawn)

    def _leg_done(self, chunks: int, progress: int) -> None:
        self._bar.update(progress)
        if self.pace.end(chunks, bool(self.checkpoint and self.checkpoint.due)):
            self.save(self.snapshot())

    def _diagnose(self) -> Diagnosis:
        recording, latents = self.recording, self.model.target.sites
        settled = frozenset().union(*(update.settles for update in self.chains.updates))
        origins = {
            name: Origin(
                recording.stored(name, self.starts[name]),
                recording.stored(name, np.asarray(site.varies, float)[None])[0] > 0,
            )
            for site in recording.sites
            if (name := site.name) in latents and site.free_size
            if not (site.support.discrete and name in settled)
        }
        sums = self.chains.state.sums if recording.summed else {}
        moments = {name: own.moments(self.drawn) for name, own in sums.items()}
        return diagnose(self.draws.sites, origins, self.warmup.anchors, moments, self.settings.ess)

    def _valid(self, values: Values) -> Values:
        """Each chain's values if a kernel could start there, and otherwise its first ones."""
        places, starts = self._rows(values), self._rows(self.starts)
        finite = np.isfinite(start_densities(self.model.target, places, self.compiler))
        return stack([a if ok else b for a, b, ok in zip(places, starts, finite, strict=True)])

    def _rows(self, values: Values) -> list[Values]:
        return [select(values, chain) for chain in range(self.settings.chains)]

    def _show(self, phase: str, done: int, total: int) -> None:
        self._bar.set_description(phase, refresh=False)
        self._bar.reset(total or None)
        self._bar.update(done)
