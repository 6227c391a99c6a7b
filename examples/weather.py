"""Weather as a three-state Markov chain, whose forecasts forget what it is like today.

The probabilities are made up. The plot is saved as `weather.png` in the current directory.
"""

import numpy as np
from matplotlib.figure import Figure

from ppl.markov import FiniteChain

states = ["sunny", "cloudy", "rainy"]
chain = FiniteChain(
    [
        [0.7, 0.2, 0.1],  # Tomorrow, if today is sunny.
        [0.3, 0.4, 0.3],
        [0.2, 0.3, 0.5],
    ]
)
days = np.arange(11)
forecasts = np.array([[chain.forecast(today, day) for day in days] for today in range(len(states))])
stationary = chain.stationary()
gap = chain.spectral_gap()

for state, probability in zip(states, stationary, strict=True):
    print(f"In the long run, {probability:.1%} of days are {state}.")
print(f"The distance from that law shrinks by about {gap:.0%} a day.")

figure = Figure(figsize=(10, 3.6), layout="constrained")
panels = figure.subplots(1, len(states), sharey=True)
for panel, today, forecast in zip(panels, states, forecasts, strict=True):
    for index, colour in enumerate(["tab:orange", "tab:gray", "tab:blue"]):
        panel.plot(days, forecast[:, index], "o-", color=colour, markersize=4, label=states[index])
        panel.axhline(stationary[index], color=colour, linestyle="--", linewidth=1)
    panel.set(title=f"Today is {today}", xlabel="Days ahead")
panels[0].set_ylabel("Probability")
panels[-1].legend()
figure.suptitle("Every forecast converges on the stationary law (dashed)")
figure.savefig("weather.png", dpi=150)
