"""Metropolis-Hastings on four states, with a proposal that is not symmetric.

The moves that the real kernel makes match the exact transition matrix, which is in detailed
balance. The plot is saved as `discrete_metropolis.png` in the current directory.
"""

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import ppl
from ppl import distributions as dist
from ppl.inference import Metropolis

weights = np.array([1.0, 4.0, 2.0, 3.0])
proposal = np.array(
    [
        [0.1, 0.6, 0.1, 0.2],  # The candidate's probabilities, from state 0.
        [0.2, 0.0, 0.7, 0.1],
        [0.1, 0.2, 0.1, 0.6],
        [0.5, 0.3, 0.2, 0.0],
    ]
)


def row_of_the_matrix(values):
    return dist.Categorical(jnp.asarray(proposal)[values["state"]])


model = ppl.Model(lambda: ppl.sample("state", dist.Categorical(logits=np.log(weights))))
fit = ppl.infer(model, Metropolis("state", row_of_the_matrix), draws=25_000, seed=1)
counts = np.zeros((4, 4), int)
np.add.at(counts, (fit["state"][:, :-1], fit["state"][:, 1:]), 1)
observed = counts / counts.sum(axis=1, keepdims=True)

exact = ppl.markov.metropolis_hastings(weights, proposal)
print("Stationary law:", exact.stationary().round(3), "Reversible:", exact.is_reversible())
print(f"The largest gap between the matrices is {abs(observed - exact.matrix).max():.4f}.")

figure = Figure(figsize=(10, 3.2), layout="constrained")
for state, panel in enumerate(figure.subplots(1, 4, sharey=True)):
    panel.bar(range(4), observed[state], color="lightsteelblue", label="sampled")
    panel.plot(exact.matrix[state], "k_", markersize=24, label="exact")
    panel.plot(proposal[state], "x", color="tab:red", label="proposed")
    panel.set(title=f"From state {state}", xlabel="To state", xticks=range(4))
figure.axes[0].set_ylabel("Probability")
figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")
figure.savefig("discrete_metropolis.png", dpi=150)
