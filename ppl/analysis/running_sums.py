"""The form of a cumulative sum, kept sparse by a change of unknowns.

`cumsum(scale * z)` is a dense triangle in `z`. Taking the running sums of `z` as the unknowns
makes it diagonal, and leaves `z` as their differences: the centred form of the same model.
"""

import numpy as np
from scipy import sparse

from ppl.analysis.factors import TooLargeError
from ppl.analysis.forms import MAX_STORED_ENTRIES, OFFSET, Features, Rows, Unknowns
from ppl.arrays import Floats, Ints, entry_rows, ranges

MAX_SPREAD = 1e3
Triplets = tuple[Ints, Ints, Floats]


def running_sum(rows: Rows, lanes: Ints, features: Features, unknowns: Unknowns | None) -> Rows:
    """Cumulative sums of `rows` along each row of `lanes`, a table of row numbers."""
    length = lanes.shape[1]
    rows = rows[lanes.ravel()]
    rows.sum_duplicates()
    rows.eliminate_zeros()
    place, feature, weight = entry_rows(rows), rows.indices.astype(int), rows.data
    parts = []
    while unknowns and len(
        chosen := _innovations((place, feature, weight), length, features, unknowns)
    ):
        parts.append(
            _rebase((place[chosen], feature[chosen], weight[chosen]), length, features, unknowns)
        )
        place, feature, weight = (np.delete(x, chosen) for x in (place, feature, weight))
    parts.append(_accumulate((place, feature, weight), length))
    place, feature, weight = map(np.concatenate, zip(*parts, strict=True))
    shape = (lanes.size, len(features.factor))
    return sparse.csr_array((weight, (lanes.ravel()[place], feature)), shape)


def _innovations(entries: Triplets, length: int, features: Features, unknowns: Unknowns) -> Ints:
    """Entries whose unknown is added once only, as *series*: by lane and factor, then in order."""
    place, feature, weight = entries
    unknown, factor = features.unknown[feature], features.factor[feature]
    once = np.bincount(unknown)[unknown] == 1
    fresh = np.flatnonzero(once & (unknown != OFFSET) & ~np.isin(unknown, unknowns.defined))
    keys = np.column_stack([place // length, factor, place])[fresh]
    keys, first = np.unique(keys, axis=0, return_index=True)
    _, series, sizes = np.unique(keys[:, :2], axis=0, return_inverse=True, return_counts=True)
    # Dividing by a weight far below its neighbours' would make the differences ill-conditioned.
    magnitude, largest = np.abs(weight[fresh[first]]), np.zeros(len(sizes))
    np.maximum.at(largest, series, magnitude)
    kept = magnitude * MAX_SPREAD >= largest[series]
    return fresh[first[kept & (np.bincount(series, kept)[series] > 1)]]


def _rebase(entries: Triplets, length: int, features: Features, unknowns: Unknowns) -> Triplets:
    place, feature, weight = entries
    lane, factor, old = place // length, features.factor[feature], features.unknown[feature]
    follows = np.flatnonzero((lane[1:] == lane[:-1]) & (factor[1:] == factor[:-1])) + 1
    new = unknowns.new(len(old))
    unknowns.define(
        old,
        np.concatenate([old, old[follows]]),
        np.concatenate([new, new[follows - 1]]),
        np.concatenate([1 / weight, -1 / weight[follows]]),
        -float(np.log(np.abs(weight)).sum()),
    )
    # Each running sum stands until the next of its series, or the end of the lane.
    ends = (lane + 1) * length
    ends[follows - 1] = place[follows]
    spans = ends - place
    return (
        ranges(place, spans),
        np.repeat(features.number(factor, new), spans),
        np.ones(spans.sum()),
    )


def _accumulate(entries: Triplets, length: int) -> Triplets:
    place, feature, weight = entries
    pairs, column = np.unique(
        np.column_stack([place // length, feature]), axis=0, return_inverse=True
    )
    if len(pairs) * length > MAX_STORED_ENTRIES:
        raise TooLargeError
    table = np.zeros((len(pairs), length))
    table[column, place % length] = weight
    table = np.cumsum(table, axis=1)
    column, step = np.nonzero(table)
    return pairs[column, 0] * length + step, pairs[column, 1], table[column, step]
