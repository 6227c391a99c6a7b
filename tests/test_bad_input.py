"""Bad models and data raise `ModelError`, which names the cause, before any sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference import NUTS, Collapsed, Gibbs, Kernel, Metropolis, RandomWalk, Tempered

X = np.array([1.0, 2.0, 3.0])


def line(x, y):
    b = ppl.sample("b", dist.Normal(0, 1))
    ppl.sample("y", dist.Normal(x * b, 1), obs=y)


def refused(pattern):
    return pytest.raises(ppl.ModelError, match=f"(?s){pattern}")


def test_a_column_against_a_vector():
    with refused(r"`y`.*\(3, 1\).*\(3,\).*test_bad_input.py:\d+ +ppl.sample\(\"y\""):
        ppl.Model(line, X, 2 * X[:, None])
    with refused(r"`y`.*\(3,\).*\(3, 1\)"):
        ppl.Model(line, X[:, None], 2 * X)
    with refused(r"`y`.*\(\).*\(3,\)"):
        ppl.Model(line, X, 2.0)


LOOKUPS = {
    "brackets": lambda a, g: a[g],
    "take": lambda a, g: jnp.take(a, g),
    "second axis": lambda a, g: jnp.stack([a, a])[np.zeros(3, int), g],
    "vmap": lambda a, g: jax.vmap(lambda k: a[k])(g),
    "loop": lambda a, g: jnp.stack([a[k] for k in g]),
    "scan": lambda a, g: jax.lax.scan(lambda _, k: (None, a[k]), None, g)[1],
    "scatter": lambda a, g: jnp.zeros(3).at[g].add(a),
    "data in JAX": lambda a, g: a * jnp.asarray(X)[g],
    "data in NumPy": lambda a, g: a * X[g],
}


def effects(lookup, g):
    a = ppl.sample("a", dist.Normal(), shape=3)
    ppl.sample("y", dist.Normal(LOOKUPS[lookup](a, g)), obs=X)


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_an_index_past_the_end(lookup):
    ppl.Model(effects, lookup, [0, 1, 2])
    with refused(r"ndex 3.*test_bad_input.py:\d+"):
        ppl.Model(effects, lookup, [1, 2, 3])


@pytest.mark.parametrize("lookup", ["brackets", "take", "second axis", "vmap", "scatter"])
def test_a_missing_category_coded_as_minus_one(lookup):
    with refused("`g` is used as an index and holds -1"):
        ppl.Model(effects, lookup, pd.Categorical(["u", None, "v"]).codes)


def test_a_negative_index_that_the_model_computes_is_warned_of():
    with pytest.warns(UserWarning, match="holds -1"):
        ppl.Model(lambda g: effects("brackets", g - 1), [0, 1, 2])


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (dist.Poisson, 2.5),
        (dist.Poisson, -1),
        (dist.Bernoulli, 2),
        (dist.HalfNormal, -1),
        (dist.LogNormal, 0),
        (dist.Normal, np.inf),
    ],
)
def test_an_observation_outside_the_support(family, value):
    with refused(rf"observation of `y` must be .*not {value} \(at index 1\)"):
        ppl.Model(lambda: ppl.sample("y", family(ppl.sample("p", dist.Beta(1, 1))), obs=[1, value]))


@pytest.mark.parametrize("count", [2.0, 3e9, 3_000_000_000])
def test_whole_counts_are_kept(count):
    def model(y):
        ppl.sample("y", dist.Poisson(float(count) * ppl.sample("r", dist.HalfFlat())), obs=y)

    # The likelihood peaks at r = 1 only if the count is intact.
    slope = jax.grad(ppl.Model(model, [count]).log_joint)({"r": 1.0})["r"]
    assert abs(slope) < 1e-5 * count


def test_a_missing_covariate():
    with refused("`y`.*`x` hold NaN"):
        ppl.infer(ppl.Model(line, [1, np.nan, 2], X), progress=False)


@pytest.mark.parametrize(
    "again",
    [
        lambda: ppl.sample("a", dist.HalfNormal()),
        lambda: ppl.sample("a", dist.Normal(), obs=1.0),
        lambda: ppl.deterministic("a", 1.0),
        lambda: ppl.factor("a", 1.0),
    ],
)
def test_a_name_used_twice(again):
    with refused(r"`a` names two sites.*\.py:\d+.*\.py:\d+"):
        ppl.Model(lambda: (ppl.sample("a", dist.Normal()), again()))


@pytest.mark.parametrize(
    "call",
    [
        lambda model: ppl.Model(line, x=X, y=X, c=X),
        lambda model: ppl.Model(line, x=X, y=X, index={"c": "group"}),
        lambda model: model.with_data(c=X),
        lambda model: model.log_joint({"b": 0.0, "c": 0.0}),
        lambda model: model.conditional("c", {}),
        lambda model: model.simulate(1, given={"c": 0.0}),
        lambda model: ppl.infer(model, init={"c": 0.0}),
        lambda model: ppl.infer(model, keep=["c"]),
        lambda model: ppl.plan(model, NUTS("c")),
    ],
)
def test_a_name_that_the_model_lacks(call):
    with refused("[`']c[`']"):
        call(ppl.Model(line, X, X))


class Undeclared(dist.Distribution):
    def density(self, x):
        return -((x - X) ** 2)


def latent(**options):
    return ppl.sample("x", dist.Normal(), **options)


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (lambda: ppl.sample("x", dist.Normal(0, -1)), "`scale` of `x` must be above 0, not -1"),
        (lambda: ppl.sample("x", dist.Normal([0, np.nan])), "`loc` of `x` must be finite"),
        (lambda: ppl.sample("x", dist.Normal(X, [1, 2])), "`x` has parameters whose shapes"),
        (lambda: ppl.sample("x", dist.Normal(X), shape=4), r"`x` has shape \(4,\).*\(3,\)"),
        (lambda: ppl.sample("x", dist.MultivariateNormal(0, np.ones((2, 2)))), "positive definite"),
        (lambda: ppl.sample("x", dist.GaussianRandomWalk(1)), "`x` needs a `shape`"),
        (lambda: ppl.sample("x", dist.Normal), "`x` needs an instance"),
        (lambda: ppl.sample("x", dist.Bernoulli()), "exactly one of probs, logits.*lambda"),
        (lambda: latent(shape=2)[X], "integer or boolean type.*lambda"),
        (lambda: latent(shape=2) + X, r"\(2,\), \(3,\).*lambda"),
        (lambda: ppl.sample("y", Undeclared(), obs=X[:, None]), r"\(3, 1\).*\(3, 3\)"),
        (lambda: latent(dims="county"), "`x` has dims `county`"),
        (lambda: latent(obs=["a"]), "not numbers"),
        (lambda: 1 if latent() > 0 else 2, "needs a concrete value.*1 if latent"),
        (lambda: np.exp(latent()), "needs a concrete value.*np.exp"),
        (lambda: np.zeros(2).__setitem__(0, latent()), "needs a concrete value.*setitem"),
        (lambda: latent() * pd.Series(X), r"needs a concrete value.*pd.Series\(X\)"),
        (lambda: latent(shape=2.5), "whole numbers, not 2.5"),
        (lambda: latent(observed=X), "`sample` takes .*`obs`"),
        (lambda: dist.Normal(mu=0), "`Normal` takes `loc`, `scale`"),
        (lambda: dist.Lognormal(), "Did you mean `LogNormal`"),
        (lambda: jax.vmap(lambda _: latent())(X), "`x` is declared inside"),
    ],
)
def test_common_slips(model, pattern):
    with refused(pattern):
        ppl.Model(model)


def test_sample_outside_a_model():
    with refused("outside a model"):
        latent()


def test_labels_and_rows_that_do_not_line_up():
    with refused("`x` and `y`.*different indexes"):
        ppl.Model(line, pd.Series(X), pd.Series(X, index=[2, 1, 0]))
    with refused("`g` has a missing label at row 1"):
        ppl.Model(effects, "brackets", ["u", None, "v"], index={"g": "group"})
    with refused("`g` has 'w', not a label of `group`, at row 2"):
        ppl.Model(
            effects, "brackets", list("uvw"), index={"g": "group"}, coords={"group": ["u", "v"]}
        )


def test_values_that_do_not_fit():
    model = ppl.Model(effects, "brackets", [0, 1, 2])
    with refused("No value is given for `a`"):
        model.log_joint({})
    with refused(r"`a` has shape \(3,\), but its value has shape \(3, 1\)"):
        model.log_joint({"a": X[:, None]})
    with refused("`x`.*start values given for `x`"):
        ppl.infer(ppl.Model(lambda: ppl.sample("x", dist.Gamma(2))), init={"x": -1}, progress=False)
    with refused("start values given for `x`: none may lie on a bound"):
        ppl.infer(ppl.Model(lambda: ppl.sample("x", dist.HalfNormal())), init={"x": 0})


@pytest.mark.parametrize(
    "design",
    [np.column_stack([X, 3 * X]), np.column_stack([np.ones(3), np.eye(3)]), np.eye(3, 4)],
    ids=["collinear", "dummy trap", "empty group"],
)
def test_an_improper_posterior(design):
    def model():
        beta = ppl.sample("beta", dist.Flat(), shape=design.shape[1])
        ppl.sample("y", dist.Normal(design @ beta, ppl.sample("s", dist.HalfNormal())), obs=X)

    with refused("improper: the prior of `beta` is flat"):
        ppl.plan(ppl.Model(model))


def test_kernels_that_cannot_apply():
    with refused("`b` cannot be both integrated out and updated"):
        Collapsed(Gibbs("b"), over=["b"])
    with refused("`k` is discrete"):
        NUTS("k").bind(ppl.Model(lambda: ppl.sample("k", dist.Poisson(1))))


class Overreaching(Kernel):
    def step(self, key, values, log_density):
        return {"k": values["k"] + 1}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Metropolis("x", lambda v: v["x"] + 1), "must be one of `ppl.distributions`"),
        (Metropolis("k", lambda v: dist.Normal(v["k"], 1)), "must be discrete"),
        (Metropolis("x", lambda v: dist.Normal(np.zeros(3), 1)), r"has shape \(3,\)"),
        (Metropolis("x", lambda v: dist.Censored(dist.Normal(v["x"]), 0)), "single points"),
        (Metropolis("k", lambda v: dist.Categorical(np.eye(2)[v["k"]])), r"jnp.asarray\(table\)"),
        (Gibbs("x", conditional=lambda v: dist.Normal(v["x"])), "`x` cannot be read here"),
        (Collapsed(Metropolis("x", lambda v: dist.Normal(v["k"])), over="k"), "`k` cannot be read"),
        (Overreaching("x"), "a value for `k`, not its own site"),
        (Tempered(Overreaching("k")), "never calls `log_density`"),
        (RandomWalk("none"), "no element that a kernel could move"),
    ],
)
def test_a_slip_in_a_kernel(kernel, message):
    def model():
        ppl.sample("x", dist.Normal(ppl.sample("k", dist.Bernoulli(0.5)), 1))
        ppl.sample("none", dist.Normal(), shape=0)

    state = {"x": 0.0, "k": 0, "none": np.zeros(0)}
    with refused(message):
        sampler = kernel.bind(ppl.Model(model))
        jax.eval_shape(lambda key: sampler.step(key, sampler.init(key, state)), jax.random.key(0))


@pytest.mark.parametrize(
    ("log_density", "init", "message"),
    [
        (lambda v: -(v["x"] ** 2), {"x": [0.0, 1.0]}, "must return one number"),
        (lambda v: -(v["y"] ** 2), {"x": 0.0}, "`y` cannot be read"),
        (lambda v: -(v["x"] ** 2), {"x": np.nan}, "start of `x` must be finite"),
        (lambda v: jnp.log(v["x"]), {"x": -1.0}, "start values given for `x`"),
    ],
)
def test_a_bad_log_density(log_density, init, message):
    with refused(message):
        ppl.infer(ppl.Model.from_log_density(log_density, init), progress=False)


def test_a_default_run_that_would_fill_the_memory():
    model = ppl.Model(lambda: ppl.deterministic("wide", latent() * jnp.ones(10**7)))
    with refused(r"80.0 GB, mostly for `wide`.*`keep`"):
        ppl.infer(model, progress=False)


def test_too_many_sites():
    with refused(r"`x5000` is past the limit of 5,000 sites.*`shape`"):
        ppl.Model(lambda: [ppl.deterministic(f"x{k}", 0.0) for k in range(10**9)])
