"""`Program` and `compile`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Unpack

from graphc.errors import FeedError
from graphc.ir import Node, label
from graphc.runtime.arrays import describe
from graphc.runtime.calling import Caller, Options, forwarded_to, is_required
from graphc.runtime.forms import Fetches, signature
from graphc.runtime.request import Request, Updates
from graphc.runtime.runner import Runner
from graphc.runtime.shortcuts import in_front
from graphc.runtime.sizes import Count
from graphc.runtime.text import Text


class Program:
    """A compiled graph, made by `compile`. It serves every batch size, from any thread."""

    def __init__(
        self, signature: Hashable, inputs: Any, updates: Updates | None, backend: str | None
    ) -> None:
        request = Request(signature, updates, inputs)
        self._signature = signature
        self._runner = Runner(request, backend)
        prepared = self._runner.prepare(dict.fromkeys(request.inputs or ()))

        required = [x for x in prepared.leaves if x in prepared.needed and is_required(x)]
        order = request.inputs
        if order is None and len(prepared.leaves) <= 1:
            order = prepared.leaves
        declared = set(required if order is None else order)
        for leaf in required:
            if leaf not in declared:
                raise FeedError(f"{describe(leaf)} is needed, but is not in inputs", leaf.source)

        self._executable = prepared.executable(prepared.lowered)
        self._caller = Caller(self._runner, order)
        self._call: Callable[..., Any] = self._caller.call
        if order is not None:
            self._call = in_front(prepared, order, request.form.rebuild, self._call)

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The leaves that a call takes arrays for, in order."""
        return self._caller.inputs

    @property
    def backend(self) -> str:
        """The name of the back end that it was compiled for."""
        return self._runner.backend

    @forwarded_to("_call")
    def __call__(self, *arrays: Any, **options: Unpack[Options]) -> Any:
        """Runs on arrays in the order of `inputs`, or on one feed dict. See `run` for the rest."""
        return self._call(*arrays, **options)

    def explain(self) -> str:
        """The kernels, what was fused into each, and the memory that is planned."""
        return Text(self._executable.explain())

    def source(self) -> str:
        """The generated code."""
        return Text(self._executable.source())

    def profile(self, *arrays: Any, seed: int | None = 0, n: Count = None) -> str:
        """The time of each kernel on these feeds, with the user's lines. Changes no Variable."""
        fed = self._runner.request.by_node(self._caller.feeds(arrays))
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


def compile(
    fetches: Fetches,
    inputs: Sequence[Node | str] | Node | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
) -> Program:
    """Compiles `fetches` and `updates` to a Program that takes arrays in the order of `inputs`."""
    return Program(signature(fetches), inputs, updates, backend)
