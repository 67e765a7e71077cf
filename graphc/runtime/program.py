"""`Program` and `compile`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from graphc.errors import FeedError
from graphc.ir import Node, Placeholder, label
from graphc.runtime.arrays import describe
from graphc.runtime.forms import Fetches, signature
from graphc.runtime.request import Feeds, Request, Settings, Updates
from graphc.runtime.runner import Runner
from graphc.runtime.shortcuts import shortcut
from graphc.runtime.sizes import Count
from graphc.runtime.text import Text


class Options(TypedDict, total=False):
    """The keywords that a Program shares with `run`."""

    seed: int | None
    n: Count
    batch_size: int | None
    out: Mapping[Any, Any] | None
    progress: bool | None
    check_finite: bool


class Program:
    """A compiled graph, made by `compile`. It serves every batch size, from any thread."""

    def __init__(
        self, signature: Hashable, inputs: Any, updates: Updates | None, backend: str | None
    ) -> None:
        request = Request(signature, updates, inputs)
        self._signature = signature
        self._runner = Runner(request, backend)
        self._rebuild = request.form.rebuild
        prepared = self._runner.prepare(dict.fromkeys(request.inputs or ()))

        required = [x for x in prepared.leaves if x in prepared.needed and _is_required(x)]
        self._inputs = request.inputs
        if self._inputs is None and len(prepared.leaves) <= 1:
            self._inputs = prepared.leaves
        declared = set(required if self._inputs is None else self._inputs)
        for leaf in required:
            if leaf not in declared:
                raise FeedError(f"{describe(leaf)} is needed, but is not in inputs", leaf.source)

        self._executable = prepared.executable(prepared.lowered)
        # A call with this many arrays goes straight to the generated code.
        self._arity = -1
        if self._inputs is not None and not prepared.draws:
            call = shortcut(prepared, self._inputs)
            if call is not None:
                self._arity, self._shortcut = len(self._inputs), call

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The leaves that a call takes arrays for, in order."""
        return self._inputs or ()

    @property
    def backend(self) -> str:
        """The name of the back end that it was compiled for."""
        return self._runner.backend

    def __call__(self, *arrays: Any, **options: Unpack[Options]) -> Any:
        """Runs on arrays in the order of `inputs`, or on one feed dict. See `run` for the rest."""
        if len(arrays) == self._arity and not options:
            outputs = self._shortcut(*arrays)
            if outputs is not None:
                return self._rebuild(outputs)
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(
                f"A Program takes no keyword {min(unknown)!r}: pass feeds in order or as one "
                "dict, and updates and backend to compile"
            )
        if options.keys() <= {"seed"}:
            return self._runner.quickly(self._feeds(arrays), options.get("seed"))
        return self._runner.run(self._feeds(arrays), Settings(**options))

    def explain(self) -> str:
        """The kernels, what was fused into each, and the memory that is planned."""
        return Text(self._executable.explain())

    def source(self) -> str:
        """The generated code."""
        return Text(self._executable.source())

    def profile(self, *arrays: Any, seed: int | None = 0, n: Count = None) -> str:
        """The time of each kernel on these feeds, with the user's lines. Changes no Variable."""
        fed = self._runner.request.by_node(self._feeds(arrays))
        prepared = self._runner.prepare(fed)
        values, sizes = prepared.bind(fed, n)
        executable = prepared.executable(prepared.lowered)
        return Text(executable.profile(prepared.inputs(values, seed), sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        request = self._runner.request
        return Program, (self._signature, request.inputs, request.updates, self._runner.requested)

    def __repr__(self) -> str:
        request = self._runner.request
        return (
            f"<Program of ({', '.join(map(label, self.inputs))}): {len(request.form.outputs)} "
            f"fetched, {len(request.updates)} updated, on {self.backend}>"
        )

    def _feeds(self, values: Sequence[Any]) -> Feeds:
        # A zarr group has keys but is no Mapping, and a DataFrame has keys but is one array.
        if len(values) == 1 and hasattr(values[0], "keys") and not hasattr(values[0], "shape"):
            feeds: Feeds = values[0]
            return feeds
        if values and self._inputs is None:
            raise FeedError(
                "This Program has several Placeholders and no order for them: "
                "call it with a feed dict, or pass inputs to compile"
            )
        # Those at the end may be left out if they have a value of their own.
        rest = self.inputs[len(values) :]
        if len(values) > len(self.inputs) or any(map(_is_required, rest)):
            raise FeedError(
                f"This Program takes {len(self.inputs)} array{'s' * (len(self.inputs) != 1)} "
                f"({', '.join(map(label, self.inputs))}), but got {len(values)}"
            )
        return dict(zip(self.inputs, values))


def _is_required(leaf: Node) -> bool:
    return isinstance(leaf, Placeholder) and leaf.default is None


def compile(
    fetches: Fetches,
    inputs: Sequence[Node | str] | Node | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
) -> Program:
    """Compiles `fetches` and `updates` to a Program that takes arrays in the order of `inputs`."""
    return Program(signature(fetches), inputs, updates, backend)
