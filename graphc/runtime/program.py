"""`Program` and `compile`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from graphc import backends
from graphc.errors import BackendError, FeedError
from graphc.ir import Array, Node, Placeholder, Variable, label
from graphc.ops.seeding import as_seed, run_seed
from graphc.runtime import arrays
from graphc.runtime.compiled import Compiled, Shortcut
from graphc.runtime.forms import Fetches, signature
from graphc.runtime.prepared import Prepared
from graphc.runtime.request import Feeds, Request, Updates
from graphc.runtime.sizes import Count, Sizes
from graphc.runtime.text import Text

# A caller that feeds something new each time must not fill a program with shortcuts.
_MAX_SHORTCUTS = 16


class Options(TypedDict, total=False):
    """The keywords that a Program shares with `run`."""

    seed: int | None
    n: Count
    batch_size: int | None
    out: Mapping[Node, Any] | None
    progress: bool | None
    check_finite: bool


class Runner:
    """Runs one request: picks the back end, and the short way, the long way or chunks."""

    def __init__(self, request: Request, backend: str | None) -> None:
        self.request = request
        self.requested = backend
        self.backend = backends.choose(backend)
        self._rebuild = request.form.rebuild
        self._prepared: dict[frozenset[Node], Prepared] = {}
        self._compiled: dict[tuple[Prepared, str], Compiled] = {}
        self._shortcuts: dict[tuple[Any, ...], tuple[Shortcut | None, bool]] = {}

    def compiled(self, feeds: Mapping[Node, Any]) -> Compiled:
        """The form of the program that suits these feeds."""
        backend, leaves = self.backend, self.request.leaves
        device = next((x for x in feeds if x in leaves and arrays.on_device(feeds[x])), None)
        if device is not None and backend != "cupy":
            if self.requested is not None:
                raise BackendError(
                    f"{label(device)} was fed a CuPy array, which the {backend!r} back end cannot "
                    "take: leave the back end out, or feed array.get()"
                )
            backend = backends.choose("cupy")
        variables = frozenset(x for x in feeds if isinstance(x, Variable) and x in leaves)
        if variables not in self._prepared:
            self._prepared[variables] = Prepared(self.request.computation(variables))
        key = self._prepared[variables], backend
        if key not in self._compiled:
            self._compiled[key] = Compiled(*key)
        return self._compiled[key]

    def quickly(self, feeds: Feeds, seed: int | None = None) -> Any:
        """Tries the shortcut that an earlier run with these keys left."""
        if type(feeds) is dict:
            shortcut, draws = self._shortcuts.get(tuple(feeds), (None, False))
            if shortcut is not None:
                if draws:
                    seed = run_seed(seed)
                    outputs = shortcut(*feeds.values(), np.array(seed, np.uint64))
                else:
                    outputs = shortcut(*feeds.values()) if seed is None else None
                if outputs is not None:
                    return self._rebuild(outputs)
        return self.run(feeds, seed)

    def run(
        self,
        feeds: Feeds | None,
        seed: int | None = None,
        n: Count = None,
        batch_size: int | None = None,
        out: Mapping[Node, Any] | None = None,
        progress: bool | None = None,
        check_finite: bool = False,
    ) -> Any:
        fed = self.request.by_node(feeds)
        compiled = self.compiled(fed)
        values, sizes = compiled.prepared.bind(fed, n)
        compiled.prepared.check_variables(compiled.backend)
        inputs = [arrays.convert(leaf, value) for leaf, value in values.items()]
        outputs = compiled.run(inputs + seed_inputs(compiled.prepared, seed), sizes)
        if type(feeds) is dict and tuple(feeds) not in self._shortcuts:
            self._remember(tuple(feeds), compiled, list(fed))
        return self.result(outputs)

    def result(self, outputs: Sequence[Array]) -> Any:
        """The outputs in the form of the fetches."""
        return self._rebuild(
            [x[()] if type(x) is np.ndarray and not x.ndim else x for x in outputs]
        )

    def _remember(self, keys: tuple[Any, ...], compiled: Compiled, fed: list[Node]) -> None:
        if compiled.backend == self.backend:
            if len(self._shortcuts) >= _MAX_SHORTCUTS:
                self._shortcuts.clear()
            self._shortcuts[keys] = compiled.shortcut(fed), compiled.prepared.draws


def seed_inputs(prepared: Prepared, seed: int | None) -> list[Array]:
    """The last input of a run that draws. No other run advances the random state."""
    seed = None if seed is None else as_seed(seed)
    return [np.array(run_seed(seed), np.uint64)] if prepared.draws else []


class Program:
    """A compiled graph, made by `compile`. It serves every batch size, and any number of threads."""

    def __init__(
        self, signature: Hashable, inputs: Any, updates: Updates | None, backend: str | None
    ) -> None:
        request = Request(signature, updates, inputs)
        self._signature = signature
        self._runner = Runner(request, backend)
        self._rebuild = request.form.rebuild
        self._compiled = self._runner.compiled(dict.fromkeys(request.inputs or ()))
        prepared = self._compiled.prepared

        required = [
            leaf
            for leaf in prepared.leaves
            if leaf in prepared.needed and isinstance(leaf, Placeholder) and leaf.default is None
        ]
        self._inputs = request.inputs
        if self._inputs is None and len(prepared.leaves) <= 1:
            self._inputs = prepared.leaves
        for leaf in required if self._inputs is not None else ():
            if leaf not in set(self._inputs or ()):
                raise FeedError(
                    f"{arrays.describe(leaf)} is needed, but not in inputs", leaf.source
                )

        # A call with this many arrays goes straight to the generated code.
        self._arity = -1
        self._executable = self._compiled.executable
        if self._inputs is not None and not prepared.draws:
            shortcut = self._compiled.shortcut(self._inputs)
            if shortcut is not None:
                self._arity, self._shortcut = len(self._inputs), shortcut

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
        return self._runner.run(self._feeds(arrays), **options)

    def explain(self) -> str:
        """The kernels, what was fused into each, and the memory that is planned."""
        return Text(self._executable.explain())

    def source(self) -> str:
        """The generated code."""
        return Text(self._executable.source())

    def profile(self, *arrays: Any, seed: int | None = 0, n: Count = None) -> str:
        """The time of each kernel on these feeds, with the user's lines. Changes no Variable."""
        compiled, inputs, sizes = self._bound(arrays, n)
        inputs += seed_inputs(compiled.prepared, seed)
        return Text(compiled.executable.profile(inputs, sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        request = self._runner.request
        return Program, (self._signature, request.inputs, request.updates, self._runner.requested)

    def __repr__(self) -> str:
        request = self._runner.request
        return (
            f"<Program of ({', '.join(map(label, self.inputs))}): {len(request.form.outputs)} "
            f"fetched, {len(request.updates)} updated, on {self.backend}>"
        )

    def _bound(self, values: Sequence[Any], n: Count) -> tuple[Compiled, list[Array], Sizes]:
        fed = self._runner.request.by_node(self._feeds(values))
        compiled = self._runner.compiled(fed)
        bound, sizes = compiled.prepared.bind(fed, n)
        compiled.prepared.check_variables(compiled.backend)
        return compiled, [arrays.convert(leaf, value) for leaf, value in bound.items()], sizes

    def _feeds(self, values: Sequence[Any]) -> Feeds:
        if len(values) == 1 and isinstance(values[0], Mapping):
            return values[0]
        if values and self._inputs is None:
            raise FeedError(
                "This Program has several Placeholders and no order for them: "
                "call it with a feed dict, or pass inputs to compile"
            )
        # Those at the end may be left out if they have a value of their own.
        rest = self.inputs[len(values) :]
        if len(values) > len(self.inputs) or any(getattr(x, "default", 0) is None for x in rest):
            raise FeedError(
                f"This Program takes {len(self.inputs)} arrays "
                f"({', '.join(map(label, self.inputs))}), but got {len(values)}"
            )
        return dict(zip(self.inputs, values))


def compile(
    fetches: Fetches,
    inputs: Sequence[Node | str] | Node | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
) -> Program:
    """Compiles `fetches` and `updates` to a Program, which takes arrays in the order of `inputs`."""
    return Program(signature(fetches), inputs, updates, backend)
