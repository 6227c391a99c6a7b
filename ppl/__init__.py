"""Probabilistic models as plain Python functions, sampled with derived exact conditionals."""

from ppl import distributions, inference, markov, testing
from ppl.api.diagram import graph
from ppl.api.infer import infer, plan
from ppl.api.load import load
from ppl.api.model import Model
from ppl.errors import ConvergenceWarning, ModelError, NotConjugateError
from ppl.model.primitives import deterministic, factor, sample
from ppl.results.fit import Fit
from ppl.results.prediction import Prediction
from ppl.storage import FileError

__all__ = [
    "ConvergenceWarning",
    "FileError",
    "Fit",
    "Model",
    "ModelError",
    "NotConjugateError",
    "Prediction",
    "deterministic",
    "distributions",
    "factor",
    "graph",
    "infer",
    "inference",
    "load",
    "markov",
    "plan",
    "sample",
    "testing",
]
