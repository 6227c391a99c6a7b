"""A kernel several times over."""

from ppl.errors import check_count
from ppl.inference.kernels.base import Kernel, Line, check_kernel_type
from ppl.inference.kernels.cycle import Sweep
from ppl.inference.transition import Transition
from ppl.model.target import Target


class Repeat(Kernel):
    """Each step is `times` steps of `kernel`."""

    def __init__(self, kernel: Kernel, times: int) -> None:
        check_kernel_type(kernel)
        self.kernel, self.times = kernel, check_count("times", times)
        super().__init__(*kernel.sites)

    def transition(self, target: Target) -> Transition:
        return Sweep([(self.kernel.transition(target), self.times)])

    def lines(self) -> list[Line]:
        return [
            line._replace(method=f"{line.method} x{self.times}") for line in self.kernel.lines()
        ]

    def __repr__(self) -> str:
        return self._call(self.kernel, self.times)
