"""The factors that a set of entries needs, as one vector to compute at run time."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ppl.analysis.forms import Features, Rows
from ppl.analysis.gram import Entries
from ppl.arrays import Ints


class Weights:
    """`program` computes the vector. `total` is a row that takes it to the sum of `scalars`."""

    def __init__(
        self, features: Features, scalars: Sequence[Rows], entries: Sequence[Entries]
    ) -> None:
        total = features.add(
            features.rows(np.zeros(0), np.zeros(0, int), np.zeros(2, int)), *scalars
        )
        zeros = np.zeros(total.nnz, int)
        summands = Entries(zeros, zeros, features.factor[total.indices], total.data)
        self._factors = np.unique(np.concatenate([part.factor for part in [summands, *entries]]))
        self.program = features.factors.program(self._factors)
        self.total = self.matrix(summands, zeros, 1)

    def places(self, factors: Ints) -> Ints:
        return np.searchsorted(self._factors, factors)

    def matrix(self, entries: Entries, rows: Ints, height: int) -> Rows:
        """The matrix that takes the vector to the entries' values, summed into the given rows."""
        places = rows, self.places(entries.factor)
        return sparse.csr_array((entries.constant, places), (height, len(self._factors)))
