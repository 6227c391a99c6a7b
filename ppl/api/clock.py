"""Wall time, split into phases."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Every moment since the clock was made belongs to exactly one phase: the innermost."""

    def __init__(self, *phases: str) -> None:
        self.seconds = dict.fromkeys(phases, 0.0)
        self._phase, self._since = phases[0], time.perf_counter()

    def switch(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    @contextmanager
    def during(self, phase: str) -> Iterator[None]:
        outer = self._phase
        self.switch(phase)
        yield
        self.switch(outer)
