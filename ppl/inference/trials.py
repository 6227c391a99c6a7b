"""Choosing among the planner's successive plans, by what warm-up shows and never by a clock."""

import math
from collections.abc import Callable
from dataclasses import dataclass

PATIENCE = 1000
"""A rival's warm-up may cost as much as so many of the incumbent's effective draws."""


@dataclass
class Trials:
    """A plan's *price* is the counted operations for an effective draw of its slowest element."""

    running: int = 0
    incumbent: int | None = None
    """The cheapest plan that has succeeded, at more than its fair price."""
    price: float | None = None
    decided: bool = False

    @property
    def budget(self) -> float:
        return math.inf if self.price is None or self.decided else PATIENCE * self.price

    def beaten(self, succeeded: bool, price: float) -> bool:
        """Whether the running plan is a rival that has lost."""
        return price >= self.budget / PATIENCE or (self.budget < math.inf and not succeeded)

    def conclude(
        self, succeeded: bool, price: float, fair_price: float, exists: Callable[[int], bool]
    ) -> bool:
        """After a warm-up: whether to sample with its plan. If not, `running` is the one to try."""
        if self.decided:
            return True
        finished = self.running
        if succeeded and not self.beaten(succeeded, price):
            self.incumbent, self.price = finished, price
        self.decided = (succeeded and price <= fair_price) or not exists(finished + 1)
        if not self.decided:
            self.running += 1
        elif self.incumbent is not None:
            self.running = self.incumbent
        return self.running == finished
