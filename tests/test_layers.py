"""Imports point down the layers that docs/design.md lists."""

import ast
from pathlib import Path

import ppl

LAYERS = [
    "linalg",
    "distributions",
    "model",
    "analysis",
    "inference",
    "results",
    "api",
    "markov",
    "testing",
]


def test_no_layer_imports_one_above_it():
    root, upward = Path(ppl.__file__).parent, []
    for rank, layer in enumerate(LAYERS):
        above = tuple(f"ppl.{name}" for name in LAYERS[rank + 1 :])
        for path in (root / layer).rglob("*.py"):
            imports = [
                n for n in ast.walk(ast.parse(path.read_text())) if type(n) is ast.ImportFrom
            ]
            upward += [(path.name, n.module) for n in imports if n.module.startswith(above)]
    assert upward == []
    assert {path.parent.name for path in root.glob("*/__init__.py")} == set(LAYERS)
