"""What every distribution has, and what the Gaussian families have besides."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.special import safe_log
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, search_quantile

HALF_LOG_TWO_PI = 0.5 * float(np.log(2 * np.pi))


class Distribution:
    """A family supplies `density`, `draw`, its `support` and the `domains` of its parameters.

    A scalar family that also supplies `tails` can be truncated and censored.
    """

    domains: ClassVar[dict[str, Support]] = {}
    """The set in which each parameter, an attribute of the same name, must lie."""
    event_ndim: int = 0
    """How many trailing axes of a value make up one draw."""
    has_atoms: bool = False
    """Whether single points of a continuous support carry mass."""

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

    @property
    def open_ended(self) -> bool:
        """Whether the length of a value is left to the site."""
        return getattr(self, "event_shape", ()) is None

    @property
    def requirements(self) -> dict[str, Array]:
        """Whether each condition holds that `domains` cannot state, by its description."""
        return {}

    def valid(self) -> Array:
        """Whether the parameters of each event are in their domains and meet the requirements."""
        batch_ndim = len(self.shape) - self.event_ndim
        tests = [self.domains[name].contains(parameter(x)) for name, x in self.parameters.items()]
        tests = [test for test in (*tests, *self.requirements.values()) if not _certain(test)]
        return all_of(test.all(tuple(range(batch_ndim, test.ndim))) for test in tests)

    def resized(self, shape: Shape) -> "Distribution":
        """The distribution at a site of this shape, where its parameters leave that to the site."""
        return self

    def log_prob(self, x: Array) -> Array:
        """The log density of each event in `x`; `-inf` outside the support."""
        x, support = jnp.asarray(x, float), self.support
        inside, axes = support.contains(x), tuple(range(support.event_ndim - self.event_ndim, 0))
        if inside is True or not axes:
            return restrict(self.density(x), inside)
        if support.discrete:  # As a sum, it does not couple elements that the density keeps apart.
            return self.density(x) + jnp.sum(restrict(0.0, inside), axes)
        return restrict(self.density(x), inside.all(axes))

    def log_cdf(self, x: Array) -> Array:
        """`log P(X <= x)`."""
        return self.log_tails(x)[0]

    def log_survival(self, x: Array) -> Array:
        """`log P(X > x)`."""
        return self.log_tails(x)[1]

    def log_tails(self, x: Array) -> Tails:
        """`log_cdf` and `log_survival` at any `x`; NaN where the parameters are invalid."""
        if not self.has_tails:
            raise NotImplementedError(f"{type(self).__name__} has no distribution function.")
        x, support = jnp.asarray(x, float), self.support
        x, (low, high) = jnp.floor(x) if support.discrete else x, support.bounds
        before, after = x < low if support.discrete else x <= low, x >= high
        lower, upper = self.tails(jnp.where(before | after, supports.inner_point(support), x))
        lower = jnp.where(before, -jnp.inf, jnp.where(after, 0.0, lower))
        upper = jnp.where(before, 0.0, jnp.where(after, -jnp.inf, upper))
        valid = self.valid()
        return restrict(lower, valid, jnp.nan), restrict(upper, valid, jnp.nan)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Independent draws, stacked along new leading axes of the given shape.

        If the length of a vector has been left open, `shape` is the whole shape of the result.
        """
        if self.open_ended:
            return self.draw(key, np.broadcast_shapes(as_shape(shape), self.shape))
        return self.draw(key, as_shape(shape) + self.shape)

    def density(self, x: Array) -> Array:
        """`log_prob` at points of the support."""
        raise NotImplementedError

    def tails(self, x: Array) -> Tails:
        """`log_tails` at points of the support at which neither tail is empty."""
        raise NotImplementedError

    @property
    def has_tails(self) -> bool:
        return type(self).tails is not Distribution.tails

    def quantile(self, target: Tails) -> Array:
        """The least point at which `log_tails` reaches the target, which has the whole shape."""
        x = search_quantile(self.log_tails, target)
        return jnp.round(x) if self.support.discrete else x

    def draw(self, key: Array, shape: Shape) -> Array:
        """A value of exactly this shape, to which the parameters broadcast."""
        if type(self).sample is Distribution.sample:
            raise NotImplementedError(f"{type(self).__name__} cannot be drawn from.")
        own = jax.eval_shape(lambda key: self.sample(key, ()), key).shape
        own = (1,) * (len(shape) - len(own)) + own
        copies = tuple(whole if size == 1 else 1 for size, whole in zip(own, shape, strict=True))
        draws = jnp.reshape(self.sample(key, copies), copies + own)
        return draws.transpose(np.arange(draws.ndim).reshape(2, -1).T.ravel()).reshape(shape)

    def draw_after(self, key: Array, shape: Shape, start: Array) -> Array:
        """A value of this shape, given that its last axis begins with `start`."""
        raise NotImplementedError(f"{type(self).__name__} cannot be continued.")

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


class OpenEnded(Distribution):
    """A family whose length may be left to the site. `shape` then has a 1 in its place."""

    event_ndim = 1
    event_shape: Shape | None

    @property
    def batch_shape(self) -> Shape:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self.batch_shape + (self.event_shape or (1,))

    def _known_event_shape(self) -> Shape:
        if self.event_shape is None:
            raise ValueError(f"The moments of {type(self).__name__} need its length.")
        return self.event_shape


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


def restrict(log_density: Array, inside: Array, outside: float = -np.inf) -> Array:
    return log_density if _certain(inside) else jnp.where(inside, log_density, outside)


def all_of(tests: Iterable[Array]) -> Array:
    """The elementwise conjunction, without the tests that are known to hold."""
    doubtful = [test for test in tests if not _certain(test)]
    return reduce(operator.and_, doubtful) if doubtful else True


def _certain(test: Array) -> bool:
    return not isinstance(test, jax.Array) and bool(np.all(test))


def exactly_one(family: Distribution, **forms: Array) -> tuple[str, Array]:
    """The name and value of the one form in which a parameter was given."""
    given = [name for name, value in forms.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"{type(family).__name__} takes exactly one of {', '.join(forms)}.")
    return given[0], parameter(forms[given[0]])


def require_axis(name: str, value: Array, over: str = "the outcomes") -> None:
    if value.ndim == 0 or value.shape[-1] == 0:
        raise ValueError(f"`{name}` needs an axis that runs over {over}.")


def times_log(count: Array, p: Array) -> Array:
    """`count * log(p)`, which is 0 where the count is, and has gradient 0 where either is."""
    return count * safe_log(jnp.where(count == 0, 1.0, p))


def parameter(value: Any) -> Array:
    """A parameter as floats. NumPy input stays in NumPy, and so keeps its precision."""
    if value is None:
        return None
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value, float)
    return np.asarray(value, float)


def as_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if np.iterable(shape) else (shape,)
    if any(int(size) != size for size in sizes):
        raise ValueError(f"A shape is made of whole numbers, not {shape!r}.")
    return tuple(map(int, sizes))
