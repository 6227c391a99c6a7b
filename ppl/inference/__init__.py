"""Kernels to compose by hand. `ppl.plan` builds its choices from the same ones."""

from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.centred import Centred
from ppl.inference.kernels.collapsed import Collapsed
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.kernels.hmc import HMC
from ppl.inference.kernels.independence import Independence
from ppl.inference.kernels.metropolis import Metropolis
from ppl.inference.kernels.mix import Mix
from ppl.inference.kernels.non_centred import NonCentred
from ppl.inference.kernels.nuts import NUTS
from ppl.inference.kernels.paired import Paired
from ppl.inference.kernels.random_walk import RandomWalk
from ppl.inference.kernels.repeat import Repeat
from ppl.inference.kernels.scale_mixture import ScaleMixture
from ppl.inference.kernels.shift import Shift
from ppl.inference.kernels.simulated import Simulated
from ppl.inference.kernels.slice import Slice
from ppl.inference.kernels.tempered import Tempered
from ppl.inference.kernels.whitened import Whitened

__all__ = [
    "HMC",
    "NUTS",
    "Centred",
    "Collapsed",
    "Cycle",
    "Gibbs",
    "Independence",
    "Kernel",
    "Metropolis",
    "Mix",
    "NonCentred",
    "Paired",
    "RandomWalk",
    "Repeat",
    "ScaleMixture",
    "Shift",
    "Simulated",
    "Slice",
    "Tempered",
    "Whitened",
]
