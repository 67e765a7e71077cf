"""Loops, branches and mutable variables, written straight into SSA form.

Control flow is structured, so the value of every variable is known at each point while the code is
written. Where paths join, a phi merges the variables that differ.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from graphc.backends.native.builder.pointers import Pointer
from graphc.backends.native.builder.values import Register, Value

Held = TypeVar("Held", Value, Pointer)
_Bindings: TypeAlias = "dict[Variable[Any], Register]"


HOT_LOOP = "!0"
"""The metadata of a loop that starts a cache line. Where a short one lies can cost it a fifth."""


class Variable(Generic[Held]):
    """A register that can be set. It lives until the end of the `with` block that made it."""

    def __init__(self, flow: ControlFlow, initial: Held) -> None:
        self._flow = flow
        flow.bindings[self] = initial

    def get(self) -> Held:
        """The current value."""
        held: Any = self._current()
        self._flow.used.add(held.ref)
        return held  # type: ignore[no-any-return]

    def set(self, value: Held | float) -> None:
        """Replaces the value. A number adapts, and a scalar fills every lane."""
        old = self._current()
        self._flow.bindings[self] = old.fn.coerce(value, old.dtype, old.lanes)

    def _current(self) -> Register:
        if self not in self._flow.bindings:
            raise TypeError("This variable is used outside the block that made it")
        return self._flow.bindings[self]


class _Path(NamedTuple):
    """The end of a block, with the values of the variables there."""

    block: str
    bindings: _Bindings


class _FinishedIf(NamedTuple):
    """What `else_` needs to reopen an `if_`, whose join fills the lines from `start` to `stop`."""

    start: int
    stop: int
    skipped: _Path
    taken: _Path


class ControlFlow:
    """The instructions of one function, in order."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.bindings: _Bindings = {}
        self.used: set[str] = set()  # Loops write only the phis that something refers to.
        self._block = "entry"
        self._numbers = itertools.count()
        self._last_if: _FinishedIf | None = None

    def do(self, instruction: str) -> None:
        """Appends an instruction that has no result."""
        self.lines.append(f"  {instruction}\n")

    def emit(self, instruction: str) -> str:
        """Appends an instruction, and gives the name of its result."""
        ref = f"%v{next(self._numbers)}"
        self.lines.append(f"  {ref} = {instruction}\n")
        return ref

    def var(self, initial: Held) -> Variable[Held]:
        """A mutable variable of the type of `initial`."""
        return Variable(self, initial)

    @contextmanager
    def if_(self, condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
        """Runs the block if a scalar condition holds. `likely` guides layout and spilling."""
        then, after = self._labels("then", "after")
        skipped = self._here()
        self._branch(condition, then, after, likely)
        self._open(then)
        yield
        taken, start = self._here(), len(self.lines)
        self.do(f"br label %{after}")
        self._join(after, skipped, taken)
        self._last_if = _FinishedIf(start, len(self.lines), skipped, taken)

    @contextmanager
    def else_(self) -> Iterator[None]:
        """Runs the block if the `if_` that has just ended did not run."""
        previous, self._last_if = self._last_if, None
        if previous is None or previous.stop != len(self.lines):
            raise TypeError("else_ must directly follow an if_")
        del self.lines[previous.start :]
        (after,) = self._labels("after")
        self.do(f"br label %{after}")
        self._open(self._block)
        self.bindings = dict(previous.skipped.bindings)
        yield
        self.do(f"br label %{after}")
        survivors = {variable: self.bindings[variable] for variable in previous.skipped.bindings}
        self._join(after, _Path(self._block, survivors), previous.taken)

    def while_(self, condition: Callable[[], Value | bool]) -> AbstractContextManager[None]:
        """Repeats the block for as long as the code that `condition` emits gives true."""
        return self._repeat(condition(), condition)

    @contextmanager
    def _repeat(
        self, enter: Value | bool, again: Callable[[], Value | bool], is_hot: bool = False
    ) -> Iterator[None]:
        """A loop that tests at its end, and so takes one branch a turn."""
        start, header, after = self._labels("start", "loop", "after")
        skipped = self._here()
        is_certain = enter.constant if isinstance(enter, Value) else enter
        if not is_certain:
            self._branch(enter, start, after)
            self._open(start)
        entry = self._here()
        self.do(f"br label %{header}")
        self._open(header)
        slot = len(self.lines)  # For the phis, which are known only at the end.
        self.lines.append("")
        heads = {variable: self._fresh(held) for variable, held in entry.bindings.items()}
        self.bindings = dict(heads)
        yield
        self._branch(again(), header, after, notes=f", !llvm.loop {HOT_LOOP}" * is_hot)
        last, self.bindings = self._here(), dict(entry.bindings)
        for variable, head in heads.items():
            if last.bindings[variable] is not head:
                self.bindings[variable] = last.bindings[variable]
            elif head.ref not in self.used:
                continue
            self.lines[slot] += self._phi(head, variable, entry, last)
        if is_certain:
            self._open(after)
        else:
            self._join(after, skipped, self._here())

    def _join(self, label: str, first: _Path, second: _Path) -> None:
        """Opens the block where two paths meet. The variables of the first live on."""
        self._open(label)
        self.bindings = dict(first.bindings)
        for variable, held in first.bindings.items():
            if second.bindings[variable] is not held:
                merged = self.bindings[variable] = self._fresh(held)
                self.lines.append(self._phi(merged, variable, first, second))

    def _phi(self, result: Register, variable: Variable[Any], *paths: _Path) -> str:
        sources = [(path.bindings[variable].ref, path.block) for path in paths]
        self.used.update(ref for ref, _ in sources)
        incoming = ", ".join(f"[{ref}, %{block}]" for ref, block in sources)
        return f"  {result.ref} = phi {result.type} {incoming}\n"

    def _branch(
        self,
        condition: Value | bool,
        yes: str,
        no: str,
        likely: bool | None = None,
        notes: str = "",
    ) -> None:
        test = str(condition) if isinstance(condition, Value) else f"i1 {int(condition)}"
        if not test.startswith("i1 "):
            raise TypeError(f"A condition is a scalar bool, not {condition!r}")
        weights = "i32 2000, i32 1" if likely else "i32 1, i32 2000"
        hint = "" if likely is None else f', !prof !{{!"branch_weights", {weights}}}'
        self.do(f"br {test}, label %{yes}, label %{no}{hint}{notes}")

    def _fresh(self, like: Register) -> Register:
        return like.renamed(f"%v{next(self._numbers)}")

    def _here(self) -> _Path:
        return _Path(self._block, dict(self.bindings))

    def _labels(self, *roles: str) -> list[str]:
        number = next(self._numbers)
        return [f"{role}{number}" for role in roles]

    def _open(self, label: str) -> None:
        self.lines.append(f"{label}:\n")
        self._block = label
