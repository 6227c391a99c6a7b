"""The *predictors* of a term: the last arrays that are affine in a block, before it bends them."""

from collections.abc import Collection

from ppl.analysis.affine import obstacles
from ppl.analysis.dependence import ELEMENTWISE
from ppl.model.graph import Var, ancestors

_KEEPS_ELEMENTS = ELEMENTWISE | {"reshape", "squeeze"}


def predictors(total: Var, block: Collection[str]) -> list[Var]:
    """Arrays through which, tests aside, the log density `total` reads the block."""

    def free(var: Var) -> bool:
        return var.reads.isdisjoint(block) or var.dtype == bool

    bends = {obstacle.node for obstacle in obstacles([total], block)}
    bent: set[Var] = set()
    found: dict[Var, None] = {}
    for node in ancestors([total], stop=lambda var: var.reads.isdisjoint(block)):
        if node in bends or not bent.isdisjoint(node.inputs):
            bent.update(node.outputs)
    for node in ancestors([total], stop=free):
        if node.outputs[0] in bent:
            found |= {var: None for var in node.inputs if not free(var) and var not in bent}

    def repeats(var: Var) -> bool:
        """Whether it only rescales or sums other predictors, as `y * eta` does."""
        if not var.node or not (var.node.name in _KEEPS_ELEMENTS or var.size == 1):
            return False
        return all(free(v) or v in found or repeats(v) for v in var.node.inputs)

    return [var for var in found if var.size and not repeats(var)]
