"""A request, lowered for one back end and one set of fed Variables, and compiled as needed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from graphc import backends
from graphc.errors import FeedError, GraphError
from graphc.ir import Array, Batch, Computation, Node, Placeholder, Variable, guard, rebuild
from graphc.ir.devices import to_host
from graphc.ops.primitives import Seed
from graphc.ops.scan import StandIn
from graphc.ops.seeding import as_seed, run_seed
from graphc.runtime import arrays, finite
from graphc.runtime.chunks.cutting import Plan, as_input, cut, uncut
from graphc.runtime.chunks.lengths import most_at_once
from graphc.runtime.sizes import Batches, Count, Sizes, lengths
from graphc.transforms.lower import lower

T = TypeVar("T")


class Prepared:
    """The lowered computation, whose inputs are the `leaves` and then the seed, if it draws."""

    def __init__(self, computation: Computation, backend: str = "numpy") -> None:
        self.leaves = computation.inputs
        lowered = lower(_feeding(computation, [x for x in self.leaves if isinstance(x, Variable)]))
        nodes = lowered.nodes()
        seeds = [node for node in nodes if isinstance(node.op, Seed)]
        self.draws = bool(seeds)
        if seeds:
            seed = as_input(seeds[0])
            roots = rebuild(lowered.roots, replacements=dict.fromkeys(seeds, seed))
            lowered = replace(lowered.with_roots(roots), inputs=(*lowered.inputs, seed))

        self.lowered = lowered
        self.batches = Batches(lowered)
        self.variables = [node for node in nodes if isinstance(node, Variable)]
        """Those that are read."""
        used = set(nodes)
        self.needed = {leaf for leaf, node in zip(self.leaves, lowered.inputs) if node in used}
        varies = self.needed or self.variables or self.batches.members or self.draws
        self.backend = backend if varies or backend == "cupy" else "numpy"
        self._executables: dict[Computation, backends.Executable] = {}
        self._plans: dict[tuple[Batch, ...] | None, Plan] = {}
        self._assignment: backends.Executable | None = None

    def executable(self, computation: Computation) -> backends.Executable:
        """`lowered` or a stage of it, compiled. A batch that is cut never needs the former."""
        if computation not in self._executables:
            self._executables[computation] = backends.compile_with(self.backend, computation)
        return self._executables[computation]

    def plan(self, uncounted: tuple[Batch, ...] | None = ()) -> Plan:
        """The stages for chunks, of which some batches are `uncounted`. For None, a single one."""
        if uncounted not in self._plans:
            plan = uncut(self.lowered) if uncounted is None else cut(self.lowered, uncounted)
            self._plans[uncounted] = plan
        return self._plans[uncounted]

    @property
    def most_examples(self) -> int:
        """How many examples may run at once before working memory gets too large."""
        held = self.executable(self.lowered).bytes_per_example
        return most_at_once(held) if held else sys.maxsize

    def bind(
        self, feeds: Mapping[Node, Any], n: Count, streamed: Collection[Node] = ()
    ) -> tuple[dict[Node, Any], Sizes]:
        """A value for each leaf that is not `streamed`, and the sizes of the batches so far.

        Batched feeds have their shapes checked, but are not read yet.
        """
        values = {leaf: arrays.shaped(leaf, feeds[leaf]) for leaf in self.leaves if leaf in feeds}
        absent = [leaf for leaf in self.leaves if leaf not in values and leaf not in streamed]
        values |= {leaf: self.default(leaf) for leaf in absent}
        whole = {leaf: value for leaf, value in values.items() if len(value.shape) > leaf.ndim}
        sizes = self.batches.stated(lengths(whole), n)
        uncounted = {leaf.batch for leaf in streamed}
        unknown = self.batches.members.keys() - uncounted
        for leaf, value in feeds.items():
            # A feed that is not needed still counts the examples, if nothing else does.
            if leaf.batch in unknown and leaf.batch not in sizes:
                sizes |= lengths({leaf: arrays.shaped(leaf, value)})
        self.batches.check(sizes, uncounted)
        for leaf in absent:
            if leaf.batch is not None and leaf.batch in sizes:
                values[leaf] = np.broadcast_to(values[leaf], (sizes[leaf.batch], *leaf.shape))
        for variable in self.variables:
            # Asking for `.value` brings it to the host.
            if (variable.cell[0] if self.backend == "cupy" else variable.value) is None:
                raise GraphError(
                    f"{arrays.describe(variable)} has no value: set its .value, or feed it",
                    variable.source,
                )
        return values, sizes

    def default(self, leaf: Node) -> Array:
        """The value of a leaf that was not fed. One that is never read may be anything."""
        default = getattr(leaf, "default", None)
        if default is None and leaf in self.needed:
            if isinstance(leaf, StandIn):
                raise FeedError(
                    "A node that was built inside the step of a Scan is used outside it. "
                    "Return it from the step, in the carry or in y",
                    leaf.source,
                )
            raise FeedError(f"{arrays.describe(leaf)} needs a feed", leaf.source)
        return np.zeros(leaf.shape, leaf.dtype) if default is None else default

    def inputs(self, values: Mapping[Node, Any], seed: int | None) -> list[Array]:
        """What the executable of `lowered` takes."""
        return [*(arrays.convert(leaf, values[leaf]) for leaf in self.leaves), *self._seed(seed)]

    def snapshot(self, values: Mapping[Node, Any], seed: int | None, xp: Any) -> dict[Node, Any]:
        """What a plan starts from: the values, the seed, and copies of the Variables in `xp`."""
        inputs = self.lowered.inputs
        known = {node: values[leaf] for leaf, node in zip(self.leaves, inputs) if leaf in values}
        known.update(zip(inputs[len(self.leaves) :], self._seed(seed)))
        copies = guard.reading(
            lambda: {x: arrays.copy(guard.settled(x.cell[0]), xp) for x in self.variables}
        )
        return known | copies()

    def compute(
        self,
        computation: Computation,
        inputs: Sequence[Array],
        sizes: Sizes,
        check_finite: bool,
        first_example: int = 0,
    ) -> list[Array]:
        """The outputs of `lowered` or of a stage."""
        results = self.executable(computation).run(inputs, sizes)
        if check_finite and not finite.all_finite(results):
            finite.check(computation, list(map(to_host, inputs)), sizes, first_example)
        return results

    def commit(self, values: Sequence[Array]) -> None:
        """Writes the next values that a plan has computed."""
        variables = [variable for variable, _ in self.lowered.updates]
        if not variables:
            return
        self._assignment = self._assignment or _assignment(variables, self.backend)
        for variable in variables:
            if variable.cell[0] is None:
                variable.value = 0
        guard.writing(self._assignment.run)(values, {})

    def guarded(self, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, which runs `lowered`, such that other threads see whole updates."""
        if self.lowered.updates:
            return guard.writing(function)
        return guard.reading(function) if self.variables else function

    def _seed(self, seed: int | None) -> list[Array]:
        """Only a run that draws advances the random state."""
        seed = None if seed is None else as_seed(seed)
        return [np.array(run_seed(seed), np.uint64)] if self.draws else []


def _assignment(variables: Sequence[Variable], backend: str) -> backends.Executable:
    """A program like any other, so that it writes all or nothing, wherever the Variables live."""
    inputs = tuple(Placeholder(variable.shape, dtype=variable.dtype) for variable in variables)
    computation = Computation(inputs, (), tuple(zip(variables, inputs)))
    return backends.compile_with("cupy" if backend == "cupy" else "numpy", computation)


def _feeding(computation: Computation, variables: Sequence[Node]) -> Computation:
    """The computation with a Placeholder for each of the Variables among its inputs."""
    if not variables:
        return computation
    fed: dict[Node, Node] = {variable: as_input(variable) for variable in variables}
    computation = computation.with_roots(rebuild(computation.roots, replacements=fed))
    return replace(computation, inputs=tuple(fed.get(x, x) for x in computation.inputs))
