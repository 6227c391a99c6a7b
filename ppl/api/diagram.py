"""A picture of a model, with the blocks of its plan marked."""

import itertools
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

import jax

from ppl.api.infer import plan
from ppl.api.model import Model
from ppl.inference.kernels.base import Kernel
from ppl.model.forward import Forward, Step
from ppl.model.graph import Var, ancestors
from ppl.results.plot import optional

COLOURS = ["#a6cee3", "#fdbf6f", "#b2df8a", "#fb9a99", "#cab2d6", "#ffff99", "#8dd3c7", "#fccde5"]
OBSERVED = "#d9d9d9"
SHAPES = {"latent": "ellipse", "observed": "ellipse", "deterministic": "box", "factor": "diamond"}
FONT = {"fontname": "Helvetica", "fontsize": "11"}
MOST_BLOCKS = 16  # In the legend.


def graph(model: Model, kernel: Kernel | None = None) -> Any:
    """The model as a `graphviz.Digraph`, with each latent in the colour of its block of the plan.

    Observed sites are grey, and a frame holds the sites of one shape. It needs the `plot` extra. A
    notebook shows it, and `render("model", format="svg")` writes it, if Graphviz is installed.
    """
    graphviz, blocks = optional("graphviz"), list(_blocks(plan(model, kernel)))
    with jax.enable_x64(True):
        statements = model.traced.statements
        steps = Forward(model.dataset, given=statements).trace()
    picture = graphviz.Digraph(graph_attr=FONT, node_attr=FONT)
    # Sites are numbered, so that their names only ever appear as escaped text.
    ids = {name: f"site{k}" for k, name in enumerate(steps)}
    plates: dict[str, list[Step]] = {}
    for step in steps.values():
        shape = step.result.shape if step.result else ()
        sizes = [f"{dim} ({n})" for dim, n in zip(step.dims, shape, strict=False)] or map(
            str, shape
        )
        plates.setdefault(" x ".join(sizes), []).append(step)
    for number, (size, members) in enumerate(plates.items()):
        with picture.subgraph(name=f"{'cluster' if size else 'scalars'}{number}") as plate:
            if size:
                plate.attr(label=f"<{escape(size)}>", labelloc="b", labeljust="r", style="rounded")
            for step in members:
                colours = [colour for colour, _, sites in blocks if step.name in sites]
                plate.node(ids[step.name], **_appearance(step, colours))
    picture.edges((ids[parent], ids[name]) for name in steps for parent in _parents(name, steps))
    if blocks:
        picture.attr(label=_legend(blocks), labelloc="b")
    return picture


def _blocks(kernel: Kernel) -> Iterator[tuple[str, str, list[str]]]:
    """The colour, method and sites of each kernel that updates some sites itself."""
    pending, colours = [kernel], itertools.cycle(COLOURS)
    while pending:
        outer = pending.pop()
        inner = getattr(outer, "kernels", None) or [getattr(outer, "kernel", None)]
        inner = [part for part in inner if isinstance(part, Kernel)]
        if own := [site for site in outer.sites if not any(site in k.sites for k in inner)]:
            yield next(colours), outer.lines()[0].method, own
        pending += inner[::-1]


def _parents(name: str, steps: Mapping[str, Step]) -> list[str]:
    """The sites that a statement reads, looking no further back than a deterministic one."""
    earlier = list(itertools.takewhile(lambda step: step.name != name, steps.values()))
    named = {s.result: s.name for s in earlier if s.kind == "deterministic" and s.result.reads}
    output: Var = steps[name].log_densities or steps[name].result
    reached = [output, *(v for n in ancestors([output], named.__contains__) for v in n.inputs)]
    found = {named.get(var, var.site) for var in reached}
    return [step.name for step in earlier if step.name in found]


def _appearance(step: Step, colours: list[str]) -> dict[str, str]:
    family = f'<br/><font point-size="9">{escape(step.family)}</font>' if step.family else ""
    fills = list(dict.fromkeys([OBSERVED] * (step.kind == "observed") + colours)) or ["white"]
    return {
        "label": f"<{escape(step.name) or ' '}{family}>",
        "shape": SHAPES[step.kind],
        "style": "wedged" if len(fills) > 1 else "filled",
        "fillcolor": ":".join(fills),
    }


def _legend(blocks: list[tuple[str, str, list[str]]]) -> str:
    rows = []
    for colour, method, sites in blocks[:MOST_BLOCKS]:
        text = f"{method}: {', '.join(sites[:6])}{', ...' * (len(sites) > 6)}"
        rows.append(f'<td bgcolor="{colour}" width="16"></td><td align="left">{escape(text)}</td>')
    if len(blocks) > MOST_BLOCKS:
        rows.append(f'<td></td><td align="left">and {len(blocks) - MOST_BLOCKS} more blocks</td>')
    return f'<<table border="0">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>>'
