"""Every rule of analysis, against what its primitive computes.

Each operand is in turn part of the site `x`, a multiple of other sites, and data. `RULE_ROUNDS=20`
repeats all of that with other numbers.
"""

import inspect
import itertools
import os

import jax
import numpy as np
import pytest
from on_host import on_host
from primitive_cases import CASES

from ppl.analysis import dependence, layout, powers, reach, rules, scalars, scalings, summands
from ppl.analysis.affine import Linearisation, obstacles
from ppl.analysis.specialise import specialise
from ppl.model import graph
from ppl.model.graph import Point
from ppl.model.target import Site

ROUNDS = int(os.environ.get("RULE_ROUNDS", 1))
SHAPES = {"x": (18,), "w": (2,), "s": ()}
TABLES = {
    "affine": rules.RULES,
    "free form": rules.CONDITIONED_RULES,
    "scalars": scalars._RULES.keys() - {"if", "unless"},  # Those two are halves of `select_n`.
    "dependence": dependence._RULES,
    "power": {*layout.REARRANGED, *powers._EXPONENTS, "mul", "div", "sub", "pow", "integer_pow"},
    "summands": {*summands._KEEPS_TOTAL, *summands._SIGNS},
    "scalings": scalings._EXPONENTS,
    "reach": reach._RISING,
}
NEWER = {"fma", "log2", "stack", "tile", "unstack"}
"""Primitives that the oldest JAX may lack."""


class Use:
    """One case, with a role for each operand."""

    def __init__(self, case, roles, seed):
        rng = np.random.default_rng(seed)
        self.case, self.roles, self.seed = case, roles, seed
        self.values = {name: rng.uniform(0.05, 0.95, shape) for name, shape in SHAPES.items()}
        self.places = rng.permutation(18).reshape(3, 3, 2)
        self.data = rng.choice([-0.7, 0, 0.1, 0.3, 0.6, 0.9, 1.4], (3, 3, 2))
        if "=" in roles:
            self.places[:], self.data[:] = self.places[0], 1 + (roles[0] != "1")
        (self.sites, self.outputs), self.nodes = graph.trace(self._traced)

    def _traced(self):
        sites = {name: graph.latent(name, shape, float) for name, shape in SHAPES.items()}
        return sites, self._apply(sites, jax.numpy.asarray)

    def _apply(self, values, convert):
        def operand(role, places, data):
            if role in "x=":
                return values["x"][places]
            return data * values["w"][places % 2] * values["s"] if role == "w" else data

        operands = map(convert, map(operand, self.roles, self.places, self.data))
        return jax.tree.leaves(self.case(np.random.default_rng(self.seed), *operands))

    def truth(self, **changes):
        """By JAX itself."""
        found = self._apply(self.values | changes, jax.device_put)
        return np.concatenate([np.ravel(x) for x in map(np.asarray, found)]).astype(float)

    def evaluate(self, function, **changes):
        values = self.values | changes
        return on_host(lambda values: function(Point(values)), values)(values)

    def assert_same(self, found, **changes):
        expected, found = self.truth(**changes), np.hstack([np.ravel(x) for x in found])
        finite = np.isfinite(expected)
        np.testing.assert_allclose(found[finite], expected[finite], 1e-9, 1e-12, err_msg=self.roles)


def affine(use):
    if any(var.dtype != float for var in use.outputs) or any(obstacles(use.outputs, "x")):
        return False
    for rebase in (False, True):
        linear = Linearisation(use.outputs, [Site("x", use.sites["x"], (), None)], rebase)
        forms, features = [linear.form(var).whole() for var in use.outputs], linear.features
        basis = linear.unknowns.basis().toarray()
        own = basis[linear.elements["x"], :-1]
        assert np.linalg.slogdet(own)[1] == pytest.approx(linear.unknowns.log_jacobian)
        unknowns = basis @ np.append(np.linalg.solve(own, use.values["x"]), 1)
        numbers = _factors(use, features.factors, features.factor) * unknowns[features.unknown]
        use.assert_same([rows @ numbers[: rows.shape[1]] for rows in forms])
    return True


def _factors(use, factors, wanted):
    program = factors.program(wanted)
    return use.evaluate(lambda point: program(program.inputs(point)))


