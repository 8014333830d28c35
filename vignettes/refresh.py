"""Run the manual's code, and rewrite its outputs and figures.

    python vignettes/refresh.py [PAGE ...]

A page's ``python`` blocks run in order, in one namespace and an empty folder. What a block prints goes in the ``text``
block straight after it. The figures that it opens go, in order, to the images between it and the next ``python`` block.
A block on the line after ``<!-- not run -->``, such as a signature, is left alone.
"""

import argparse
import io
import re
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import pyplot

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "vignettes").glob("*.md"))]
DOTS_PER_INCH = 80

_BLOCK = re.compile(
    r"(?<!<!-- not run -->\n)^```python\n(?P<code>.*?)^```\n(?P<output>\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL
)
_IMAGE = re.compile(r"!\[[^\]]*\]\(([^)]+)\)")


class Result(NamedTuple):
    """A block, what it printed and drew, and the images that the page shows for it."""

    block: re.Match[str]
    printed: str
    figures: list[Any]
    images: list[str]


def run(text: str, name: str) -> list[Result]:
    """Run a page's blocks. A traceback gives ``name`` and the line in the page."""
    pyplot.switch_backend("agg")
    pyplot.close("all")
    namespace: dict[str, Any] = {"__name__": "__main__"}
    results = []
    # Otherwise pandas would fold its tables to fit whichever terminal this runs in.
    layout = pd.option_context("display.width", 120, "display.max_columns", None)
    with TemporaryDirectory() as folder, chdir(folder), layout:
        for block, prose in _blocks(text):
            code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
            with redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, name, "exec"), namespace)
            figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
            pyplot.close("all")
            results.append(Result(block, printed.getvalue(), figures, _IMAGE.findall(prose)))
    return results


def _blocks(text: str) -> Iterator[tuple[re.Match[str], str]]:
    blocks = list(_BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        yield block, text[block.end() : following.start() if following else None]


def refresh(page: Path) -> None:
    """Rewrite a page's outputs and figures."""
    text = page.read_text(encoding="utf-8")
    for block, printed, figures, images in reversed(run(text, str(page))):
        for figure, image in zip(figures, images, strict=True):
            figure.savefig(page.parent / image, dpi=DOTS_PER_INCH, metadata={"Software": None})
        lines = "".join(f"{line.rstrip()}\n" for line in printed.rstrip().splitlines())
        output = f"\n```text\n{lines}```\n" if lines else ""
        text = f"{text[: block.end('code')]}```\n{output}{text[block.end() :]}"
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES, help="the README and all vignettes by default")
    for path in parser.parse_args().pages:
        print(path)
        refresh(path.resolve())
