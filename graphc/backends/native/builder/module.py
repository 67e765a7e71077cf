"""A translation unit: functions, data, and the outside symbols that they use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from graphc.backends.native.builder.function import Function
from graphc.backends.native.builder.types import Type, quote, spell_type
from graphc.backends.native.target import Target, host

_LEADING_TYPE = re.compile(r"<[^>]*>|\S+")


@dataclass(frozen=True)
class Symbol:
    """A function with its signature, or a global."""

    name: str
    params: tuple[Type, ...] = ()
    returns: Type | None = None

    @property
    def ref(self) -> str:
        return quote(self.name)


class Module:
    """Collects definitions for a target, by default the host. `str(module)` is its IR."""

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host()
        self.symbols: dict[str, Symbol] = {}
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._constants: dict[bytes, Symbol] = {}

    def declare(self, name: str, params: Sequence[Type], returns: Type | None = None) -> Symbol:
        """A function that is defined later, in another object, or by `load`'s symbols."""
        symbol = self.symbols[name] = Symbol(name, tuple(params), returns)
        types = ", ".join(map(spell_type, params))
        self._declarations[name] = f"declare {spell_type(returns)} {symbol.ref}({types}) #0\n"
        return symbol

    def declare_intrinsic(self, name: str, returns: str, arguments: Sequence[str]) -> None:
        """Declares an intrinsic from the text of one call's arguments."""
        if name not in self._declarations:
            types = ", ".join(_LEADING_TYPE.findall(argument)[0] for argument in arguments)
            self._declarations[name] = f"declare {returns} @{name}({types})\n"

    @contextmanager
    def function(
        self, name: str, params: Sequence[Type], returns: Type | None = None, internal: bool = False
    ) -> Iterator[Function]:
        """Defines a function. Others call it as `fn.call(that.symbol, ...)`."""
        fn = Function(self, self.declare(name, params, returns))
        yield fn
        linkage = "internal" if internal else "dso_local"
        signature = f"{spell_type(returns)} {fn.symbol.ref}({', '.join(map(str, fn.params))})"
        body = "".join(fn.allocations + fn.lines)
        end = "ret void" if returns is None else "unreachable"
        self._define(fn.symbol, f"define {linkage} {signature} #0 {{\nentry:\n{body}  {end}\n}}\n")

    def variable(self, name: str, nbytes: int, internal: bool = True) -> Symbol:
        """Writable memory, zeroed and aligned to 64 bytes; `fn.address` gives its Pointer."""
        symbol = Symbol(name)
        linkage = "internal" if internal else "dso_local"
        text = f"{symbol.ref} = {linkage} global [{nbytes} x i8] zeroinitializer, align 64\n"
        return self._define(symbol, text)

    def constant(self, array: NDArray[Any]) -> Symbol:
        """A read-only copy of an array in C order; `fn.address` gives its Pointer."""
        data = array.tobytes()
        if data not in self._constants:
            symbol = Symbol(f"constant.{len(self._constants)}")
            escaped = "\\" + data.hex("\\") if data else ""
            text = f'{symbol.ref} = private constant [{len(data)} x i8] c"{escaped}", align 64\n'
            self._constants[data] = self._define(symbol, text)
        return self._constants[data]

    def _define(self, symbol: Symbol, text: str) -> Symbol:
        if symbol.name in self._definitions:
            raise ValueError(f"{symbol.name!r} is defined twice")
        self._declarations.pop(symbol.name, None)
        self._definitions[symbol.name] = text
        self.symbols[symbol.name] = symbol
        return symbol

    def __str__(self) -> str:
        # Unless it is told otherwise, LLVM splits 512-bit vectors in two on Intel processors.
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"\n',
                *self._definitions.values(),
                "".join(self._declarations.values()),
                f"attributes #0 = {{ nounwind {widths} }}\n",
            ]
        )
