"""What the tests of distributions share."""

import jax
import numpy as np
from exact import Z

DRAWS = 10_000


def compiled(function, *args):
    """`function(key, *args)` as one program, compiled as cheaply as XLA can."""

    def run(words, *args):
        return function(jax.random.wrap_key_data(words, impl="rbg"), *args)

    words = np.arange(4, dtype=np.uint32)
    options = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    return jax.tree.map(np.asarray, jax.jit(run).lower(words, *args).compile(options)(words, *args))


def assert_gradient(gradient, function, parameters, rtol=1e-5):
    """Each entry agrees with a central difference of `function(*parameters)`."""
    for k, parameter in enumerate(parameters):
        for index in np.ndindex(np.shape(parameter)):
            step = np.zeros(np.shape(parameter))
            step[index] = 1e-6
            before, after = (
                function(*parameters[:k], parameter + sign * step, *parameters[k + 1 :])
                for sign in (-1, 1)
            )
            slope = (after - before) / 2e-6
            np.testing.assert_allclose(gradient[k][index], slope, rtol=rtol, atol=1e-5)


def assert_independent_moments(draws, mean, variance):
    """Independent draws, along the first axis, have these moments within Monte Carlo error."""
    for values, expected in ((draws, mean), ((draws - mean) ** 2, variance)):
        error = values.std(0) / np.sqrt(len(draws))
        np.testing.assert_array_less(abs(values.mean(0) - expected), Z * error + 1e-9)
