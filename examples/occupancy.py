"""Which sites a species occupies, when a visit to an occupied site can miss it.

The data are simulated. The plot is saved as `occupancy.png` in the current directory.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

import ppl
from ppl import distributions as dist


def occupancy(forest, y):
    a = ppl.sample("a", dist.Normal(0, 2))
    b = ppl.sample("b", dist.Normal(0, 2))
    p = ppl.sample("p", dist.Beta(1, 1))
    z = ppl.sample("z", dist.Bernoulli(logits=a + b * forest))
    ppl.sample("y", dist.Bernoulli(z[:, None] * p), obs=y)


sites, visits, truth = 200, 4, {"a": 0.3, "b": 1.2, "p": 0.35}
rng = np.random.default_rng(0)
forest = rng.normal(size=sites)
occupied = rng.binomial(1, expit(truth["a"] + truth["b"] * forest))
y = rng.binomial(1, occupied[:, None] * truth["p"], size=(sites, visits))
model = ppl.Model(occupancy, forest, y)

if __name__ == "__main__":
    print(ppl.plan(model))
    fit = ppl.infer(model, seed=1)
    print(fit.summary(list(truth)).assign(truth=truth).round(2))
    seen, total = y.any(1), fit["z"].sum(-1)
    low, high = np.quantile(total, [0.05, 0.95])
    print(
        f"Occupied: {low:.0f} to {high:.0f} sites (90%); {seen.sum()} seen, {occupied.sum()} true"
    )

    grid = np.linspace(forest.min(), forest.max(), 100)
    chance = expit(fit["a"].reshape(-1, 1) + fit["b"].reshape(-1, 1) * grid)
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel = figure.subplots()
    band = np.quantile(chance, [0.05, 0.95], axis=0)
    panel.fill_between(grid, *band, color="lightgray", label="Before any visit (90%)")
    panel.plot(grid, expit(truth["a"] + truth["b"] * grid), "k--", label="Truth")
    for label, chosen in {"Sites with a sighting": seen, "Sites with none": ~seen}.items():
        panel.plot(forest[chosen], fit["z"].mean((0, 1))[chosen], ".", label=label)
    panel.set(xlabel="Forest cover (standardised)", ylabel="P(occupied)")
    panel.legend(loc="upper left", bbox_to_anchor=(0, 0.92))
    figure.savefig("occupancy.png", dpi=150)
