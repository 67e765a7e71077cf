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
        indent, value = "    " * line.depth, self.text(line.value)
        if line.target is None:
            return indent + value
        target = self.text(line.target)
        if line.target.kind == "tuple":
            target, value = self._items(line.target.inputs), self._items(line.value.inputs)
        return (
            f"{indent}for {target} in {value}:" if line.is_loop else f"{indent}{target} = {value}"
        )

    def text(self, code: Code, level: int = 0) -> str:
        """The expression, in brackets if it binds more loosely than `level`."""
        text = self._bare(code)
        return f"({text})" if _precedence(code) < level else text

    def _bare(self, code: Code) -> str:
        inputs = code.inputs
        match code.kind:
            case "symbol":
                return self._names[code]
            case "word":
                return self._qualify(code.text)
            case "call":
                return f"{self._qualify(code.text)}({self._items(inputs)})"
            case "keyword":
                return f"{code.text}={self.text(inputs[0])}"
            case "binary" | "real":
                own = _precedence(code)
                left = own + (own in (_COMPARISON, _POWER))
                right = _UNARY if own == _POWER else own + 1
                return f"{self.text(inputs[0], left)} {code.text} {self.text(inputs[1], right)}"
            case "unary":
                return code.text + self.text(inputs[0], _UNARY)
            case "attribute":
                return f"{self.text(inputs[0], _ATOM)}.{code.text}"
            case "method":
                return f"{self.text(inputs[0], _ATOM)}.{code.text}({self._items(inputs[1:])})"
            case "index":
                return f"{self.text(inputs[0], _ATOM)}[{self._items(inputs[1:])}]"
            case "tuple":
                return f"({self._items(inputs)}{',' * (len(inputs) == 1)})"
            case "list":
                return f"[{self._items(inputs)}]"
            case "dict":
                pairs = zip(map(self.text, inputs[::2]), map(self.text, inputs[1::2]))
                return "{" + ", ".join(f"{key}: {value}" for key, value in pairs) + "}"
        return code.text

    def _items(self, codes: Iterable[Code]) -> str:
        return ", ".join(map(self.text, codes))


def _precedence(code: Code) -> int:
    if code.kind in ("binary", "real"):
        return _PRECEDENCE[code.text]
    return _UNARY if code.kind == "unary" else _ATOM
