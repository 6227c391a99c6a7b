"""Group effects measured from their prior mean, by a change of unknowns.

Under `a ~ Normal(mu, tau)`, the precision of `mu` is a difference of two numbers of size
`1 / tau^2`, and is lost as `tau` nears zero. With `a - mu` as the unknown nothing cancels.
"""

import numpy as np

from ppl.analysis.factors import ONE
from ppl.analysis.forms import OFFSET, Features, Form, Unknowns
from ppl.analysis.scalars import Scaled
from ppl.arrays import Ints, entry_rows

MAX_WIDTH = 64


def as_deviations(prior: Form, own: Ints, features: Features, unknowns: Unknowns) -> Form:
    """The residuals of a site's `prior`, rebased if each is `factor * (own element - a mean)`."""
    if prior.size != len(own) or prior.width > MAX_WIDTH or np.isin(own, unknowns.defined).any():
        return prior
    rows = prior.whole()
    rows.sum_duplicates()
    rows.eliminate_zeros()
    row, factor, unknown = (
        entry_rows(rows),
        features.factor[rows.indices],
        features.unknown[rows.indices],
    )
    is_own = np.isin(unknown, own)
    if not (
        np.array_equal(unknown[is_own], own) and np.array_equal(row[is_own], np.arange(len(own)))
    ):
        return prior
    scale = Scaled(rows.data[is_own], factor[is_own])
    alike = factor == scale.factor[row]
    mean = alike & ~is_own
    if np.all(scale.factor == ONE) or not mean.any() or np.any(unknown[~alike] != OFFSET):
        return prior
    new = unknowns.new(len(own))
    unknowns.define(
        own,
        np.concatenate([own, own[row[mean]]]),
        np.concatenate([new, unknown[mean]]),
        np.concatenate([np.ones(len(own)), -rows.data[mean] / scale.constant[row[mean]]]),
        0.0,
    )
    # Written afresh, so that the mean cancels exactly and not just to rounding.
    rest = features.rows(np.where(alike, 0, rows.data), rows.indices, rows.indptr)
    rebased = features.add(features.single(scale, new), rest)
    return Form(features, prior.size, rebased.__getitem__, prior.width)
