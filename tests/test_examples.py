"""The examples run. The textbook ones give their exact answers."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from exact import assert_expectation
from scipy import optimize, stats

import ppl

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.thorough


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    "name", ["nile", "mixture", "change_point", "occupancy", "spike_and_slab", "ising"]
)
def test_an_analysis_converges(name, run):
    assert run(name)["fit"].converged


def test_radon(run):
    example = run("radon")
    assert example["fit"].converged
    assert example["ranking"].index[0] == "by county"


def test_poststratification_removes_most_of_the_surveys_bias(run):
    example = run("poststratification")
    assert example["fit"].converged
    assert example["errors"].estimate < example["errors"].raw / 2


def test_survival_agrees_with_maximum_likelihood(run):
    example = run("survival")
    fit, data, died = example["fit"], example["model"].dataset.arguments, example["died"]

    def deviance(p):
        law = stats.weibull_min(p[3], scale=np.exp(p[data["sex"]] + p[2] * data["decades"]))
        return -np.where(died, law.logpdf(data["days"]), law.logsf(data["days"])).sum()

    best = optimize.minimize(deviance, [6, 6, 0, 1], method="Nelder-Mead").x
    table = fit.summary(["baseline", "slope", "shape"])
    assert fit.converged
    assert np.all(abs(table["mean"] - best) < table.sd / 2)  # The priors are weak.


def test_discrete_metropolis(run):
    example = run("discrete_metropolis")
    counts, exact = example["counts"], example["exact"].matrix
    flows = example["weights"][:, None] * exact
    np.testing.assert_allclose(flows, flows.T)
    for seen, row in zip(counts, exact, strict=True):
        assert stats.chisquare(seen[row > 1e-12], seen.sum() * row[row > 1e-12]).pvalue > 1e-4
    assert Path("discrete_metropolis.png").exists()


def test_three_proposals(run):
    with pytest.warns(
        ppl.ConvergenceWarning, match=r"Uniform.* misses part of the support"
    ) as seen:
        fits = run("three_proposals")["fits"]
    assert len(seen) == 1
    assert not fits.pop("Uniform(0, 100)").converged
    for fit in fits.values():
        assert_expectation(1 / fit["x"], 0.75)
        assert_expectation(fit["x"] > 30, stats.invgamma(1.5, scale=2).sf(30))


def test_bivariate_gibbs(run):
    example = run("bivariate_gibbs")
    conditional, fits = example["conditional"], example["fits"]
    assert (conditional.mean, conditional.variance) == pytest.approx((1.8, 0.19))
    for name, correlation in {"Sweep": 0.81, "As a proposal": 0.81, "Joint draw": 0}.items():
        x = fits[name]["x"]
        assert_expectation((x[:, 1:] - correlation * x[:, :-1]) * x[:, :-1], 0)
        assert_expectation(x * fits[name]["y"], 0.9)
    assert next(iter(fits["As a proposal"].stats.values()))["acceptance_rate"] == 1
