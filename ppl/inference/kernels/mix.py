"""One of several kernels, chosen at random."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Floats, Values
from ppl.inference.kernels.base import Kernel, Line, check_kernel_type
from ppl.inference.kernels.cycle import Sweep
from ppl.inference.transition import Run, Transition, Tuning, last
from ppl.linalg.rows import any_in_batch
from ppl.model.target import Target


class Mix(Kernel):
    """A random scan: each step runs one kernel, chosen in proportion to `weights`.

    In warm-up every kernel runs at every step, so that a rare one is tuned as well as the others.
    """

    def __init__(self, *kernels: Kernel, weights: Sequence[float] | None = None) -> None:
        for kernel in kernels:
            check_kernel_type(kernel)
        super().__init__(*(site for kernel in kernels for site in kernel.sites))
        given = np.ones(len(kernels)) if weights is None else np.asarray(weights, float)
        if given.shape != (len(kernels),) or not (np.all(given >= 0) and 0 < given.sum() < np.inf):
            raise ValueError(
                f"`weights` must be {len(kernels)} numbers, none negative and not all 0, "
                f"not {weights!r}."
            )
        self.kernels, self.weights = kernels, None if weights is None else given.tolist()
        self._shares = given / given.sum()

    def transition(self, target: Target) -> Transition:
        chosen = [
            (k.transition(target), p) for k, p in zip(self.kernels, self._shares, strict=True) if p
        ]
        return _RandomScan([part for part, _ in chosen], np.array([p for _, p in chosen]))

    def lines(self) -> list[Line]:
        return [
            line._replace(method=f"{line.method} ({100 * share:.3g}%)")
            for kernel, share in zip(self.kernels, self._shares, strict=True)
            for line in kernel.lines()
        ]

    def options(self) -> dict[str, Any]:
        return {"weights": self.weights}

    def __repr__(self) -> str:
        return self._call(*self.kernels)


class _RandomScan(Sweep):
    def __init__(self, parts: Sequence[Transition], shares: Floats) -> None:
        super().__init__([(part, 1) for part in parts])
        self._ends, self.uneven = np.cumsum(shares)[:-1], True

    def visited(self, key: Array, adapting: Array) -> Sequence[tuple[Transition, int]]:
        chosen = jnp.sum(jax.random.uniform(key) >= self._ends)
        return [
            (Maybe(part, adapting | (chosen == k)), 1) for k, (part, _) in enumerate(self.parts)
        ]


class Maybe(Transition):
    """`inner` if it is `taken`, which may be traced, and otherwise no move."""

    def __init__(self, inner: Transition, taken: Array) -> None:
        self.inner, self.taken, self.updates = inner, taken, inner.updates

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        def take() -> Run:
            return self.inner.advance(key, values, tunings, steps, adapting)

        path, _, _, blank = jax.eval_shape(take)
        path = {name: jnp.broadcast_to(values[name], x.shape) for name, x in path.items()}
        still = Run(path, last(path), tunings, jax.tree.map(jnp.zeros_like, blank))
        run = jax.lax.cond(any_in_batch(jnp.asarray(self.taken)), take, lambda: still)
        run = jax.tree.map(lambda new, old: jnp.where(self.taken, new, old), run, still)
        infos = [
            info._replace(
                skipped=~self.taken
                | (jnp.zeros(len(info.accepted), bool) if info.skipped is None else info.skipped)
            )
            for info in run.infos
        ]
        return run._replace(infos=tuple(infos))
