"""Continuous sites that some term only compares or rounds, so that no gradient can see it."""

from ppl.inference.turns import trace_pieces
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Var, ancestors
from ppl.model.target import Site, Target

_FLAT = {"sign", "floor", "ceil", "round"}


def thresholded(target: Target, names: list[str]) -> list[str]:
    """Those among the named whose elements are independent given the rest, as utilities are."""

    def is_hidden(site: Site) -> bool:
        children = [term for term in target.touching([site.name]).terms if term.name != site.name]
        return any(term.total and not _has_slope(term.total, site.value) for term in children)

    return [
        site.name
        for site in target.select(names)
        if not site.support.discrete
        and is_hidden(site)
        and not trace_pieces(Coordinates(target, [site.name])).colours().any()
    ]


def _has_slope(total: Var, site: Var) -> bool:
    sloping = {site}
    for node in ancestors([total], stop=lambda var: site.site not in var.reads):
        if node.name not in _FLAT and not sloping.isdisjoint(node.inputs):
            sloping.update(var for var in node.outputs if var.dtype.kind == "f")
    return total in sloping
