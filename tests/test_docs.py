"""Every Python block of the README and the docs runs, and every public name is documented."""

import inspect
import re
from pathlib import Path

import pytest

import ppl

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


def words(text):
    """The text without its numbers, which vary a little between machines."""
    return re.sub(r"-?\d+\.\d+", " ", text).split()


@pytest.mark.thorough
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code, shown in BLOCK.findall(page.read_text()):
        exec(code, namespace)
        assert words(capsys.readouterr().out) == words(shown)


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    pages = sorted(ROOT.glob("docs/*.md"))
    links = {
        page: re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
        for page in [ROOT / "README.md", *pages]
    }
    broken = [(p.name, link) for p in links for link in links[p] if not (p.parent / link).exists()]
    assert broken == []
    assert {f"docs/{page.name}" for page in pages} <= set(links[ROOT / "README.md"])


def public_names():
    for module in (ppl, ppl.distributions, ppl.inference, ppl.markov, ppl.testing):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)
    for owner in (ppl.Model, ppl.Fit, ppl.Prediction, ppl.markov.FiniteChain):
        for name, member in inspect.getmembers(owner):
            if name[0] != "_" and not hasattr(dict, name) and name not in owner.__annotations__:
                yield f"{owner.__name__}.{name}", member


def test_every_public_name_has_a_docstring_of_its_own():
    assert [name for name, thing in public_names() if not thing.__doc__] == []
