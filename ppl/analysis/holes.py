"""NaN covariates on rows whose outcome is missing.

The density drops those rows, but its gradient would still multiply their NaN by zero.
"""

from dataclasses import replace
from operator import itemgetter

import numpy as np

from ppl.analysis.dependence import Dependence
from ppl.model import graph
from ppl.model.gaps import Gaps
from ppl.model.graph import Var
from ppl.model.masking import holes
from ppl.model.target import Target, Term


def without_unread_nan(target: Target) -> Target:
    """The same density, with a number in place of each NaN that it provably does not depend on."""
    return Target(target.sites, tuple(map(_patched, target.terms)))


def _patched(term: Term) -> Term:
    if not (term.total and term.law and term.law.weight):
        return term
    patches = {var: _patch(var) for var in holes([term.total]) if _is_unread(var, term.total)}
    total, gaussian, law = graph.substitute((term.total, term.gaussian, term.law), patches)
    return replace(term, total=total, log_density=itemgetter(total), gaussian=gaussian, law=law)


def _is_unread(data: Var, total: Var) -> bool:
    gaps = Gaps(data.value, np.isnan(data.value))
    (unknowns, filled), _ = graph.trace(
        lambda: (x := graph.latent("<nan>", gaps.shape, data.dtype), gaps.fill(x))
    )
    pattern = Dependence(unknowns)(graph.substitute(total, {data: filled}))
    return pattern is not None and pattern.nnz == 0


def _patch(data: Var) -> Var:
    known = ~np.isnan(data.value)
    stand_in = data.value[known][0] if known.any() else 1.0
    return graph.constant(np.where(known, data.value, stand_in), data.dtype)
