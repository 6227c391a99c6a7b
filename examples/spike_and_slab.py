"""Variable selection in a linear regression, with a switch on each coefficient.

The data are simulated: 4 of the 20 columns matter, one of them only faintly, and neighbouring
columns are correlated. The plot is saved as `spike_and_slab.png` in the current directory.
"""

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import ppl
from ppl import distributions as dist


def spike_and_slab(X, y):
    share = ppl.sample("share", dist.Beta(1, 1))
    included = ppl.sample("included", dist.Bernoulli(share), shape=X.shape[1])
    beta = ppl.sample("beta", dist.Normal(0, 1), shape=X.shape[1])
    precision = ppl.sample("precision", dist.Gamma(1, 1))
    ppl.sample("y", dist.Normal(X @ (included * beta), 1 / jnp.sqrt(precision)), obs=y)


rows, columns = 100, np.arange(20)
rng = np.random.default_rng(0)
correlation = 0.6 ** np.abs(columns[:, None] - columns)
X = rng.normal(size=(rows, len(columns))) @ np.linalg.cholesky(correlation).T
truth = np.zeros(len(columns))
truth[[2, 7, 11, 16]] = 1.2, -0.8, 0.5, 0.35
y = rng.normal(X @ truth, 1)
model = ppl.Model(spike_and_slab, X, y)

if __name__ == "__main__":
    print(ppl.plan(model))
    fit = ppl.infer(model, seed=1)
    print(fit.summary(["share", "precision"]).round(2))
    chance = fit["included"].mean((0, 1))
    print(f"Probably included: columns {columns[chance > 0.5]}; truly {columns[truth != 0]}")

    # While a column is switched off, its beta follows the prior: only the product is of interest.
    effect = fit["included"] * fit["beta"]
    figure = Figure(figsize=(7, 5), layout="constrained")
    sizes, switches = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    sizes.vlines(columns, *np.quantile(effect, [0.05, 0.95], axis=(0, 1)))
    sizes.plot(columns, effect.mean((0, 1)), "o", label="Mean and 90% interval")
    sizes.plot(columns, truth, "kx", label="Truth")
    sizes.set(ylabel="Coefficient")
    sizes.legend()
    switches.bar(columns, chance)
    switches.set(xlabel="Column", ylabel="P(included)", xticks=columns)
    figure.savefig("spike_and_slab.png", dpi=150)
