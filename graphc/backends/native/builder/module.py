"""A translation unit: functions, data, and the outside symbols that they use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphc.backends.native.builder.control import HOT_LOOP
from graphc.backends.native.builder.function import Function
from graphc.backends.native.builder.types import Type, spell
from graphc.backends.native.target import Target, host

_SHORTEST_PART = 10_000  # In characters. LLVM takes as long over these as it does to set itself up.


class Symbol(NamedTuple):
    """A global, or a function whose parameters and result each have `lanes`."""

    ref: str
    params: Sequence[Type] = ()
    returns: Type | None = None
    lanes: int = 1


class Module:
    """Collects definitions for a target, by default the host. `str(module)` is its IR.

    With a `prefix`, internal functions are exported under it, so that it can be cut into `parts`.
    """

    def __init__(self, target: Target | None = None, prefix: str = "") -> None:
        self.target, self._prefix = target or host(), prefix
        self.symbols: dict[str, Symbol] = {}
        self._declarations: dict[str, str] = {}
        self._data: list[str] = []
        self._groups: list[dict[str, str]] = [{}]
        """Each function that is not internal, after those that were written for it, by name."""
        self._constants: dict[bytes, Symbol] = {}

    def declare(
        self, name: str, params: Sequence[Type], returns: Type | None = None, lanes: int = 1
    ) -> Symbol:
        """A function that is defined later, in another object, or by `load`'s symbols."""
        symbol = self.symbols[name] = Symbol(_quoted(name), params, returns, lanes)
        types = ", ".join(spell(dtype, lanes) for dtype in params)
        self._declarations[name] = f"declare {spell(returns, lanes)} {symbol.ref}({types}) #0\n"
        return symbol

    @contextmanager
    def function(
        self,
        name: str,
        params: Sequence[Type],
        returns: Type | None = None,
        internal: bool = False,
        lanes: int = 1,
    ) -> Iterator[Function]:
        """Defines a function. Others call it as `fn.call(that.symbol, ...)`."""
        own = self._prefix + name if internal else name
        fn = Function(self, self.declare(own, params, returns, lanes))
        self.symbols[name] = self.symbols.pop(own)
        yield fn
        linkage = "internal" if internal and not self._prefix else "dso_local"
        signature = f"{spell(returns, lanes)} {fn.symbol.ref}({', '.join(map(str, fn.params))})"
        body = "".join(fn.allocations + fn.lines)
        end = "ret void" if returns is None else "unreachable"
        self._groups[-1][own] = f"define {linkage} {signature} #0 {{\nentry:\n{body}  {end}\n}}\n"
        if not internal:
            self._groups.append({})

    def variable(self, name: str, nbytes: int, internal: bool = True) -> Symbol:
        """Writable memory, zeroed and aligned to 64 bytes; `fn.address` gives its Pointer."""
        linkage = "internal" if internal else "dso_local"
        return self._global(name, f"{linkage} global [{nbytes} x i8] zeroinitializer")

    def constant(self, array: NDArray[Any]) -> Symbol:
        """A read-only copy of an array in C order; `fn.address` gives its Pointer."""
        data = array.tobytes()
        if data not in self._constants:
            escaped = "\\" + data.hex("\\") if data else ""
            text = f'private constant [{len(data)} x i8] c"{escaped}"'
            self._constants[data] = self._global(f"constant.{len(self._constants)}", text)
        return self._constants[data]

    def _global(self, name: str, text: str) -> Symbol:
        symbol = self.symbols[name] = Symbol(_quoted(name))
        self._data.append(f"{symbol.ref} = {text}, align 64\n")
        return symbol

    def parts(self, most: int) -> list[str]:
        """The IR of up to `most` modules of about equal length, to be linked with each other.

        Each has a copy of all the data, which must therefore be constant.
        """
        assert self._prefix and len(self._data) == len(self._constants)
        count = min(most, sum(map(_length, self._groups)) // _SHORTEST_PART)
        parts: list[dict[str, str]] = [{} for _ in range(max(count, 1))]
        for group in sorted(self._groups, key=_length, reverse=True):
            min(parts, key=_length).update(group)
        return [self._text(part) for part in parts if part]

    def __str__(self) -> str:
        return self._text({name: text for group in self._groups for name, text in group.items()})

    def _text(self, functions: dict[str, str]) -> str:
        # Unless it is told otherwise, LLVM splits 512-bit vectors in two on Intel processors.
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"\n',
                *self._data,
                *functions.values(),
                "".join(text for name, text in self._declarations.items() if name not in functions),
                f"attributes #0 = {{ nounwind {widths} }}\n",
                f'{HOT_LOOP} = distinct !{{{HOT_LOOP}, !{{!"llvm.loop.align", i32 64}}}}\n',
            ]
        )


def _length(functions: dict[str, str]) -> int:
    return sum(map(len, functions.values()))


def _quoted(name: str) -> str:
    """The global symbol of any name."""
    return '@"' + name.replace("\\", "\\5C").replace('"', "\\22") + '"'
