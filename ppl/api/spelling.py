"""Reading a built-in kernel back from its `repr`, which is parsed and never run."""

import ast
from typing import Any

from ppl import inference
from ppl.inference import Kernel

BUILT_IN = {name: getattr(inference, name) for name in inference.__all__}


def can_rebuild(kernel: Kernel) -> bool:
    """Not if it holds code or a distribution of the user's."""
    try:
        return _classes(rebuild(repr(kernel))) == _classes(kernel)
    except (ValueError, SyntaxError, TypeError):
        return False


def rebuild(text: str) -> Kernel:
    return _value(ast.parse(text, mode="eval").body)


def _value(node: ast.expr) -> Any:
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    if (kind := BUILT_IN.get(getattr(node.func, "id", ""))) is None:
        raise ValueError(f"{ast.unparse(node)} is not a built-in kernel.")
    return kind(*map(_value, node.args), **{str(k.arg): _value(k.value) for k in node.keywords})


def _classes(part: Any) -> list[Any]:
    """A user's class may have the name of a built-in one."""
    if isinstance(part, Kernel):
        return [type(part), *_classes(list(vars(part).values()))]
    return [kind for x in part for kind in _classes(x)] if isinstance(part, tuple | list) else []
