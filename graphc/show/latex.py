"""A formula as LaTeX, in commands that LaTeX, MathJax, KaTeX and Matplotlib all know."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from graphc.errors import GraphError
from graphc.ir import Node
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
_COMMANDS = {
    "exp",
    "log",
    "sin",
    "cos",
    "tan",
    "arcsin",
    "arccos",
    "arctan",
    "sinh",
    "cosh",
    "tanh",
}
_WORDS = {"inf": r"\infty", "nan": r"\mathrm{NaN}", "...": r"\ldots", "None": r"\ast"}
_GREEK = {
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega"),
    *("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"),
}

_MOST_NODES_DISPLAYED = 400
_MOST_LINES_DISPLAYED = 12
_LONGEST_DISPLAY = 3000


def latex(node: Node) -> str:
    """`formula(node)` as LaTeX, without dollar signs. Shared parts follow, after "where"."""
    *earlier, last = _rows(Formula.of(node))
    return Text(last + r" \quad \text{where} \quad " * bool(earlier) + r", \quad ".join(earlier))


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
        body = getattr(node.op, "body", None)
        new = {*node.inputs, *(body.outputs if body else ())} - seen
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
    if name in _GREEK:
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
        inputs = code.inputs
        match code.kind:
            case "symbol":
                return self._names[code], _ATOM
            case "binary" | "real":
                return self._binary(inputs[0], code.text, inputs[1])
            case "unary":
                sign = "-" if code.text == "-" else r"\neg "
                return sign + self.text(inputs[0], _HADAMARD), _SUM
            case "call":
                return self._call(code.text, inputs)
            case "method" if code.text == "astype" and inputs[1].text == "float64":
                return self._bare(inputs[0])
            case "method":
                return self._call(code.text, inputs)
            case "attribute":
                return self._attribute(inputs[0], code.text)
            case "keyword":
                return f"{_upright(code.text)} = {self.text(inputs[0])}", _RELATION
            case "index":
                return self._index(inputs[0], inputs[1:])
            case "tuple":
                return rf"\left({self._items(inputs)}\right)", _ATOM
            case "list":
                return rf"\left[{self._items(inputs)}\right]", _ATOM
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
            return rf"{self._turned(b)} \, {self.text(a, _PRODUCT)}", _PRODUCT
        if sign == "@" and a.ndim == 1:
            return rf"{self._row(a)} \, {self.text(b, _PRODUCT)}", _PRODUCT
        level = _HADAMARD if sign == "*" and a.ndim and b.ndim else _PRODUCT
        left, right = self._first_factor(a, level), self.text(b, level)
        joint = r"\odot" if level == _HADAMARD else r"\cdot" if right[0].isdigit() else r"\,"
        return f"{left} {joint} {right}", level

    def _first_factor(self, code: Code, level: int) -> str:
        """A sign in front of a product needs no brackets."""
        if code.is_a("unary", "-"):
            return "-" + self.text(code.inputs[0], level)
        return self.text(code, level)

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

    def _attribute(self, owner: Code, name: str) -> tuple[str, int]:
        if name == "T":
            return self._turned(owner), _POWER
        determinant = rf"\det {self.text(owner.inputs[0], _ATOM)}"
        if name == "sign":
            return rf"\operatorname{{sign}}\left({determinant}\right)", _POWER
        return rf"\log \left|{determinant}\right|", _PRODUCT

    def _index(self, array: Code, items: Sequence[Code]) -> tuple[str, int]:
        owner = self.text(array, _ATOM)
        return (f"{{{owner}}}" if "_" in owner else owner) + f"_{{{self._items(items)}}}", _POWER

    def _call(self, name: str, arguments: Sequence[Code]) -> tuple[str, int]:
        first, last = (arguments[0], arguments[-1]) if arguments else (None, None)
        if first is not None and last is not None:
            if name in _FENCES and len(arguments) == 1:
                return _FENCES[name] % self.text(first), _ATOM
            if name == "outer":
                return rf"{self.text(first, _PRODUCT)} \, {self._turned(last)}", _PRODUCT
            if name == "linalg.inv":
                return f"{self.text(first, _ATOM)}^{{-1}}", _POWER
            if name == "linalg.solve":
                return rf"{self.text(first, _ATOM)}^{{-1}} \, {self.text(last, _PRODUCT)}", _PRODUCT
            if name == "eye" and not self._taken["I"]:
                return "I", _ATOM
            if name == "array":
                return self._bare(first)
        return rf"{self._function(name)}\left({self._items(arguments)}\right)", _ATOM

    def _function(self, name: str) -> str:
        if name in _COMMANDS:
            return f"\\{name}"
        if name == "sigmoid" and not self._taken[r"\sigma"]:
            return r"\sigma"
        if name in ("batch_sum", "batch_mean"):
            return {"batch_sum": r"\sum", "batch_mean": r"\mathbb{E}"}[name] + r"_{\mathrm{batch}}"
        short = {"trace": "tr"}.get(name, name.rpartition(".")[2])
        return (
            rf"\operatorname{{{short}}}" if short.isalnum() and short.isascii() else _upright(short)
        )


def _literal(text: str) -> tuple[str, int]:
    if text in _WORDS:
        return _WORDS[text], _ATOM
    if scientific := re.fullmatch(r"([0-9.]+)e([-+][0-9]+)", text):
        mantissa, exponent = scientific.groups()
        return f"{mantissa} \\cdot " * (mantissa != "1") + f"10^{{{int(exponent)}}}", _PRODUCT
    if re.fullmatch(r"[-0-9.:]+", text):
        return text, _ATOM
    # A string is the labels of an einsum, or the user's name of a batch.
    words = re.sub(r"[^\w,>]", "", text).split(">")
    return r" \to ".join(map(_upright, filter(None, words))) + r" \to ()" * text.endswith(
        ">'"
    ), _ATOM
