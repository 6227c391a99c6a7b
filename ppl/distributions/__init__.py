"""Probability distributions. Family and parameter names follow NumPyro's."""

from ppl.distributions import supports
from ppl.distributions.base import Distribution
from ppl.distributions.bounded import Beta, Uniform
from ppl.distributions.categorical import Categorical, DiscreteUniform, Multinomial
from ppl.distributions.discrete import Bernoulli, Binomial, Poisson
from ppl.distributions.normal import LinearNormal, LogNormal, MultivariateNormal, Normal
from ppl.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
)
from ppl.distributions.real import Cauchy, Flat, Laplace, StudentT
from ppl.distributions.structured import AR, GaussianRandomWalk, ZeroSumNormal

__all__ = [
    "AR",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "Laplace",
    "LinearNormal",
    "LogNormal",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "StudentT",
    "Uniform",
    "ZeroSumNormal",
    "supports",
]
