"""Entries that read a long array outside the block, summed before any scale multiplies them.

With crossed factors in separate blocks, every row adds the other block's effect to an entry. Once
those are summed, trying another value of a scale costs nothing for each row.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl.analysis.factors import ONE, Factors
from ppl.analysis.gram import Entries, Gram
from ppl.arrays import Array, distinct
from ppl.linalg.rows import batch_last, multiply
from ppl.model.graph import Point, extend

MIN_ENTRIES, MIN_FACTORS, MIN_GAIN = 5000, 50, 3


def presum(gram: Gram, factors: Factors) -> tuple[Gram, float]:
    """The same matrix, with fewer entries if that can be done, and the operations that it takes."""
    upper = gram.upper
    if len(upper.row) < MIN_ENTRIES or len(distinct(upper.factor)[0]) < MIN_FACTORS:
        return gram, 0
    short, rest = (part[upper.factor] for part in factors.split())
    long = rest != ONE
    entries, (scales, scale) = upper[long], distinct(short[long])
    places, place = distinct(entries.row * gram.size + entries.column)
    groups, group = distinct(place * len(scales) + scale)
    if len(place) < max(MIN_GAIN * len(groups), MIN_ENTRIES):
        return gram, 0
    used, column = distinct(rest[long])
    program, matrix = factors.program(used), sparse.csr_array((entries.constant, (group, column)))
    loaded = [var for var, _ in program.loads]

    def add_up(*arrays: Array) -> Array:
        inputs = program.inputs(Point({}, dict(zip(loaded, arrays, strict=True))))
        return batch_last(lambda inputs: multiply(matrix, program(inputs)))(inputs)

    sums = factors.load(extend(add_up, *loaded), np.arange(len(groups)))
    place, scale = np.divmod(groups, len(scales))
    products = factors.apply("mul", sums, scales[scale])
    summed = Entries(*np.divmod(places[place], gram.size), products, np.ones(len(groups)))
    return replace(gram, upper=Entries.join([upper[~long], summed])), matrix.nnz + program.size
