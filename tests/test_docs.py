"""The manual's Python examples run as written, and its links lead somewhere."""

import linecache
import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    source, module = examples(page), types.ModuleType("example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module)
    # As in a notebook, the source of the functions can be looked up.
    monkeypatch.setitem(linecache.cache, page.name, (0, None, source.splitlines(True), page.name))
    exec(compile(source, page.name, "exec"), vars(module))
    assert {"hp", "jax"} & vars(module).keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    import jaxhpo

    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in jaxhpo.__all__ if f"hp.{name}" not in reference] == []
