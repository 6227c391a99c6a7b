"""A bare log density as a model function: a flat site for each argument, and one factor."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.distributions import Flat, supports
from ppl.errors import ModelError
from ppl.model.data import as_array
from ppl.model.primitives import factor, sample
from ppl.model.target import Readable


class FlatIntegers(Flat):
    support = supports.integers


def start_values(init: Values) -> Values:
    """A private copy of `init`, as arrays of integers or floats."""
    if not isinstance(init, Mapping) or not init:
        raise ModelError(f"`init` must be a dict from site names to start values, not {init!r}.")
    start = {name: np.array(as_array(value)) for name, value in init.items()}
    for name, value in start.items():
        if value.dtype.kind not in "iuf" or not np.isfinite(value).all():
            raise ModelError(f"The start of `{name}` must be finite numbers, not {init[name]!r}.")
    return start


def as_model_function(log_density: Callable[[Values], Array], start: Values) -> Callable[[], None]:
    def function() -> None:
        values = {
            name: sample(name, Flat() if x.dtype.kind == "f" else FlatIntegers(), shape=x.shape)
            for name, x in start.items()
        }
        result = log_density(Readable(values))
        if result is None or jnp.size(result) != 1:
            found = "None" if result is None else f"an array of shape {jnp.shape(result)}"
            raise ModelError(f"The log density must return one number, not {found}.")
        factor("<log density>", result)

    return function
