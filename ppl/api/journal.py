"""A file that grows by atomic commits, each at a cost that does not depend on those before.

It opens with a *seal*, which says how many of its bytes are committed. Entries follow, each a frame
and then a `storage` archive. A commit appends entries, waits for the disk, and rewrites the seal,
so a crash leaves at worst a tail that readers ignore. Once most of the file is superseded entries,
the others are copied to a new one.
"""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from ppl import storage

KIND, VERSION = "checkpoint", 1
MAGIC = b"ppl checkpoint\n\0"
FIELDS = struct.Struct("<QQ?")  # A seal: version, length, unused. A frame: slot, size, supersedes.
FRAME = FIELDS.size + 4
SEAL = len(MAGIC) + FRAME
SLACK = 2**22  # Bytes of superseded entries that are never worth removing.


class Entry(NamedTuple):
    slot: int
    supersedes: bool
    """Whether it replaces the earlier entries of its slot."""
    header: Mapping[str, Any]
    arrays: Mapping[str, Any]


class Journal:
    def __init__(self, path: storage.PathLike) -> None:
        self.path, self._end = Path(path), 0
        self._live: dict[int, list[tuple[int, int]]] = {}  # Each entry's start and size.
        if not self.path.exists():
            return
        with open(self.path, "rb") as file:
            self._end, start = self._sealed(file), SEAL
            while start < self._end:
                file.seek(start)
                slot, size, supersedes = self._fields(file)
                self._note(slot, supersedes, start, FRAME + size)
                start += FRAME + size

    @property
    def empty(self) -> bool:
        return not self._end

    def read(self, slot: int) -> Iterator[storage.Stored]:
        storage.check_size(sum(size for _, size in self._live.get(slot, [])), self.path)
        for start, size in self._live.get(slot, []):
            with open(self.path, "rb") as file:
                file.seek(start + FRAME)
                archive = io.BytesIO(file.read(size - FRAME))
            yield storage.unpack(archive, KIND, VERSION, self.path)

    def commit(self, entries: Sequence[Entry]) -> None:
        """All of the entries or, on any failure, none."""
        kept = sum(size for places in self._live.values() for _, size in places)
        if self.empty or self._end > 2 * kept + SLACK:
            self._rewrite(entries)
            return
        with storage.writing(self.path), open(self.path, "r+b", buffering=0) as raw:
            if self._sealed(raw) != self._end:
                raise storage.FileError(f"{self.path} is being written by another run.")
            try:
                with open(raw.fileno(), "wb", closefd=False) as file:
                    file.seek(self._end)
                    places = _append(file, entries)
                    file.truncate(end := file.tell())
                    storage.flush(file)
            except OSError:
                raw.truncate(self._end)
                raise
            raw.seek(0)
            raw.write(_seal(end))
            storage.flush(raw)
        self._committed(entries, places, end)

    def _rewrite(self, entries: Sequence[Entry]) -> None:
        gone = {entry.slot for entry in entries if entry.supersedes}
        moved: dict[int, list[tuple[int, int]]] = {s: [] for s in self._live if s not in gone}
        with storage.replacing(self.path) as file:
            file.seek(SEAL)
            for slot, places in moved.items():
                for start, size in self._live[slot]:
                    with open(self.path, "rb") as old:
                        old.seek(start)
                        places.append((file.tell(), size))
                        file.write(old.read(size))
            places, end = _append(file, entries), file.tell()
            file.seek(0)
            file.write(_seal(end))
        self._live = moved
        self._committed(entries, places, end)

    def _committed(self, entries: Sequence[Entry], places: list[tuple[int, int]], end: int) -> None:
        self._end = end
        for entry, place in zip(entries, places, strict=True):
            self._note(entry.slot, entry.supersedes, *place)

    def _note(self, slot: int, supersedes: bool, start: int, size: int) -> None:
        if supersedes or slot not in self._live:
            self._live[slot] = []
        self._live[slot].append((start, size))

    def _sealed(self, file: IO[bytes]) -> int:
        if file.read(len(MAGIC)) != MAGIC:
            raise storage.damaged(self.path, KIND, "it does not begin like one")
        version, end, _ = self._fields(file)
        storage.check_version(version, VERSION, self.path)
        if (size := file.seek(0, io.SEEK_END)) < end:
            raise storage.damaged(self.path, KIND, f"it has {size:,} of its {end:,} bytes")
        return end

    def _fields(self, file: IO[bytes]) -> tuple[Any, ...]:
        frame = file.read(FRAME)
        if len(frame) < FRAME or _frame(*(fields := FIELDS.unpack_from(frame))) != frame:
            raise storage.damaged(self.path, KIND, "a checksum fails")
        return fields


def is_journal(path: storage.PathLike) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _append(file: IO[bytes], entries: Sequence[Entry]) -> list[tuple[int, int]]:
    places = []
    for entry in entries:
        storage.pack(archive := io.BytesIO(), KIND, VERSION, entry.header, entry.arrays)
        size = archive.getbuffer().nbytes
        places.append((file.tell(), FRAME + size))
        file.write(_frame(entry.slot, size, entry.supersedes))
        file.write(archive.getbuffer())
    return places


def _seal(end: int) -> bytes:
    return MAGIC + _frame(VERSION, end, False)


def _frame(*fields: int) -> bytes:
    packed = FIELDS.pack(*fields)
    return packed + zlib.crc32(packed).to_bytes(4, "little")
