"""A formula as LaTeX, in commands that LaTeX, MathJax, KaTeX and Matplotlib all know."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from graphc.errors import GraphError
from graphc.ir import Node, bodies
from graphc.runtime.text import Text
from graphc.show.code import Code
from graphc.show.formula import Formula
from graphc.show.lines import Line

_RELATION, _SUM, _HADAMARD, _PRODUCT, _POWER, _ATOM = range(6)

_OPERATORS = {
    "+": ("+", _SUM),
    "-": ("-", _SUM),
    "==": ("=", _RELATION),
    "!=": (r"\neq", _RELATION),
    "<": ("<", _RELATION),
    "<=": (r"\leq", _RELATION),
    ">": (">", _RELATION),
    ">=": (r"\geq", _RELATION),
    "&": (r"\wedge", _RELATION),
    "|": (r"\vee", _RELATION),
    "^": (r"\oplus", _RELATION),
    "<<": (r"\ll", _RELATION),
    ">>": (r"\gg", _RELATION),
    "%": (r"\;\mathrm{mod}\;", _RELATION),
}
_FENCES = {
    "sqrt": r"\sqrt{%s}",
    "abs": r"\left|%s\right|",
    "linalg.norm": r"\left\Vert %s\right\Vert",
    "floor": r"\left\lfloor %s\right\rfloor",
    "ceil": r"\left\lceil %s\right\rceil",
}
_FUNCTIONS = {
    "trace": r"\operatorname{tr}",
    "batch_sum": r"\sum_{\mathrm{batch}}",
    "batch_mean": r"\mathbb{E}_{\mathrm{batch}}",
}
_COMMANDS = re.compile(r"exp|log|(arc)?(sin|cos|tan)|(sin|cos|tan)h")
_GREEK = re.compile(
    r"alpha|beta|epsilon|zeta|eta|iota|kappa|mu|nu|rho|tau|chi"
    r"|[Gg]amma|[Dd]elta|[Tt]heta|[Ll]ambda|[Xx]i|[Pp]i|[Ss]igma|[Pp]hi|[Pp]si|[Oo]mega"
)
_WORDS = {"inf": r"\infty", "nan": r"\mathrm{NaN}", "...": r"\ldots", "None": r"\ast"}

_MOST_NODES_DISPLAYED = 400
_MOST_LINES_DISPLAYED = 12
_LONGEST_DISPLAY = 3000


def latex(node: Node) -> str:
    """`formula(node)` as LaTeX, without dollar signs. Shared parts follow, after "where"."""
    *earlier, last = _rows(Formula.of(node))
    where = r", \quad ".join(earlier).replace(r":, \quad ", ": ")
    return Text(rf"{last} \quad \text{{where}} \quad {where}" if earlier else last)


def display(node: Node) -> str | None:
    """What a notebook shows. For a leaf or a large graph it is None, and so the `repr`."""
    if not node.inputs or not _is_small(node):
        return None
    try:
        rows = _rows(Formula.of(node))
    except GraphError:
        return None
    body = r" \\ ".join(f"& {row}" for row in rows)
    if len(rows) > _MOST_LINES_DISPLAYED or len(body) > _LONGEST_DISPLAY:
        return None
    if len(rows) == 1:
        return rf"$\displaystyle {rows[0]}$"
    return rf"$\displaystyle \begin{{aligned}} {body} \end{{aligned}}$"


def _is_small(root: Node) -> bool:
    """Looks at no more nodes than the limit, those in the bodies of Scans included."""
    seen, stack = {root}, [root]
    while stack and len(seen) <= _MOST_NODES_DISPLAYED:
        node = stack.pop()
        new = {*node.inputs, *(x for body in bodies(node.op) for x in body.outputs)} - seen
        seen |= new
        stack += new
    return not stack


def _rows(formula: Formula) -> list[str]:
    printer = _Printer(formula.names)
    return [printer.line(line) for line in formula.lines]


def _upright(name: str) -> str:
    """An identifier, or a string of our own, as text."""
    if name.isascii():
        return r"\mathrm{%s}" % name.replace("_", r"\_")  # noqa: UP031
    return r"\_".join(rf"\text{{{part}}}" if part else "" for part in name.split("_"))


def _letter(name: str) -> str:
    if _GREEK.fullmatch(name):
        return f"\\{name}"
    return name if len(name) == 1 and name.isascii() else _upright(name)


def _pretty(name: str) -> str:
    """`w1` and `w_out` get a subscript, and `alpha` its letter."""
    parts = re.fullmatch(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z]+)|_)?", name)
    if parts is None:
        return _upright(name)
    stem, digits, word = parts.groups()
    return _letter(stem) + (f"_{{{digits or _letter(word)}}}" if digits or word else "")


class _Printer:
    """Vectors are columns. Each method gives the text, and how tightly it binds."""

    def __init__(self, names: Mapping[Code, str]) -> None:
        pretty = {code: _pretty(name) for code, name in names.items()}
        self._taken = Counter(pretty.values())
        self._names = {
            code: text if self._taken[text] == 1 else _upright(names[code])
            for code, text in pretty.items()
        }

    def line(self, line: Line) -> str:
        indent, value = r"\quad " * line.depth, self.text(line.value)
        if line.target is None:
            return value
        if line.is_loop:
            return rf"{indent}\text{{for}}\; {self.text(line.target)} \in {value}:"
        return f"{indent}{self.text(line.target)} = {value}"

    def text(self, code: Code, level: int = _RELATION) -> str:
        text, own = self._bare(code)
        return rf"\left({text}\right)" if own < level else text

    def _items(self, codes: Sequence[Code]) -> str:
        return ", ".join(map(self.text, codes))

    def _bare(self, code: Code) -> tuple[str, int]:
        match code:
            case Code("symbol"):
                return self._names[code], _ATOM
            case Code("binary" | "real", sign, [a, b]):
                return self._binary(a, sign, b)
            case Code("unary", sign, [x]):
                return ("-" if sign == "-" else r"\neg ") + self.text(x, _HADAMARD), _SUM
            case Code("method", "astype", [x, Code(_, "float64")]) | Code("call", "array", [x, *_]):
                return self._bare(x)
            case Code("call", name, [x]) if name in _FENCES:
                return _FENCES[name] % self.text(x), _ATOM
            case Code("call", "outer", [a, b]):
                return self._product(self.text(a, _PRODUCT), self._turned(b))
            case Code("call", "linalg.inv", [a]):
                return f"{self.text(a, _ATOM)}^{{-1}}", _POWER
            case Code("call", "linalg.solve", [a, b]):
                return self._product(f"{self.text(a, _ATOM)}^{{-1}}", self.text(b, _PRODUCT))
            case Code("call", "eye") if not self._taken["I"]:
                return "I", _ATOM
            case Code("call" | "method", name, arguments):
                return rf"{self._function(name)}\left({self._items(arguments)}\right)", _ATOM
            case Code("attribute", "T", [a]):
                return self._turned(a), _POWER
            case Code("attribute", "sign", [Code(inputs=[a])]):
                return rf"\operatorname{{sign}}\left(\det {self.text(a, _ATOM)}\right)", _POWER
            case Code("attribute", "logabsdet", [Code(inputs=[a])]):
                return rf"\log \left|\det {self.text(a, _ATOM)}\right|", _PRODUCT
            case Code("keyword", name, [value]):
                return f"{_upright(name)} = {self.text(value)}", _RELATION
            case Code("index", _, [array, *indices]):
                owner = self.text(array, _ATOM)
                owner = f"{{{owner}}}" if "_" in owner else owner
                return f"{owner}_{{{self._items(indices)}}}", _POWER
            case Code("tuple", _, items):
                return rf"\left({self._items(items)}\right)", _ATOM
            case Code("list", _, items):
                return rf"\left[{self._items(items)}\right]", _ATOM
        return _literal(code.text)

    def _binary(self, a: Code, sign: str, b: Code) -> tuple[str, int]:
        if sign in _OPERATORS:
            text, level = _OPERATORS[sign]
            return f"{self.text(a, _SUM)} {text} {self.text(b, level + 1)}", level
        if sign == "**":
            # The power of a matrix would read as a matrix product.
            mark = r"\circ " * (a.ndim > 1)
            return f"{self.text(a, _ATOM)}^{{{mark}{self.text(b)}}}", _POWER
        if sign in ("/", "//"):
            fraction = rf"\frac{{{self.text(a)}}}{{{self.text(b)}}}"
            return (fraction, _PRODUCT) if sign == "/" else (_FENCES["floor"] % fraction, _ATOM)
        if sign == "@" and a.ndim == 1 and b.ndim == 2:
            return self._product(self._turned(b), self.text(a, _PRODUCT))
        if sign == "@" and a.ndim == 1:
            return self._product(self._row(a), self.text(b, _PRODUCT))
        level = _HADAMARD if sign == "*" and a.ndim and b.ndim else _PRODUCT
        # A sign in front of a product needs no brackets.
        left = "-" + self.text(a.inputs[0], level) if a.is_a("unary", "-") else self.text(a, level)
        return self._product(left, self.text(b, level), level)

    def _product(self, left: str, right: str, level: int = _PRODUCT) -> tuple[str, int]:
        if right.startswith("-"):  # It would read as a difference.
            right = rf"\left({right}\right)"
        joint = r"\odot" if level == _HADAMARD else r"\cdot" if right[0].isdigit() else r"\,"
        return f"{left} {joint} {right}", level

    def _row(self, vector: Code) -> str:
        if vector.text == "@" and [x.ndim for x in vector.inputs] == [1, 2]:
            return rf"{self._row(vector.inputs[0])} \, {self.text(vector.inputs[1], _PRODUCT)}"
        return self._turned(vector)

    def _turned(self, code: Code) -> str:
        if code.is_a("attribute", "T"):
            return self.text(code.inputs[0], _PRODUCT)
        if code.is_a("call", "linalg.inv"):
            return rf"{self.text(code.inputs[0], _ATOM)}^{{-\top}}"
        return rf"{self.text(code, _ATOM)}^{{\top}}"

    def _function(self, name: str) -> str:
        if _COMMANDS.fullmatch(name):
            return f"\\{name}"
        if name == "sigmoid" and not self._taken[r"\sigma"]:
            return r"\sigma"
        short = name.rpartition(".")[2]
        is_plain = short.isalnum() and short.isascii()
        return _FUNCTIONS.get(name, rf"\operatorname{{{short}}}" if is_plain else _upright(short))


def _literal(text: str) -> tuple[str, int]:
    if text in _WORDS:
        return _WORDS[text], _ATOM
    if scientific := re.fullmatch(r"([0-9.]+)e([-+][0-9]+)", text):
        mantissa, exponent = scientific.groups()
        return f"{mantissa} \\cdot " * (mantissa != "1") + f"10^{{{int(exponent)}}}", _PRODUCT
    if re.fullmatch(r"[-0-9.:]+", text):
        return text, _ATOM
    # A string is the labels of an einsum, or the user's name of a batch.
    words = r" \to ".join(map(_upright, re.findall(r"[^>]+", re.sub(r"[^\w,>]", "", text))))
    return words + r" \to ()" * text.endswith(">'"), _ATOM
