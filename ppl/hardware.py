"""What a run has to work with: the platform, the number of chains, cores and memory."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import jax

FEW_CHAINS = 16
CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]


class Hardware(NamedTuple):
    """Like JAX's precision, this is in force for a scope. It may change speed, never a target."""

    platform: str
    chains: int = 4

    @property
    def accelerated(self) -> bool:
        """Whether wide operations are nearly free, and serial ones dear."""
        return self.platform != "cpu"

    @property
    def many_chains(self) -> bool:
        """Whether chains run in lockstep, so that each waits for the slowest."""
        return self.chains > FEW_CHAINS

    @staticmethod
    def current() -> "Hardware":
        return _current.get() or Hardware(jax.default_backend())

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Hardware | None] = ContextVar("hardware", default=None)


def exact_products() -> AbstractContextManager[None]:
    """A scope to trace in. By default, an accelerator multiplies float32 matrices less precisely.

    It is not asked for elsewhere, because it makes a CPU's matrix-vector products much slower.
    """
    at_risk = Hardware.current().accelerated or jax.default_backend() != "cpu"
    wanted = at_risk and not jax.config.jax_enable_x64
    return jax.default_matmul_precision("highest") if wanted else nullcontext()


@contextmanager
def caching_everything() -> Iterator[None]:
    """JAX's persistent cache, if it is on, would leave out what compiles within a second."""
    setting = "jax_persistent_cache_min_compile_time_secs"
    usual = getattr(jax.config, setting)
    jax.config.update(setting, 0.0)
    try:
        yield
    finally:
        jax.config.update(setting, usual)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> float:
    """In bytes: the machine's memory, or its container's. Infinite if the system does not say."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limits = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
