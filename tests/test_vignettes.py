"""The manual's code runs and its links lead somewhere. Digits are not compared: they vary with the platform."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MANUAL = runpy.run_path(str(ROOT / "vignettes" / "refresh.py"))
each_page = pytest.mark.parametrize("page", MANUAL["PAGES"], ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_code_runs_and_the_page_shows_what_it_makes(page):
    for block, printed, figures, images in MANUAL["run"](page.read_text(encoding="utf-8"), str(page)):
        assert bool(printed.strip()) == bool(block["output"]), f"Run vignettes/refresh.py for:\n{block['code']}"
        assert len(figures) == len(images), block["code"]


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *vignettes = MANUAL["PAGES"]
    assert [page.name for page in vignettes if f"(vignettes/{page.name})" not in prose(readme)] == []


def test_refresh_rewrites_outputs_and_figures_and_nothing_else(tmp_path):
    template = (
        "<!-- not run -->\n```python\nsignature(of, a, call)\n```\n\n"
        "```python\nx = 2\nprint(x)\n```\n{}\nProse.\n\n```text\nnot an output\n```\n\n"
        "```python\nfrom matplotlib import pyplot\npyplot.plot([x])\nprint(x + 1)\n```\n{}\n![A line](line.png)\n"
    )
    page = tmp_path / "page.md"
    page.write_text(template.format("\n```text\nstale\n```\n", ""))
    MANUAL["refresh"](page)
    assert page.read_text() == template.format("\n```text\n2\n```\n", "\n```text\n3\n```\n")
    assert (tmp_path / "line.png").read_bytes().startswith(b"\x89PNG")
