"""The manual's Python examples run."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(text):
    """Each is padded to its place in the page, so that a traceback gives the page's line."""
    return [
        "\n" * text.count("\n", 0, each.start(2)) + textwrap.dedent(each[2]) for each in BLOCK.finditer(text)
    ]


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's blocks share one module. Test functions that they define are called, if they take nothing."""
    text = page.read_text("utf-8")
    blocks = examples(text)
    assert len(blocks) == text.count("```python")
    module = ModuleType("manual_" + re.sub(r"\W", "_", page.stem))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    for block in blocks:
        before = dict(vars(module))
        exec(compile(block, str(page), "exec", dont_inherit=True), vars(module))
        for name, value in list(vars(module).items()):
            if name.startswith("test_") and before.get(name) is not value and not value.__code__.co_argcount:
                value()
