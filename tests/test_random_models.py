"""What analysis claims about random models. `RANDOM_MODELS=5000 RANDOM_SEED=1` is a long run."""

import os
from collections import Counter

import claims
import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from random_models import build, sources

import ppl
from ppl import distributions as dist
from ppl.analysis import dependence, rules
from ppl.inference.conditionals import pairs

COUNT, SEED = int(os.environ.get("RANDOM_MODELS", 40)), int(os.environ.get("RANDOM_SEED", 0))


def confirm(source):
    """The kinds of claim that were made and found true, or None for a model with no density."""
    try:
        model = build(source)
    except ppl.ModelError:
        return None
    if not (case := claims.scattered(model.target, np.random.default_rng(0))):
        return None
    with np.errstate(all="ignore"):
        found = [kind for check in claims.CHECKS for kind in check(case)]
    ppl.plan(model)
    return found


@pytest.mark.thorough
def test_every_claim_holds(x64):
    kinds = Counter()

    @seed(SEED)
    @settings(max_examples=COUNT, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(sources())
    def check(source):
        assume(found := confirm(source))
        kinds.update(set(found))
        if kinds["independence"] % 200 == 0:
            jax.clear_caches()

    check()
    print(dict(kinds))
    assert {"GaussianConditional", "ConjugateConditional", "EnumeratedConditional"} <= kinds.keys()


PLANTED = """def model():
    rate = sample('rate', Gamma(2, 1))
    a = sample('a', Normal(), shape=3)
    sample('y', Normal(jnp.cumsum(abs(a)), 1), obs=X[3])
    sample('n', Poisson(W[6] * rate), obs=GROUP)"""


def test_a_false_claim_of_each_kind_is_caught(monkeypatch, x64):
    assert "ConjugateConditional" in confirm(PLANTED)
    no_exposure = pairs.Pair(1, lambda law: (law.value, 1.0))
    faults = [
        (rules.RULES, "abs", rules.RULES["neg"]),
        (pairs.KINDS[dist.Gamma].children, (dist.Poisson, "rate"), no_exposure),
        (dependence._RULES, "cumsum", dependence._RULES["neg"]),
    ]
    for table, key, entry in faults:
        with monkeypatch.context() as patch, pytest.raises(AssertionError, match="Not equal"):
            patch.setitem(table, key, entry)
            confirm(PLANTED)
