"""One density, known up to a constant, by three kinds of Metropolis-Hastings proposal.

f(x) = x^(-5/2) exp(-2/x) on x > 0 is InverseGamma(1.5, 2), so E[1/x] = 0.75. A fourth proposal,
Uniform(0, 100), cuts off the tail and gets a warning. The plot is saved as `three_proposals.png`.
"""

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Independence, Metropolis, RandomWalk


def density():
    x = ppl.sample("x", dist.HalfFlat())  # Says that x > 0, so a random walk moves log(x).
    ppl.factor("f", -2.5 * jnp.log(x) - 2 / x)


kernels = {
    "Random walk": RandomWalk("x"),
    "Asymmetric": Metropolis("x", lambda values: dist.Exponential(1 / values["x"])),
    "Independence": Independence("x", proposal=dist.HalfCauchy(2)),
    "Uniform(0, 100)": Independence("x", proposal=dist.Uniform(0, 100)),
}
model = ppl.Model(density)
fits = {name: ppl.infer(model, kernel, draws=25_000, seed=1) for name, kernel in kernels.items()}

figure = Figure(figsize=(11, 5), layout="constrained")
grid = np.geomspace(0.1, 2000, 200)
for (name, fit), (trace, tail) in zip(
    fits.items(), figure.subplots(2, 4, sharey="row").T, strict=True
):
    x, (figures,) = fit["x"], fit.stats.values()
    print(f"{name}: E[1/x] = {np.mean(1 / x):.3f}, accepted {figures['acceptance_rate']:.0%}")
    trace.step(range(100), x[0, :100], where="post")  # Flat where a rejection repeats the state.
    trace.set(title=name, xlabel="Step", yscale="log")
    tail.loglog(grid, np.mean(x.ravel() > grid[:, None], axis=1), linewidth=3, label="sampled")
    tail.loglog(grid, stats.invgamma(1.5, scale=2).sf(grid), "k--", label="exact")
    tail.set(xlabel="x")
figure.axes[0].set_ylabel("x")
figure.axes[4].set_ylabel("Probability above x")
figure.axes[4].legend()
figure.savefig("three_proposals.png", dpi=150)
