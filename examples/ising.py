"""Restoring a noisy binary image, with an Ising prior that favours neighbours which agree.

The image is simulated. The plot is saved as `ising.png` in the current directory.
"""

import numpy as np
from matplotlib.figure import Figure

import ppl
from ppl import distributions as dist


def ising(y, coupling, noise):
    z = ppl.sample("z", dist.Bernoulli(0.5), shape=y.shape)
    # The coupling is fixed: a latent one would need the prior's normalising constant.
    agreeing = (z[1:] == z[:-1]).sum() + (z[:, 1:] == z[:, :-1]).sum()
    ppl.factor("neighbours", coupling * agreeing)
    ppl.sample("y", dist.Normal(z, noise), obs=y)


coupling, noise = 0.8, 0.6
row, column = np.indices((32, 32))
disc = np.hypot(row - 11, column - 12) < 8
bar = (abs(row - 25) < 4) & (abs(column - 18) < 11)
truth = (disc | bar).astype(int)
y = np.random.default_rng(0).normal(truth, noise)
model = ppl.Model(ising, y, coupling, noise)

if __name__ == "__main__":
    print(ppl.plan(model))
    fit = ppl.infer(model, seed=1)
    chance = fit["z"].mean((0, 1))
    before, after = (np.mean((image > 0.5) != truth) for image in (y, chance))
    print(f"Wrong pixels: {before:.1%} by thresholding the data, {after:.1%} by the posterior")

    figure = Figure(figsize=(9, 3.3), layout="constrained")
    images = {"Truth": truth, "Data": y, "Posterior mean": chance}
    for panel, (title, image) in zip(figure.subplots(1, 3), images.items(), strict=True):
        panel.imshow(image, cmap="gray")
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig("ising.png", dpi=150)
