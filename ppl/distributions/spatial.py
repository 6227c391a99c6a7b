"""The intrinsic conditional autoregression on a graph."""

from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.arrays import Array, Floats, Ints, Shape
from ppl.distributions import supports
from ppl.distributions.base import HALF_LOG_TWO_PI, parameter
from ppl.distributions.structured import Structured
from ppl.distributions.supports import Support
from ppl.distributions.variates import normals


class ICAR(Structured):
    """A field with density `exp(-sum((x[i] - x[j]) ** 2) / (2 * scale ** 2))` over the `edges`.

    It sums to zero on each connected component, so a node with no edge is 0. There are as many
    nodes as `num_nodes` or the site's shape says, or else as `edges` mentions.
    """

    domains: ClassVar = {"scale": supports.positive}

    def __init__(self, edges: Array, scale: Array = 1.0, num_nodes: int | None = None) -> None:
        pairs = np.asarray(edges)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(f"`edges` must have shape (edges, 2), not {pairs.shape}.")
        if pairs.dtype.kind not in "iuf" or not np.all((pairs >= 0) & (pairs == np.floor(pairs))):
            raise ValueError("`edges` must hold the numbers of nodes: whole numbers from 0.")
        mentioned = int(pairs.max(initial=0)) + 1
        self._open, self.num_nodes = num_nodes is None, int(num_nodes or mentioned)
        if self.num_nodes < mentioned:
            raise ValueError(
                f"`edges` mentions node {mentioned - 1}, but there are {self.num_nodes} nodes, "
                "numbered from 0."
            )
        pairs = np.unique(np.sort(pairs.astype(int), axis=1), axis=0)
        self.edges, self.scale = pairs[pairs[:, 0] != pairs[:, 1]], parameter(scale)
        self.event_shape = (self.num_nodes,)

    def resized(self, shape: Shape) -> "ICAR":
        longer = self._open and shape and shape[-1] > self.num_nodes
        return type(self)(self.edges, self.scale, shape[-1]) if longer else self

    @property
    def support(self) -> Support:
        return self._groups if self._labels.any() else supports.ZeroSum()

    def standardise(self, x: Array) -> Array:
        if x.shape[-1:] != self.event_shape:
            raise ValueError(
                f"This ICAR has {self.num_nodes} nodes, but the value has shape {x.shape}. If the "
                "last nodes have no edges, give `num_nodes`."
            )
        return self._differences(x) / self._element_scale

    def log_normaliser(self, x: Array) -> Array:
        # By the matrix-tree theorem, this is the product of the Laplacian's nonzero eigenvalues.
        sizes, pivots = np.bincount(self._labels), self._grounded[1].U.diagonal()
        log_determinant = float(np.log(sizes).sum() + np.log(np.abs(pivots)).sum())
        freedom = self.num_nodes - len(sizes)
        return log_determinant / 2 - freedom * (jnp.log(self.scale) + HALF_LOG_TWO_PI)

    def draw(self, key: Array, shape: Shape) -> Array:
        def spread(flows: Array) -> Array:
            return jnp.zeros(shape).at[..., self.edges].add(flows[..., None] * np.array([1, -1]))

        # The field is the least-squares fit to independent normal differences. Adding the
        # components' means to the Laplacian makes it invertible, and leaves that fit alone.
        noise = normals(key, (*shape[:-1], len(self.edges)))
        precision = float(jnp.finfo(noise.dtype).eps) ** 0.75
        x, _ = jax.scipy.sparse.linalg.cg(
            lambda x: spread(self._differences(x)) + self._means(x), spread(noise), tol=precision
        )
        return self._element_scale * (x - self._means(x))

    def moments(self) -> tuple[Array, Array]:
        # The field is one that is pinned to 0 at a node of each component, less its means.
        (free, factor), count = self._grounded, self.num_nodes
        pinned = np.zeros(count)
        for start in range(0, count, 256):
            columns = np.eye(count, min(256, count - start), -start)
            pinned[start : start + 256] = factor.solve(columns).diagonal(-start)
        with_mean = free * factor.solve(1 / np.bincount(self._labels)[self._labels])
        variance = free * pinned - 2 * with_mean + self._means(with_mean)
        return 0.0, variance * self._element_scale**2

    def _differences(self, x: Array) -> Array:
        return x[..., self.edges[:, 0]] - x[..., self.edges[:, 1]]

    def _means(self, x: Array) -> Array:
        """The mean of each node's component."""
        return (self._groups.totals(x) / np.bincount(self._labels))[..., self._labels]

    @cached_property
    def _adjacency(self) -> Any:
        ones, size = np.ones(len(self.edges)), self.num_nodes
        one_way = sparse.csr_array((ones, tuple(self.edges.T.astype(np.int32))), (size, size))
        return one_way + one_way.T

    @cached_property
    def _labels(self) -> Ints:
        return sparse.csgraph.connected_components(self._adjacency, directed=False)[1]

    @cached_property
    def _groups(self) -> supports.ZeroSumGroups:
        return supports.ZeroSumGroups(tuple(self._labels.tolist()))

    @cached_property
    def _grounded(self) -> tuple[Floats, Any]:
        """A mask without one node of each component, and the factored Laplacian of the rest."""
        free = np.ones(self.num_nodes)
        free[np.unique(self._labels, return_index=True)[1]] = 0
        keep = sparse.diags_array(free)
        matrix = keep @ sparse.csgraph.laplacian(self._adjacency) @ keep + sparse.diags_array(
            1 - free
        )
        options = {"SymmetricMode": True}
        return free, sparse.linalg.splu(
            sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options=options
        )
