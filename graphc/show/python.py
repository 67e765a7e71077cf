"""Code as Python text, with as few brackets as precedence allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from graphc.show.code import Code
from graphc.show.lines import Line

_LEVELS = ["== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / // % @", "unary", "**"]
_PRECEDENCE = {sign: level for level, row in enumerate(_LEVELS) for sign in row.split()}
_COMPARISON, _UNARY, _POWER, _ATOM = 0, _PRECEDENCE["unary"], _PRECEDENCE["**"], len(_LEVELS)


class PythonPrinter:
    """Prints symbols by their `names`, and functions and words as `qualify` spells them."""

    def __init__(self, names: Mapping[Code, str], qualify: Callable[[str], str] = str) -> None:
        self._names = names
        self._qualify = qualify

    def line(self, line: Line) -> str:
        """One statement, indented."""
        target, value, depth, is_loop = line
        if target is None:
            return self.text(value)
        left, right = (
            self._items(x.inputs if target.kind == "tuple" else [x]) for x in (target, value)
        )
        return "    " * depth + (f"for {left} in {right}:" if is_loop else f"{left} = {right}")

    def text(self, code: Code, level: int = 0) -> str:
        """The expression, in brackets if it binds more loosely than `level`."""
        if code.kind in ("binary", "real"):
            (a, b), own = code.inputs, _PRECEDENCE[code.text]
            left = self.text(a, own + (own in (_COMPARISON, _POWER)))
            text = f"{left} {code.text} {self.text(b, _UNARY if own == _POWER else own + 1)}"
        elif code.kind == "unary":
            text, own = code.text + self.text(code.inputs[0], _UNARY), _UNARY
        else:
            text, own = self._atom(code), _ATOM
        return f"({text})" if own < level else text

    def _atom(self, code: Code) -> str:
        match code:
            case Code("symbol"):
                return self._names[code]
            case Code("word", name):
                return self._qualify(name)
            case Code("call", name, arguments):
                return f"{self._qualify(name)}({self._items(arguments)})"
            case Code("keyword", name, [value]):
                return f"{name}={self.text(value)}"
            case Code("attribute", name, [owner]):
                return f"{self.text(owner, _ATOM)}.{name}"
            case Code("method", name, [owner, *arguments]):
                return f"{self.text(owner, _ATOM)}.{name}({self._items(arguments)})"
            case Code("index", _, [array, *indices]):
                return f"{self.text(array, _ATOM)}[{self._items(indices)}]"
            case Code("tuple", _, items):
                return f"({self._items(items)}{',' * (len(items) == 1)})"
            case Code("list", _, items):
                return f"[{self._items(items)}]"
            case Code("dict", _, pairs):
                return "{" + ", ".join(": ".join(map(self.text, x.inputs)) for x in pairs) + "}"
        return code.text

    def _items(self, codes: Iterable[Code]) -> str:
        return ", ".join(map(self.text, codes))
