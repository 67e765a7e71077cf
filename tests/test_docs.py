"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    """Each fenced block of a language, after as many blank lines as keep its line numbers."""
    text = page.read_text(encoding="utf-8")
    for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        yield "\n" * text.count("\n", 0, match.start(1)) + match[1]


@pytest.mark.parametrize("page", [x for x in PAGES if any(blocks(x))], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        try:
            exec(compile(block, str(page), "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name.startswith("graphc"):
                raise
            pytest.skip(f"{error.name} is not installed")


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_a_peers_training_step_learns(peer):
    pytest.importorskip(peer)
    (block,) = (x for x in blocks(ROOT / "docs" / "coming-from.md", "py") if f"import {peer}" in x)
    exec(block, namespace := {})
    assert namespace["losses"][-1] < namespace["losses"][0] / 2


def links(page):
    """The file and the heading, which may be empty, of each link within the project."""
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


def test_the_readme_lists_every_page_and_the_guide_every_example():
    assert {x.resolve() for x in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}
    examples = {x.resolve() for x in (ROOT / "examples").glob("*.py")}
    assert examples <= {file for file, _ in links(ROOT / "docs" / "guide.md")}
