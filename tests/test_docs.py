"""Every Python block of the README and the docs runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


def words(text):
    """The text without its numbers, which vary a little between machines."""
    return re.sub(r"-?\d+\.\d+", " ", text).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, capsys):
    namespace = {}
    for code, shown in BLOCK.findall(page.read_text()):
        exec(code, namespace)
        assert words(capsys.readouterr().out) == words(shown)
