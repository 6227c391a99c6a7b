"""Multilevel regression and post-stratification: regional opinion from a lopsided survey.

The population and the survey are simulated. Older people answer far more often and agree more, so
the raw shares are too high. The model predicts every cell of the census, those of one region that
nobody surveyed included, and weights them by population. The plot is saved as
`poststratification.png` in the current directory.
"""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

import ppl
from ppl import distributions as dist


def opinion(region, age, asked, agreed):
    base = ppl.sample("base", dist.Normal(0, 2))
    region_sd = ppl.sample("region_sd", dist.HalfNormal(1))
    age_sd = ppl.sample("age_sd", dist.HalfNormal(1))
    by_region = ppl.sample("by_region", dist.Normal(0, region_sd), dims="region")
    by_age = ppl.sample("by_age", dist.Normal(0, age_sd), dims="age")
    logits = base + by_region[region] + by_age[age]
    ppl.deterministic("share", jax.nn.sigmoid(logits))
    ppl.sample("agreed", dist.Binomial(asked, logits=logits), obs=agreed)


rng = np.random.default_rng(1)
regions, ages = list("ABCDEFGHIJKLMNOP"), ["18-29", "30-44", "45-59", "60-74", "75+"]
census = pd.MultiIndex.from_product([regions, ages], names=["region", "age"]).to_frame(index=False)
census["people"] = np.outer(rng.lognormal(9, 0.6, 16), [5, 6, 5, 3, 1]).ravel().round()
effects = np.add.outer(rng.normal(0, 0.4, 16), np.linspace(-1, 1, 5))
census["share"] = special.expit(effects.ravel())
response_rates = np.tile([1, 2, 5, 15, 30], 16) * 1e-4
census["asked"] = rng.binomial(census.people.astype(int), response_rates) * (census.region != "P")
census["agreed"] = rng.binomial(census.asked, census.share)
survey = census[census.asked > 0]

model = ppl.Model(
    opinion,
    survey.region,
    survey.age,
    survey.asked,
    survey.agreed,
    index={"region": "region", "age": "age"},
)
fit = ppl.infer(model, seed=1)
print(fit.summary(["base", "region_sd", "age_sd"]).round(2))

cells = fit.predict(region=census.region, age=census.age, asked=1, sites="share", seed=1)["share"]
weights = pd.get_dummies(census.region).mul(census.people, axis=0)
weights /= weights.sum()
regional = cells.reshape(-1, len(census)) @ weights.to_numpy()
totals = survey.groupby("region")[["agreed", "asked"]].sum()
table = pd.DataFrame({"true": census.share @ weights, "raw": totals.agreed / totals.asked})
table[["5%", "estimate", "95%"]] = np.quantile(regional, [0.05, 0.5, 0.95], axis=0).T
errors = table[["raw", "estimate"]].sub(table["true"], axis=0).abs().mean()
print(f"Mean error of a region's share: {errors.raw:.3f} raw, {errors.estimate:.3f} modelled.")

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
axes.vlines(table.index, table["5%"], table["95%"], alpha=0.4, linewidth=3)
axes.plot(table.estimate, "o", label="Post-stratified, 90%")
axes.plot(table.raw, "x", color="tab:red", label="Raw survey")
axes.plot(table["true"], "k_", markersize=14, label="True")
axes.set(xlabel="Region (P was not surveyed)", ylabel="Share who agree")
figure.legend(loc="outside upper center", ncols=3)
figure.savefig("poststratification.png", dpi=150)
