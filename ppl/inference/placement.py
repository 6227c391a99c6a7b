"""Where chains run: on the cores of one CPU device, or sharded over several devices and hosts."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppl.hardware import FEW_CHAINS, cores
from ppl.inference.transition import Transition
from ppl.model.program import place

CHUNK_OPERATIONS = 4_500_000  # Enough to hide the cost of a call, and few enough to stay in cache.
MAX_CHUNK_OPERATIONS = 40_000_000
BYTES_PER_OPERATION = 32  # Four times what an accelerator would need if nothing were fused.
MIN_STEPS = 6
MAX_WIDTH = 512
TINY_STEP = 5000  # Operations. XLA compiles a small enough loop whole, which `vmap` would prevent.
Devices = str | Sequence[Any] | None


class Placement:
    """Chains run in equal *groups*. Each device vmaps its `width` of a group's chains.

    This one has a single CPU device, whose cores each take a group.
    """

    rows: NamedSharding | None = None
    leads = True
    """Whether this is the process that writes files and shows progress."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.devices, self.platform = devices, devices[0].platform
        self.host, self.lanes = devices[0], cores()
        self._usual, self._most = CHUNK_OPERATIONS, MAX_CHUNK_OPERATIONS

    def width(self, transition: Transition, chains: int) -> int:
        if self.platform != "cpu":
            widest = max(self._most / (transition.cost + 1), 1)
        elif chains > FEW_CHAINS:
            widest = np.clip(self._most / (MIN_STEPS * transition.cost + 1), 1, MAX_WIDTH)
        else:  # Chains run apart if they would wait for each other, or `vmap` would gain nothing.
            apart = transition.bulk or transition.uneven or transition.cost < TINY_STEP
            widest = 1 if apart else chains
        return math.ceil(chains / (self.lanes * math.ceil(chains / (self.lanes * int(widest)))))

    def steps(self, cost: float, thin: int, longest: int) -> int:
        """The draws in a chunk, if one draw of a device's chains takes `cost` operations."""
        # A run in bulk pays for two extra evaluations, so it is kept long while memory allows.
        shortest = min(MIN_STEPS, self._most / cost) if thin == 1 else 1
        return max(int(np.clip(self._usual / cost, shortest, longest)), 1)

    def put(self, tree: Any) -> Any:
        return tree

    def fetch(self, tree: Any) -> Any:
        return jax.tree.map(np.asarray, tree)

    def pipeline(self, chunks: Iterator[Any]) -> Iterable[Any]:
        return chunks

    def each(self, work: Callable[[int], Any], groups: int) -> list[Any]:
        if min(self.lanes, groups) == 1:
            return list(map(work, range(groups)))
        x64 = jax.config.jax_enable_x64

        def in_thread(group: int) -> Any:
            with jax.enable_x64(x64):  # The setting is per thread.
                return work(group)

        with ThreadPoolExecutor(self.lanes) as pool:
            return list(pool.map(in_thread, range(groups)))

    def poll(self, *words: int) -> np.ndarray:
        """Every process's 32-bit `words`, a row each with the leader's first. All must ask."""
        return np.array([words], np.uint32)


class Sharded(Placement):
    """Each group is spread over all the devices. Every transfer is explicit, between chunks."""

    def __init__(self, devices: Sequence[Any]) -> None:
        super().__init__(devices)
        mesh = Mesh(np.array(devices), ("chains",))
        self.rows, self.lanes = NamedSharding(mesh, PartitionSpec("chains")), len(devices)
        self.leads = devices[0].process_index == jax.process_index()
        self._alone = self.rows.is_fully_addressable
        self._gather = jax.jit(_same, out_shardings=NamedSharding(mesh, PartitionSpec()))
        own = mesh.local_devices[0]
        try:  # Searches and fits between chunks are small and serial, so a CPU suits them.
            self.host = own if self.platform == "cpu" else jax.local_devices(backend="cpu")[0]
        except RuntimeError:  # `JAX_PLATFORMS` leaves the CPU out.
            self.host = own
        if limit := (own.memory_stats() or {}).get("bytes_limit"):
            megabytes = int(self.poll(limit >> 20).min())
            self._usual = self._most = (megabytes << 20) // BYTES_PER_OPERATION

    def put(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: place(x, self.rows), tree)

    def fetch(self, tree: Any) -> Any:
        return jax.device_get(tree if self._alone else self._gather(tree))

    def pipeline(self, chunks: Iterator[Any]) -> Iterable[Any]:
        """Each chunk once the next has been started, so that no device waits for the host."""
        started: deque[Any] = deque()
        for chunk in chunks:
            started.append(chunk)
            if len(started) > 1:
                yield started.popleft()
        yield from started

    def each(self, work: Callable[[int], Any], groups: int) -> list[Any]:
        return list(map(work, range(groups)))

    def poll(self, *words: int) -> np.ndarray:
        own = super().poll(*words)
        return own if self._alone else self.fetch(self.put(own.repeat(self.lanes, 0)))


def place_chains(devices: Any = None) -> Placement:
    """On a list of JAX devices, or all those of a platform: by default, JAX's default one."""
    if devices is None or isinstance(devices, str):
        try:
            devices = jax.devices(devices)
        except RuntimeError as error:
            raise ValueError(f"`devices` is {devices!r}, and JAX has none: {error}") from None
    if not (
        isinstance(devices, Sequence)
        and all(isinstance(device, jax.Device) for device in devices)
        and len({device.platform for device in devices}) == 1
        and len(set(devices)) == len(devices)
        and any(device.process_index == jax.process_index() for device in devices)
    ):
        raise ValueError(
            "`devices` must be a platform's name, such as 'gpu', or a list of different JAX "
            f"devices of one platform, with one of this process's among them, not {devices!r}."
        )
    single = len(devices) == 1 and devices[0].platform == "cpu"
    return Placement(devices) if single else Sharded(devices)


def _same(tree: Any) -> Any:
    return tree
