"""What every distribution has, and what the Gaussian families have besides."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.supports import Support

HALF_LOG_TWO_PI = 0.5 * float(np.log(2 * np.pi))


class Distribution:
    """A family supplies `density`, `draw`, its `support` and the `domains` of its parameters."""

    domains: ClassVar[dict[str, Support]] = {}
    """The set in which each parameter, an attribute of the same name, must lie."""
    event_ndim: int = 0
    """How many trailing axes of a value make up one draw."""

    @property
    def support(self) -> Support:
        return supports.real

    @property
    def parameters(self) -> dict[str, Array]:
        found = {name: getattr(self, name, None) for name in self.domains}
        return {name: value for name, value in found.items() if value is not None}

    @property
    def shape(self) -> Shape:
        """The shape of one value, as far as the parameters fix it."""
        return np.broadcast_shapes(*map(np.shape, self.parameters.values()))

    def log_prob(self, x: Array) -> Array:
        """The log density of each event in `x`; `-inf` outside the support."""
        x = jnp.asarray(x, float)
        return restrict(self.density(x), self.support.contains(x))

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Independent draws, stacked along new leading axes of the given shape."""
        return self.draw(key, as_shape(shape) + self.shape)

    def density(self, x: Array) -> Array:
        """`log_prob` at points of the support."""
        raise NotImplementedError

    def draw(self, key: Array, shape: Shape) -> Array:
        """A value of exactly this shape, to which the parameters broadcast."""
        if type(self).sample is Distribution.sample:
            raise NotImplementedError(f"{type(self).__name__} cannot be drawn from.")
        own = jax.eval_shape(lambda key: self.sample(key, ()), key).shape
        return jnp.reshape(self.sample(key, shape[: len(shape) - len(own)]), shape)

    @property
    def drawable(self) -> bool:
        family = type(self)
        return family.draw is not Distribution.draw or family.sample is not Distribution.sample

    @property
    def rugged(self) -> bool:
        """Whether it may have several peaks, as any family that users write may."""
        return not type(self).__module__.startswith("ppl.")

    @property
    def mean(self) -> Array:
        return self.moments()[0] + np.zeros(self.shape)

    @property
    def variance(self) -> Array:
        """The variance of each element."""
        return self.moments()[1] + np.zeros(self.shape)

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance, broadcastable to `shape`."""
        raise NotImplementedError(f"{type(self).__name__} has no mean or variance.")

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({arguments})"


class Gaussian(Distribution):
    """A family whose log density is `log_normaliser(x) - |standardise(x)|^2 / 2`.

    That split is all a family declares. Whether `standardise` is affine in a site, and so whether
    the site is conjugate, is proved from the traced model.
    """

    def standardise(self, x: Array) -> Array:
        raise NotImplementedError

    def log_normaliser(self, x: Array) -> Array:
        """Broadcastable to one value for each event."""
        raise NotImplementedError

    def density(self, x: Array) -> Array:
        squares = jnp.sum(self.standardise(x) ** 2, axis=tuple(range(-self.event_ndim, 0)))
        return self.log_normaliser(x) - 0.5 * squares


def is_gaussian(distribution: Distribution) -> bool:
    """False for a subclass that has changed the density, whatever it inherits."""
    family = type(distribution)
    return family.density is Gaussian.density and family.log_prob is Gaussian.log_prob


def restrict(log_density: Array, inside: Array) -> Array:
    return log_density if inside is True else jnp.where(inside, log_density, -jnp.inf)


def times_log(count: Array, p: Array) -> Array:
    """`count * log(p)`, with value and gradient 0 where the count is 0."""
    return count * jnp.log(jnp.where(count == 0, 1.0, p))


def parameter(value: Any) -> Array:
    """A parameter as floats. NumPy input stays in NumPy, and so keeps its precision."""
    if value is None:
        return None
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value, float)
    return np.asarray(value, float)


def as_shape(shape: Any) -> Shape:
    return tuple(int(size) for size in (shape if np.iterable(shape) else (shape,)))