def scaled_factors(use):
    table = scalars.Scalars(graph.ancestors(use.outputs))
    found = [table(var, np.arange(var.size)) for var in use.outputs]
    use.assert_same([x.constant * _factors(use, table.factors, x.factor) for x in found])


def dependent(use):
    depends, before = dependence.Dependence(use.sites["x"]), use.truth()
    reads = np.vstack([depends(var).toarray() for var in use.outputs])
    for element, value in itertools.product(np.unique(use.places[: len(use.roles)]), (-3, 0.5, 7)):
        after = use.truth(x=np.where(np.arange(18) == element, value, use.values["x"]))
        kept = ~reads[:, element]  # `betainc` iterates until all converge, which moves a last bit.
        np.testing.assert_allclose(after[kept], before[kept], 1e-14)


def power(use):
    found = [powers.power_of(var, use.sites["x"]) for var in use.outputs if "x" in var.reads]
    if not found or not all(isinstance(proof, powers.Power) for proof in found):
        return False
    sources = use.evaluate(lambda point: [point[proof.source] for proof in found])

    def raised(x):
        table = np.concatenate([x, 1 - x, [1]])
        places = [np.nan_to_num(source, nan=-1).astype(int).ravel() for source in sources]
        return np.concatenate(
            [table[at] ** p.exponent for at, p in zip(places, found, strict=True)]
        )

    multiples, other = use.truth() / raised(use.values["x"]), use.values["x"][::-1] / 2
    use.assert_same([multiples * raised(other)], x=other)
    if not any(proof.scaled for proof in found):
        np.testing.assert_allclose(multiples[np.hstack([s.ravel() for s in sources]) >= 0], 1)
    return True


def rewritings(use):
    """Sums taken apart, scalars pulled out, and a known value put in."""
    totals = [graph.extend(jax.numpy.sum, var) for var in use.outputs]
    parts = summands.summands(totals, lambda var: "x" in var.reads)
    pulled = [scalings.scalars_last(var) for var in use.outputs]
    even = np.full(18, use.values["x"][0])
    known = specialise(use.outputs, use.sites["x"], even)
    parts, pulled, known = use.evaluate(lambda point: point.evaluate([parts, pulled, known]))
    if np.isfinite(total := use.truth().sum()):
        assert sum(map(np.sum, parts)) == pytest.approx(total)
    use.assert_same(pulled)
    use.assert_same(known, x=even)


def bounded(use):
    ends = [np.broadcast_arrays(*reach.reach(var), np.empty(var.shape))[:2] for var in use.outputs]
    low, high = np.hstack([np.reshape(pair, (2, -1)) for pair in ends])
    assert not np.any((use.truth() < low - 1e-12) | (use.truth() > high + 1e-12))


def is_out_of_range(use):
    """A model with such a constant index is refused, so it never reaches a normal block."""
    gathers = [node for node in use.nodes if node.name == "gather" and layout.rearranged(node)]
    return any(np.isnan(layout.Origins(node).numbers[0]).any() for node in gathers)


def uses(name):
    """Each `=` is one and the same part of `x`, and `1` is data that are equal throughout."""
    for seed, case in itertools.product(range(ROUNDS), CASES[name]):
        count = sum(p.default is p.empty for p in inspect.signature(case).parameters.values()) - 1
        roles = {"".join(roles) for roles in itertools.product("xwd", repeat=count)} - {"d" * count}
        roles |= {"1=", "=1", "=="} if count == 2 else set()
        yield from (Use(case, role, seed) for role in sorted(roles))


@pytest.mark.parametrize("name", CASES)
def test_the_rules_describe_the_primitive(name, x64):
    if name in NEWER and not hasattr(jax.lax, name):
        pytest.skip("This JAX has no such primitive.")
    proved = set()
    with np.errstate(all="ignore"):
        for use in uses(name):
            assert name in {node.name for node in use.nodes}
            linear = () if is_out_of_range(use) else (affine, scaled_factors)
            for check in (*linear, power, dependent, rewritings, bounded):
                if check(use) and "x" in use.outputs[0].reads:
                    proved.add(check.__name__)
    # A rule that always declined would pass.
    assert proved == {kind for kind in ("affine", "power") if name in TABLES[kind]}


@pytest.mark.parametrize("table", TABLES)
def test_every_rule_has_a_case(table):
    assert set(TABLES[table]) - CASES.keys() == set()
