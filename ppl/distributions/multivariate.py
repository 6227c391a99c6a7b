"""Families of continuous vectors, other than the normal ones."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter, require_axis, restrict
from ppl.distributions.real import StudentT, t_stretch
from ppl.distributions.special import log_rising, off_zero
from ppl.distributions.spread import Spread, transform
from ppl.distributions.variates import log_gamma, normals


class MultivariateStudentT(Distribution):
    """Student's t vectors, whose scale matrix (SciPy's `shape`) has the factor `scale_tril`."""

    domains: ClassVar = {
        "df": supports.positive,
        "loc": supports.real,
        "scale_tril": supports.lower_triangular,
    }
    event_ndim = 1

    def __init__(self, df: Array, loc: Array = 0.0, scale_tril: Array = None) -> None:
        if scale_tril is None:
            raise ValueError("MultivariateStudentT needs `scale_tril`.")
        self.df, self.loc, self.scale_tril = parameter(df), parameter(loc), parameter(scale_tril)
        self._spread = Spread("scale_tril", self.scale_tril)

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes((*self.df.shape, 1), self.loc.shape, self.scale_tril.shape[:-1])

    def density(self, x: Array) -> Array:
        df, size = self.df, self._spread.size
        squares = jnp.sum(transform(self._spread.whitener, x - self.loc) ** 2, -1)
        constant = log_rising(df / 2, size / 2) - size / 2 * jnp.log(np.pi * df)
        return constant - self._spread.log_volume - (df + size) / 2 * jnp.log1p(squares / df)

    def draw(self, key: Array, shape: Shape) -> Array:
        normal_key, stretch_key = jax.random.split(key)
        noise = transform(self.scale_tril, normals(normal_key, shape))
        return self.loc + noise * t_stretch(stretch_key, self.df, shape[:-1])[..., None]

    def moments(self) -> tuple[Array, Array]:
        scales = (self.scale_tril**2).sum(-1) ** 0.5
        return StudentT(self.df[..., None], self.loc, scales).moments()


class Dirichlet(Distribution):
    """Probability vectors whose mean is proportional to `concentration`."""

    domains: ClassVar = {"concentration": supports.positive}
    support = supports.simplex
    event_ndim = 1

    def __init__(self, concentration: Array) -> None:
        self.concentration = parameter(concentration)
        require_axis("concentration", self.concentration)

    def density(self, x: Array) -> Array:
        a = self.concentration
        return restrict(
            jnp.sum(xlogy(a - 1, x) - gammaln(a), -1) + gammaln(a.sum(-1)), self.valid()
        )

    def draw(self, key: Array, shape: Shape) -> Array:
        return off_zero(jax.nn.softmax(log_gamma(key, self.concentration, shape)))

    def moments(self) -> tuple[Array, Array]:
        total = self.concentration.sum(-1, keepdims=True)
        mean = self.concentration / total
        return mean, mean * (1 - mean) / (total + 1)
