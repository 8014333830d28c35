"""Formula text to a syntax tree. Nothing here, or later, evaluates the text as Python."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from mlsr.errors import FormulaError

MAX_LENGTH = 10_000
MAX_NESTING = 40
MAX_DEPTH = 200

NAME = re.compile(r"(?:[^\W\d]|\.(?!\d))[\w.]*")
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>{NAME.pattern})
      | (?P<quoted>`(?:[^`]|``)+`)
      | (?P<string>"[^"]*"|'[^']*')
      | (?P<operator>\*\*|\|\||%in%|[<>=!]=|[-+*/^:~|(),=<>])
      | (?P<other>\S)""",
    re.VERBOSE,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
BARS = ("|", "||")
_RANKS = (("~",), BARS, COMPARISONS, ("+", "-"), ("*", "/"), ("%in%",), (":",), ("**", "^"))
_BINDING = {operator: rank for rank, operators in enumerate(_RANKS, 1) for operator in operators}
_SIGN_BINDING = _BINDING["*"]
_FLAGS = {**dict.fromkeys(("TRUE", "True", "T"), "TRUE"), **dict.fromkeys(("FALSE", "False", "F"), "FALSE")}


@dataclass(frozen=True)
class Node:
    """A piece of a formula; two are equal when they differ at most in spacing and brackets.

    ``kind`` is ``name``, ``number``, ``string``, ``flag``, ``dot``, ``call``, ``keyword``, ``neg`` or a binary
    operator, with ``**`` for ``^`` too. ``value`` holds the name or the literal, and ``text`` the piece as the user
    wrote it, without the brackets round it that ``bracketed`` records.
    """

    kind: str
    value: str = ""
    children: tuple["Node", ...] = ()
    text: str = field(default="", compare=False)
    depth: int = field(default=1, compare=False)
    bracketed: bool = field(default=False, compare=False)

    @property
    def spelt(self) -> str:
        """The text with its brackets."""
        return f"({self.text})" if self.bracketed else self.text

    @property
    def label(self) -> str:
        """The name under which results show this piece."""
        return self.value if self.kind == "name" else self.text

    def calls(self, *functions: str) -> bool:
        """Tell whether this is a call of one of the functions."""
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator["Node"]:
        """Yield every piece, parents first and left to right."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting.extend(reversed(node.children))

    def names(self) -> list[str]:
        """List the variables, in order of first appearance."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


def quote(name: str) -> str:
    """Spell a column's name for a formula, in backticks where the grammar needs them."""
    return name if name != "." and NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"


def variable(name: str) -> Node:
    """Make the node that reads a column."""
    return Node("name", name, text=quote(name))


def summands(node: Node) -> list[tuple[bool, Node]]:
    """Split a sum into its terms, each with whether it is added.

    A difference in brackets stays whole, since it removes terms only from those inside the brackets.
    """
    if node.kind not in ("+", "-", "neg"):
        return [(True, node)]
    found = []
    for place, child in enumerate(node.children, 1):
        inner, adding = summands(child), node.kind == "+" or place < len(node.children)
        if child.bracketed and not all(added for added, _ in inner):
            inner = [(True, child)]
        found += [(added == adding, term) for added, term in inner]
    return found


def check_text(text: object) -> None:
    """Refuse what is not a string of a usable length."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula is a string such as 'y ~ sr(x) | group', not a {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Use sr(.).")


def parse(text: str) -> Node:
    """Read a formula, or one side of it."""
    check_text(text)
    parser = _Parser(text)
    node = parser.expression(0)
    if parser.next is not None:
        raise parser.complaint("an operator such as +")
    return node


class _Parser:
    """Precedence climbing over the tokens."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _TOKEN.finditer(text)
        self.next = next(self.tokens, None)
        self.end = 0
        self.nesting = 0

    def peek(self) -> str:
        return self.next.group() if self.next else ""

    def take(self) -> None:
        self.end = self.next.end() if self.next else self.end
        self.next = next(self.tokens, None)

    def complaint(self, expected: str) -> FormulaError:
        if self.next is None:
            return FormulaError(f"The formula ends where {expected} should follow: {self.text[-60:]!r}.")
        start = self.next.start()
        return FormulaError(
            f"Expected {expected} but found {self.peek()[:30]!r} at character {start + 1} of the formula, after "
            f"{self.text[max(start - 30, 0) : start]!r}. A column name with spaces or symbols goes in `backticks`."
        )

    def node(self, start: int, kind: str, value: str = "", *children: Node) -> Node:
        depth = 1 + max((child.depth for child in children), default=0)
        if depth > MAX_DEPTH:
            raise FormulaError(f"The formula chains more than {MAX_DEPTH} operations, the limit. Use sr(.).")
        return Node(kind, value, children, self.text[start : self.end], depth)

    def expression(self, floor: int) -> Node:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise FormulaError(f"The formula nests deeper than the limit of {MAX_NESTING}. Compute a column first.")
        start = self.next.start() if self.next else self.end
        left = self.operand(start)
        while _BINDING.get(operator := self.peek(), 0) > floor:
            self.take()
            operator = "**" if operator == "^" else operator
            right = self.expression(_BINDING[operator] - (operator == "**"))
            left = self.node(start, operator, "", left, right)
        self.nesting -= 1
        return left

    def operand(self, start: int) -> Node:
        word, kind = self.peek(), self.next.lastgroup if self.next else None
        if kind in (None, "operator", "other") and word not in ("+", "-", "("):
            raise self.complaint("a name or a number")
        self.take()
        if word in ("+", "-"):
            inner = self.expression(_SIGN_BINDING)
            return inner if word == "+" else self.node(start, "neg", "", inner)
        if word == "(":
            inner = self.expression(0)
            self.close()
            return replace(inner, bracketed=True)
        if kind == "name" and self.peek() == "(":
            return self.node(start, "call", word.removeprefix("np."), *self.arguments())
        if kind == "quoted":
            return self.node(start, "name", word[1:-1].replace("``", "`"))
        if kind == "string":
            return self.node(start, "string", word[1:-1])
        return self.node(start, "dot" if word == "." else str(kind), word)

    def arguments(self) -> list[Node]:
        found: list[Node] = []
        self.take()
        while self.peek() != ")" and not (found and self.peek() != ","):
            if found:
                self.take()
            start = self.next.start() if self.next else self.end
            argument = self.expression(0)
            if argument.kind == "name" and self.peek() == "=":
                self.take()
                value = self.expression(0)
                if value.text in _FLAGS:
                    value = Node("flag", _FLAGS[value.text], text=value.text)
                argument = self.node(start, "keyword", argument.value, value)
            found.append(argument)
        self.close()
        return found

    def close(self) -> None:
        if self.peek() != ")":
            raise self.complaint("a closing bracket")
        self.take()
