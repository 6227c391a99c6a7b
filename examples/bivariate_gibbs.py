"""The Gibbs sampler on a standard bivariate normal with correlation rho.

Each conditional is Normal(rho * other, 1 - rho^2), so a sweep has lag-1 autocorrelation rho^2. A
joint draw has none. The plot is saved as `bivariate_gibbs.png` in the current directory.
"""

import numpy as np
from matplotlib.figure import Figure

import ppl
from ppl import distributions as dist
from ppl.inference import Cycle, Gibbs, Metropolis

rho = 0.9


def bivariate():
    x = ppl.sample("x", dist.Normal(0, 1))
    ppl.sample("y", dist.Normal(rho * x, np.sqrt(1 - rho**2)))


model = ppl.Model(bivariate)
conditional = model.conditional("x", {"y": 2.0})
print(f"Given y = 2, x has mean {conditional.mean:.2f} and variance {conditional.variance:.2f}.")

kernels = {
    "Sweep": Cycle(Gibbs("x"), Gibbs("y")),
    "As a proposal": Cycle(Metropolis("x", lambda v: model.conditional("x", v)), Gibbs("y")),
    "Joint draw": Gibbs("x", "y"),
}
fits = {name: ppl.infer(model, kernel, draws=10_000, seed=1) for name, kernel in kernels.items()}

figure = Figure(figsize=(11, 3.6), layout="constrained")
sweep, joint, decay = figure.subplots(1, 3)
lags = np.arange(1, 21)
for name, fit in fits.items():
    x, accepted = fit["x"], next(iter(fit.stats.values()))["acceptance_rate"]
    correlations = [np.mean(x[:, lag:] * x[:, :-lag]) / np.mean(x**2) for lag in lags]
    print(f"{name}: lag-1 autocorrelation {correlations[0]:.2f}, accepted {accepted:.0%}")
    decay.plot(lags, correlations, "o", markersize=4, label=name)
decay.plot(lags, rho ** (2 * lags), "k--", label=r"$\rho^{2k}$")
decay.set(xlabel="Lag k", ylabel="Autocorrelation of x", xticks=[1, 5, 10, 15, 20])
decay.legend()
for panel, name, style in ((sweep, "Sweep", "steps-post"), (joint, "Joint draw", "default")):
    x, y = fits[name]["x"][0], fits[name]["y"][0]
    panel.plot(x[:2000], y[:2000], ".", color="lightgray", markersize=3)
    panel.plot(x[:15], y[:15], "o-", drawstyle=style, markersize=4)
    panel.set(title=f"{name}: 15 steps", xlabel="x", ylabel="y")
figure.savefig("bivariate_gibbs.png", dpi=150)
