"""Keeping a run on disk as it goes. Each save adds only what is new, and the chains' state."""

import time
from collections.abc import Sequence
from typing import Any

from ppl import storage
from ppl.api.journal import Entry, Journal
from ppl.api.snapshot import Snapshot, as_draws, flatten, named_leaves, nest
from ppl.inference.chains import select
from ppl.inference.recording import Draws
from ppl.model.outline import Outline
from ppl.results import label_codec

STATE, DRAWS, RECORDS, OUTLINE = range(4)
TIME_SHARE = 0.05  # Of a run, that saving may take.


class Checkpoint:
    def __init__(self, path: storage.PathLike) -> None:
        self._journal, self._next = Journal(path), 0.0
        self._drawn = self._recorded = 0
        self._window: Any = None

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def load(self) -> Snapshot | None:
        if (state := next(self._journal.read(STATE), None)) is None:
            return None
        self._drawn = state.header["drawn"]
        draws = (as_draws(nest(part.arrays)) for part in self._journal.read(DRAWS))
        records = (part.arrays for part in self._journal.read(RECORDS) if part.arrays)
        return Snapshot(state.header, nest(state.arrays), draws, records)

    def outline(self) -> Outline:
        header, observed, _ = next(self._journal.read(OUTLINE))
        coords = {dim: list(map(label_codec.decode, x)) for dim, x in header["coords"].items()}
        return Outline({site: tuple(x) for site, x in header["dims"].items()}, coords, observed)

    def save(
        self, snapshot: Snapshot, draws: Draws, records: Sequence[Any], outline: Outline
    ) -> None:
        """`records` is the list that the current window of warm-up appends to."""
        began, drawn = time.monotonic(), snapshot.header["drawn"]
        entries = [Entry(STATE, True, snapshot.header, flatten(snapshot.groups))]
        if self._journal.empty:
            coords = {dim: list(map(label_codec.encode, x)) for dim, x in outline.coords.items()}
            entries.append(
                Entry(OUTLINE, True, {"dims": outline.dims, "coords": coords}, outline.observed)
            )
        if drawn > self._drawn:
            new = select(draws, (slice(None), slice(self._drawn, drawn)))
            entries.append(Entry(DRAWS, False, {}, flatten(new._asdict())))
        if records is not self._window:
            self._recorded = 0
            entries.append(Entry(RECORDS, True, {}, {}))
        entries += [Entry(RECORDS, False, {}, named_leaves(x)) for x in records[self._recorded :]]
        self._journal.commit(entries)
        self._drawn, self._window, self._recorded = drawn, records, len(records)
        self._next = began + (time.monotonic() - began) / TIME_SHARE
