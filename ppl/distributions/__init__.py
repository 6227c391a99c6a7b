"""Probability distributions. Family and parameter names follow NumPyro's."""

from ppl.distributions import supports
from ppl.distributions.base import Distribution
from ppl.distributions.bounded import Beta, Uniform
from ppl.distributions.categorical import Categorical, DiscreteUniform, Multinomial, OrderedLogistic
from ppl.distributions.chain import MarkovChain
from ppl.distributions.discrete import Bernoulli, Binomial, Geometric, Poisson
from ppl.distributions.folded import HalfCauchy, HalfFlat, HalfNormal, HalfStudentT
from ppl.distributions.matrices import InverseWishart, LKJCholesky, Wishart
from ppl.distributions.mixture import Mixture
from ppl.distributions.multivariate import Dirichlet, MultivariateStudentT
from ppl.distributions.normal import LinearNormal, LogNormal, MultivariateNormal, Normal
from ppl.distributions.ordered import Ordered
from ppl.distributions.overdispersed import BetaBinomial, NegativeBinomial2, ZeroInflatedPoisson
from ppl.distributions.positive import Chi2, Exponential, Gamma, InverseGamma, Pareto, Weibull
from ppl.distributions.real import Cauchy, Flat, Gumbel, Laplace, Logistic, StudentT
from ppl.distributions.spatial import ICAR
from ppl.distributions.structured import AR, GaussianRandomWalk, ZeroSumNormal
from ppl.distributions.truncated import Censored, Truncated

__all__ = [
    "AR",
    "ICAR",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Chi2",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "InverseWishart",
    "LKJCholesky",
    "Laplace",
    "LinearNormal",
    "LogNormal",
    "Logistic",
    "MarkovChain",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial2",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "StudentT",
    "Truncated",
    "Uniform",
    "Weibull",
    "Wishart",
    "ZeroInflatedPoisson",
    "ZeroSumNormal",
    "supports",
]
