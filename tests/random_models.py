"""A hypothesis strategy for small models, written as source text so that a failure can be read.

Every array is a number, or has 3 or 6 elements. An expression is of a *kind*: `real`, `positive`,
`unit` (between 0 and 1), `simplex`, `label` (0, 1 or 2) or `flag` (0 or 1). In a template, `<real>`
is such an expression of the length `<n>` in hand, and `<real 3>` one of length 3. A number has
length 0. The first templates of a list keep conditionals in closed form, and the later ones are
near misses.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import ppl
from ppl import distributions as dist

MAX_SITES = 5
PRIORS = {
    "real": [
        "Normal(0, 1)",
        "Normal(<real 0>, <positive 0>)",
        "Normal(<real>, <positive>)",
        "Laplace(<real 0>, <positive>)",
        "StudentT(4, <real>, <positive 0>)",
        "Truncated(Normal(<real>), low=<real 0>)",
    ],
    "positive": [
        "Gamma(2, <positive>)",
        "InverseGamma(3, <positive 0>)",
        "Exponential(1.5)",
        "HalfNormal(<positive 0>)",
        "LogNormal(<real>, 0.5)",
        "Uniform(0.2, 1 + <positive>)",
    ],
    "unit": ["Beta(2, <positive 0>)", "Uniform(0, 1)", "Uniform(0, <unit>)"],
    "simplex": ["Dirichlet(1 + <positive 3> * ONE[3])"],
    "label": ["Categorical(<simplex 3>)", "DiscreteUniform(0, 2)", "Binomial(2, <unit>)"],
    "flag": ["Bernoulli(<unit>)", "Bernoulli(logits=<real>)"],
}
VECTOR_PRIORS = {
    "real": [
        "MultivariateNormal(<real> * ONE[<n>], <positive 0> * SPREAD[<n>])",
        "MultivariateNormal(X[<n>], precision_matrix=SPREAD[<n>] * <positive 0>)",
        "GaussianRandomWalk(<positive 0>)",
        "ZeroSumNormal(<positive 0>)",
    ],
    "label": ["MarkovChain(<simplex 3>, MOVES)"],
}
CONSTANTS = {"real": "X[<n>]", "positive": "W[<n>]", "unit": "(W[<n>] / 3)", "simplex": "MOVES[0]"}
OPERATIONS = {
    "real": [
        "(<real> + <real>)",
        "(<real 0> - X[<n>] * <real>)",
        "(<positive 0> * <real>)",
        "(<real> / <positive>)",
        "(<flag> * <real>)",
        "jnp.where(X[<n>] > 0, <real>, <real>)",
        "jnp.where(<flag> == 1, <real>, <real 0>)",
        "(<real 3> * ONE[3])[<label>]",
        "(<real> * <real>)",
        "jnp.where(<real> > 0, <real>, 0.5)",
        "abs(<real>)",
        "jnp.floor(<real>)",
        "jnp.maximum(<real>, 0)",
        "jnp.log(<positive>)",
        "jnp.asarray(X[3])[jnp.clip(<real>, 0, 2).astype(int)]",
        "jax.lax.stop_gradient(<real>)",
        "looks_linear(<real>)",
        "jax.lax.cond(<real 0> > 0, jnp.negative, jnp.tanh, <real>)",
    ],
    "positive": [
        "(W[<n>] * <positive>)",
        "jnp.sqrt(<positive>)",
        "(<positive> ** -0.5)",
        "(1 / <positive>)",
        "(<positive> * <positive 0>)",
        "(<positive 3> * ONE[3])[<label>]",
        "jnp.where(X[<n>] > 0, <positive>, <positive>)",
        "jnp.where(<flag> == 1, <positive>, 0.7)",
        "(<positive> + W[<n>])",
        "(<positive> ** 2)",
        "jnp.exp(jnp.tanh(<real>))",
        "(0.5 + abs(<real>))",
    ],
    "unit": [
        "(1 - <unit>)",
        "(<unit 3> * ONE[3])[<label>]",
        "jnp.where(<flag> == 1, <unit>, 0.3)",
        "(<unit> * <unit>)",
        "(<unit> / 2)",
        "jax.nn.sigmoid(<real> / 4)",
    ],
    "simplex": ["<simplex>[::-1]", "jnp.asarray(MOVES)[<label 0>]", "(<simplex> @ MOVES)"],
    "label": ["(2 - <label>)", "(<flag> + <flag>)"],
    "flag": ["(1 - <flag>)", "(1 * (<label> == 1))", "(1 * (<real> > 0))"],
}
VECTOR_OPERATIONS = {
    "real": [
        "jnp.cumsum(<real> * ONE[<n>])",
        "jnp.diff(<real> * ONE[<n>], prepend=1.0)",
        "(SPREAD[<n>] @ (<real> * ONE[<n>]))",
        "(<real> * ONE[<n>]).at[np.array([0, 2, 0])].add(<real 3>)",
        "(<real> * ONE[<n>]).at[1].set(<real 0>)",
        "recur(<unit 0>, <real 0>, <real> * ONE[<n>])",
        "recur(0.5, 0.0, <real> * ONE[<n>], jnp.tanh)",
        "jnp.sort(<real> * ONE[<n>])",
    ],
    "flag": ["(1 * (np.arange(<n>) < 2 * <label 0>))", "jnp.roll(<flag> * np.ones(<n>, int), 1)"],
}
RESIZINGS = {
    (3, 6): ["{}[GROUP]", "jnp.tile({}, 2)", "jnp.repeat({}, 2)"],
    (6, 3): ["{}[::2]", "{}[GROUP[:3]]"],
    (3, 0): ["{}[1]", "{}.max()"],
    (6, 0): ["{}[-1]"],
}
MIXINGS = {
    (3, 6): ["(SPREAD[6][:, :3] @ {})"],
    (6, 3): ["jax.ops.segment_sum({}, GROUP, 3)"],
    (3, 0): ["({} * W[3]).sum()"],
    (6, 0): ["({} * W[6]).mean()"],
}
LIKELIHOODS = [
    ("Normal(<real>, <positive>)", "X[6]"),
    ("Normal(<real> + <real>, <positive 0>)", "X[6]"),
    ("Normal(<real>, <positive> ** -0.5)", "X[6]"),
    ("Normal(<real>, jnp.sqrt(<positive>))", "X[6]"),
    ("LogNormal(<real>, <positive 0>)", "W[6]"),
    ("MultivariateNormal(<real> * ONE[6], SPREAD[6] * <positive 0>)", "X[6]"),
    ("Poisson(<positive>)", "GROUP"),
    ("Poisson(jnp.exp(<real> / 4))", "GROUP"),
    ("Bernoulli(logits=<real>)", "GROUP % 2"),
    ("Binomial(2, <unit>)", "GROUP"),
    ("Categorical(<simplex 3>)", "GROUP"),
    ("Gamma(<positive 0>, <positive>)", "W[6]"),
    ("Laplace(<real>, <positive>)", "X[6]"),
    ("StudentT(3, <real>, <positive 0>)", "X[6]"),
    ("OrderedLogistic(<real>, np.array([-1.0, 1.0]))", "GROUP"),
    ("Censored(Normal(<real>, <positive 0>), high=1.0)", "np.minimum(X[6], 1)"),
    ("Uniform(0, 3 + <positive>)", "W[6]"),
]
FACTORS = ["-abs(<real>)", "-<real> ** 2 / 2", "jnp.log(<positive>)", "<flag> * <flag>"]


@jax.custom_jvp
def looks_linear(x):
    return jnp.tanh(x)


looks_linear.defjvp(lambda primals, tangents: (looks_linear(*primals), tangents[0]))


def recur(slope, start, shocks, bend=lambda x: x):
    return jax.lax.scan(lambda x, shock: (slope * bend(x) + shock,) * 2, start, shocks)[1]


def with_gaps(data):
    return np.where([0, 1, 0, 0, 1, 0], np.nan, data)


_X = np.array([0.8, -1.1, 0.0, 1.9, -0.4, 0.8])
NAMES = {
    **{name: getattr(dist, name) for name in dist.__all__},
    **{f.__name__: f for f in (looks_linear, recur, with_gaps, ppl.sample, ppl.factor)},
    **{"jax": jax, "jnp": jnp, "np": np, "GROUP": np.array([2, 0, 0, 1, 2, 0])},
    "X": {0: 0.6, 3: _X[:3], 6: _X},
    "W": {0: 1.3, 3: 1.5 + _X[:3] / 2, 6: 1.5 + _X / 2},
    "ONE": {n: np.ones(n) for n in (3, 6)},
    "SPREAD": {n: np.eye(n) + 0.4 * (np.eye(n, k=1) + np.eye(n, k=-1)) for n in (3, 6)},
    "MOVES": np.array([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]]),
}


def build(source):
    names = dict(NAMES)
    exec(source, names)
    return ppl.Model(names["model"])


@st.composite
def sources(draw):
    return _Writer(draw(st.randoms(use_true_random=True))).model()


class _Writer:
    def __init__(self, random):
        self.random, self.lines, self.sites, self.room = random, [], [], MAX_SITES

    def model(self):
        self.declare(self.random.choice(["real", "positive"]), 3, 1)
        for name in ("y", "w")[: self.random.choice([1, 1, 2])]:
            family, data = self.pick(LIKELIHOODS)
            gaps = self.random.random() < 0.25
            family, obs = self.fill(family, 6, 2), f"with_gaps({data})" if gaps else data
            self.lines.append(f"{name} = sample('{name}', {family}, obs={obs})")
            self.sites += [(name, "real", 6)] * (gaps and data == "X[6]")
        if self.random.random() < 0.15:
            self.lines.append(f"factor('f', {self.fill(self.pick(FACTORS), 3, 1)})")
        return "\n    ".join(["def model():", *self.lines])

    def pick(self, options):
        """The first is three times as likely as the last."""
        return self.random.choices(options, np.linspace(3, 1, len(options)))[0]

    def fill(self, template, n, depth):
        def expand(match):
            return self.expression(match[1], int(match[2] or n), depth)

        return re.sub(r"<([a-z]+) ?(\d?)>", expand, template.replace("<n>", str(n)))

    def expression(self, kind, n, depth):
        if depth > 0 and self.random.random() < 0.5:
            vectors = VECTOR_OPERATIONS.get(kind, []) if n and self.random.random() < 0.3 else []
            return self.fill(self.pick(vectors or OPERATIONS[kind]), n, depth - 1)
        known = [site for site in self.sites if site[1] == kind]
        if self.room and depth >= 0 and self.random.random() < (0.5 if known else 0.8):
            known = [self.declare(kind, n, depth)]
        if not known or (depth < 0 and self.random.random() < 0.5):
            whole = "np.array(1)" if not n else f"(GROUP[:{n}] % 2)"
            return self.fill(CONSTANTS.get(kind, whole), n, 0).join(["jnp.asarray(", ")"])
        name, _, length = self.random.choice(known)
        if not length or length == n:
            return name
        mixings = MIXINGS[length, n] if kind in ("real", "positive") else []
        return self.pick(RESIZINGS[length, n] + mixings).format(name)

    def declare(self, kind, n, depth):
        self.room -= 1
        name = f"{kind[0]}{MAX_SITES - self.room}"
        lengths = {"simplex": [3], "label": [0, min(n, 3)]}.get(kind, [0, 3, n, n])
        n = self.random.choice(lengths)
        vectors = VECTOR_PRIORS.get(kind, []) if n and self.random.random() < 0.25 else []
        prior = self.fill(self.pick(vectors or PRIORS[kind]), n, depth - 1)
        self.lines.append(f"{name} = sample('{name}', {prior}, shape={n or ()})")
        self.sites.append((name, kind, n))
        return self.sites[-1]
