"""Probabilistic models as plain Python functions, sampled with derived exact conditionals."""

from ppl import distributions, inference, markov, testing
from ppl.api.infer import infer, plan
from ppl.api.model import Model
from ppl.errors import ConvergenceWarning, ModelError, NotConjugateError
from ppl.model.primitives import deterministic, factor, sample
from ppl.results.fit import Fit

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Model",
    "ModelError",
    "NotConjugateError",
    "deterministic",
    "distributions",
    "factor",
    "infer",
    "inference",
    "markov",
    "plan",
    "sample",
    "testing",
]
