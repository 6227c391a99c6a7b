"""Dividing a run into *legs*, between which all chains are level and the host has its turn.

How long a leg is depends on the clock, and changes no draw.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ppl.inference.placement import Placement

LEG_SECONDS = 0.5
MAX_GROWTH = 16


class Pace:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._pressed = placement, False
        self.interrupted = False
        self.restart()

    def restart(self) -> None:
        """For a new program, whose speed is unknown."""
        self.chunks, self._began = 1, time.perf_counter()
        """The length of the next leg."""

    def begin(self) -> int:
        self._began = time.perf_counter()
        return self.chunks

    def end(self, chunks: int, save: bool) -> bool:
        """After a leg of so many chunks. Returns whether to save, as all processes agree."""
        fitting = chunks * LEG_SECONDS / max(time.perf_counter() - self._began, 1e-6)
        length = max(int(min(fitting, MAX_GROWTH * self.chunks)), 1)
        votes = self._placement.poll(length, save, self._pressed)
        self.chunks, self.interrupted = int(votes[:, 0].min()), bool(votes[:, 2].any())
        return bool(votes[0, 1])

    @contextmanager
    def stopping_on_interrupt(self) -> Iterator[None]:
        """A first Ctrl-C sets `interrupted` when the leg ends. A second raises as usual."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def note(*_: object) -> None:
            self._pressed = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self.end(self.chunks, False)  # It may have come after the last leg.
