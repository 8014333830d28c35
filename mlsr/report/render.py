"""Tables of text, and the three ways to show them: plain text, HTML and LaTeX."""

import html
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

WIDTH = 100
CELL_WIDTH, TABLE_WIDTH = 56, 120
# The text width of LaTeX's article class in points, and a character's rough width in each type size.
LATEX_LINE = 345
LATEX_SIZES = {"normalsize": 5.0, "small": 4.6, "footnotesize": 4.25, "scriptsize": 4.0, "tiny": 3.4}

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        # After a row's end, LaTeX would read these as options of the line break.
        "[": "{[}",
        "*": "{*}",
    }
)


def one_line(text: str) -> str:
    """Replace line breaks and control characters, which would break a table or drive a terminal, by spaces."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def escape_latex(text: str) -> str:
    """Make text safe for LaTeX's text mode."""
    return one_line(text).translate(_LATEX_ESCAPES)


def number(value: float, digits: int = 4) -> str:
    """Format a number to some significant digits, keeping every digit before the point below ten million."""
    if math.isnan(value):
        return "NA"
    if value == 0 or math.isinf(value):
        return f"{abs(value) if value == 0 else value:g}"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def p_value(value: float) -> str:
    """Format a p-value as R does."""
    return "<2e-16" if value < 2e-16 else number(value, 2)


class _Shown(ABC):
    """Displays itself at a prompt and in a notebook."""

    @abstractmethod
    def as_text(self) -> str: ...

    @abstractmethod
    def as_html(self) -> str: ...

    @abstractmethod
    def as_latex(self) -> str: ...

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> str:
        return self.as_latex()


@dataclass(frozen=True, repr=False)
class Table(_Shown):
    """A titled table of strings. The first ``text_columns`` columns are aligned left, and the rest right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def as_text(self) -> str:
        """Render as aligned plain text. Long cells are folded, the more narrowly the more of them a row has."""
        cells = [self.header, *self.rows]
        natural = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
        limits = range(CELL_WIDTH, CELL_WIDTH // 2, -1)
        most = next((own for own in limits if sum(min(own + 2, size) for size in natural) <= TABLE_WIDTH), limits[-1])
        rows = [line for row in cells for line in zip_longest(*(_folded(cell, most) for cell in row), fillvalue="")]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.ljust if column < self.text_columns else str.rjust for column in range(len(widths))]
        lines = ["  ".join(pad(cell, size) for pad, cell, size in zip(pads, row, widths, strict=True)) for row in rows]
        return "\n".join([f"{one_line(self.title)}:", *(f" {line}".rstrip() for line in lines)])

    def as_html(self) -> str:
        """Render as an HTML table."""

        def line(row: Sequence[str], tag: str) -> str:
            sides = ["left" if column < self.text_columns else "right" for column in range(len(row))]
            cells = [
                f'<{tag} style="text-align:{side}">{_escape_html(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            ]
            return f"<tr>{''.join(cells)}</tr>"

        return "\n".join(
            [
                f"<p><strong>{_escape_html(self.title)}</strong></p>",
                f"<table>\n<thead>{line(self.header, 'th')}</thead>\n<tbody>",
                *(line(row, "td") for row in self.rows),
                "</tbody>\n</table>",
            ]
        )

    def as_latex(self) -> str:
        """Render as a LaTeX ``tabular`` under its title, in the largest type that is likely to fit the page."""
        header, *rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        alignment = "".join(
            r"p{0.35\linewidth}" if width > CELL_WIDTH // 2 else "l" if k < self.text_columns else "r"
            for k, width in enumerate(widths)
        )
        characters = sum(min(width, CELL_WIDTH // 2) for width in widths)
        fitting = [size for size, points in LATEX_SIZES.items() if characters * points + 6 * len(widths) <= LATEX_LINE]
        opening = rf"{{\{[*fitting, 'tiny'][0]}\setlength{{\tabcolsep}}{{3pt}}\noindent\begin{{tabular}}{{{alignment}}}"
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([_latex_heading(self.title), opening, *body, r"\end{tabular}\par}"])


@dataclass(frozen=True, repr=False)
class Text(_Shown):
    """Sentences, one to a line, under an optional title."""

    title: str
    lines: Sequence[str]

    def as_text(self) -> str:
        """Render as wrapped plain text."""
        indent = " " if self.title else ""
        heading = [f"{one_line(self.title)}:"] if self.title else []
        return "\n".join([*heading, *(part for line in self.lines for part in _wrap(one_line(line), WIDTH, indent))])

    def as_html(self) -> str:
        """Render as an HTML paragraph."""
        heading = [f"<strong>{_escape_html(self.title)}</strong>"] if self.title else []
        return f"<p>{'<br>'.join([*heading, *map(_escape_html, self.lines)])}</p>"

    def as_latex(self) -> str:
        """Render as LaTeX paragraphs."""
        heading = [_latex_heading(self.title)] if self.title else []
        return "\n".join([*heading, *(rf"\noindent {escape_latex(line)}\par" for line in self.lines)])


@dataclass(frozen=True)
class Equation:
    """An equation, as plain text and as LaTeX mathematics whose names are already escaped."""

    text: str
    latex: str

    def as_text(self) -> str:
        """Render as an indented line."""
        return f"    {one_line(self.text)}"

    def as_html(self) -> str:
        """Render as HTML code."""
        return f"<pre>{html.escape(self.text)}</pre>"

    def as_latex(self) -> str:
        """Render as displayed mathematics."""
        return rf"\[ {self.latex} \]"


Block = Table | Text | Equation


@dataclass(frozen=True, repr=False)
class Summary(_Shown):
    """A report that renders as text, HTML and LaTeX from the same blocks.

    ``summary["Fixed effects"]`` is the first block whose title starts so; it renders alone in the same ways.
    """

    title: str
    blocks: Sequence[Block]

    def as_text(self) -> str:
        """Render as plain text."""
        return f"{one_line(self.title)}\n" + "\n\n".join(block.as_text() for block in self.blocks)

    def as_html(self) -> str:
        """Render as an HTML fragment."""
        blocks = [block.as_html() for block in self.blocks]
        return "\n".join(["<div>", f"<h4>{_escape_html(self.title)}</h4>", *blocks, "</div>"])

    def as_latex(self) -> str:
        """Render as a LaTeX fragment that needs no package."""
        return "\n\n".join([_latex_heading(self.title), *(block.as_latex() for block in self.blocks)])

    def __getitem__(self, title: str) -> Table | Text:
        for block in self.blocks:
            if not isinstance(block, Equation) and block.title.startswith(title):
                return block
        raise KeyError(title)


def _folded(cell: str, width: int) -> list[str]:
    text = one_line(cell)
    return [text] if len(text) <= width else _wrap(text, width, "")


def _wrap(text: str, width: int, indent: str) -> list[str]:
    wrapper = textwrap.TextWrapper(width, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(text)


def _escape_html(text: str) -> str:
    # In an element of its own, a dollar sign cannot open mathematics in a notebook.
    return html.escape(text).replace("$", "<span>$</span>")


def _latex_heading(title: str) -> str:
    return rf"\medskip\noindent\textbf{{{escape_latex(title)}}}\par\nopagebreak"
