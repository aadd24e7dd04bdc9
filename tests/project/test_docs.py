"""The manual's Python examples run, and the pages, commands and options that it names exist."""

import re
import shlex
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import click
import pytest

from streamshard.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)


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


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    """Each as its file and its anchor."""
    targets = (each.partition("#") for each in re.findall(r"\]\((?!https?:)(\S+?)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{name_of(page)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_every_page_is_listed(index):
    listed = {target for target, _ in links(ROOT / index)}
    assert [name_of(page) for page in PAGES if page not in listed and page.name != "README.md"] == []


def fault_in(line):
    """What is wrong with the command or the options in something like `state list APP [--csv]`."""
    command, words = main, shlex.split(re.split(r" [|#>&]", line.replace("\\|", " "))[0])
    while isinstance(command, click.Group) and words and words[0][0].islower():
        if (name := words.pop(0)) not in command.list_commands(click.Context(command)):
            return f"no command {name}"
        command = command.get_command(click.Context(command), name)
    known = {"--help", *(flag for each in command.params for flag in [*each.opts, *each.secondary_opts])}
    unknown = {flag for word in words for flag in re.findall(r"^\[?(--[\w-]+)", word)} - known
    return unknown and f"no option {', '.join(unknown)}"


def test_commands_and_options_exist():
    groups = "|".join(main.list_commands(click.Context(main)))
    typed = re.compile(r"^(?:\$ |    )?(?:\w+=\S+ )*streamshard (.*[^\\\n])", re.MULTILINE)
    quoted = re.compile(rf"`(?:streamshard ([a-z][^`]*)|((?:{groups}) [^`]+))`")
    lines = [
        (name_of(page), line)
        for page in PAGES
        for line in [
            *(line for block in FENCED.findall(page.read_text("utf-8")) for line in typed.findall(block)),
            *map("".join, quoted.findall(prose(page))),
        ]
    ]
    assert len(lines) > 100
    assert fault_in("state lost bank") == "no command lost"
    assert fault_in("state list bank [--cvs]") == "no option --cvs"
    assert [(page, line, fault) for page, line in lines if (fault := fault_in(line))] == []
