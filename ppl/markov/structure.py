"""What follows from which moves are possible, however unlikely they are.

SciPy's graph routines are given booleans, since they take tiny dense entries for missing edges.
"""

import numpy as np
from scipy import sparse


def communicating_classes(matrix: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The states of each closed class, and those of each transient class."""
    possible = matrix > 0
    _, labels = sparse.csgraph.connected_components(sparse.csr_array(possible), connection="strong")
    leaves = np.any(possible & (labels[:, None] != labels), axis=1)
    classes = [np.flatnonzero(labels == label) for label in dict.fromkeys(labels)]
    return [c for c in classes if not leaves[c].any()], [c for c in classes if leaves[c].any()]


def period(matrix: np.ndarray) -> int:
    """The greatest common divisor of the lengths of an irreducible chain's cycles."""
    if matrix.diagonal().any():
        return 1
    graph = sparse.csr_array(matrix > 0)
    depth = sparse.csgraph.shortest_path(graph, unweighted=True, indices=0).astype(int)
    source, destination = graph.nonzero()
    # Each move gives two walks from state 0 to its destination, equally long modulo the period.
    return int(np.gcd.reduce(depth[source] + 1 - depth[destination]))
