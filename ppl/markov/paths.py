"""Random paths of a finite chain, by inverting the cumulative sum of each row."""

from bisect import bisect_right

import numpy as np

MANY_CHAINS = 32
"""From here on, one NumPy call for each step is quicker than a Python loop for each chain."""


def draw_paths(matrix: np.ndarray, start: int, uniforms: np.ndarray) -> np.ndarray:
    """States `(chains, steps + 1)`, from uniforms `(chains, steps)` that are below 1."""
    cumulative = matrix.cumsum(axis=1)
    # Each row reaches exactly 1 at its last possible move, so no impossible one is ever drawn.
    cumulative /= cumulative[:, -1:]
    chains, steps = uniforms.shape
    paths = np.full((chains, steps + 1), start, dtype=np.int64)
    fill = _fill_by_step if chains >= MANY_CHAINS else _fill_by_chain
    fill(paths, cumulative, uniforms)
    return paths


def _fill_by_chain(paths: np.ndarray, cumulative: np.ndarray, uniforms: np.ndarray) -> None:
    rows = [row.data for row in cumulative]  # A memoryview yields plain floats, which is quicker.
    for path, draws in zip(paths, uniforms, strict=True):
        state = int(path[0])
        path[1:] = [state := bisect_right(rows[state], draw) for draw in draws.data]


def _fill_by_step(paths: np.ndarray, cumulative: np.ndarray, uniforms: np.ndarray) -> None:
    states = len(cumulative)
    # Complex numbers sort by real part first, so one search looks in each chain's own row.
    table = (np.arange(states)[:, None] + 1j * cumulative).ravel()
    for step, draws in enumerate(uniforms.T):
        paths[:, step + 1] = table.searchsorted(paths[:, step] + 1j * draws, side="right") % states
