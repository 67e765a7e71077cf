"""A request, lowered for one set of fed Variables: all that does not depend on the back end."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphc.backends.numpy import assign
from graphc.errors import FeedError, GraphError
from graphc.ir import (
    Array,
    Computation,
    Node,
    Placeholder,
    Variable,
    building,
    guard,
    owner_of,
    rebuild,
)
from graphc.ir.devices import to_host
from graphc.ops.primitives import Seed
from graphc.ops.seeding import as_seed, run_seed
from graphc.runtime import arrays
from graphc.runtime.sizes import Batches, Count, Sizes, lengths
from graphc.transforms.lower import lower


class Prepared:
    """The lowered computation, whose inputs are the `leaves` and then the seed, if it draws."""

    def __init__(self, computation: Computation) -> None:
        self.leaves = computation.inputs
        fed: dict[Node, Node] = {
            leaf: as_input(leaf) for leaf in self.leaves if isinstance(leaf, Variable)
        }
        if fed:
            computation = computation.with_roots(rebuild(computation.roots, replacements=fed))
            computation = replace(computation, inputs=tuple(fed.get(x, x) for x in self.leaves))
        lowered = lower(computation)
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
        self.constant = not (self.needed or self.variables or self.batches.members or self.draws)

    def checked(self, feeds: Mapping[Node, Any]) -> dict[Node, Any]:
        """The feeds that the graph has, of the right shapes. Batched ones are not read yet."""
        return {leaf: arrays.shaped(leaf, feeds[leaf]) for leaf in self.leaves if leaf in feeds}

    def bind(
        self, feeds: Mapping[Node, Any], n: Count, streamed: Collection[Node] = ()
    ) -> tuple[dict[Node, Any], Sizes]:
        """A value for each leaf that is not `streamed`, and the sizes of the batches so far."""
        values = self.checked(feeds)
        absent = [leaf for leaf in self.leaves if leaf not in values and leaf not in streamed]
        values |= self.defaults(absent)
        whole = {leaf: value for leaf, value in values.items() if len(value.shape) > leaf.ndim}
        sizes = self.batches.stated(lengths(whole), n)
        uncounted = {leaf.batch for leaf in streamed}
        for leaf, value in feeds.items():
            # A feed that is not needed still counts the examples, if nothing else does.
            if leaf.batch in self.batches.members.keys() - sizes.keys() - uncounted:
                sizes |= lengths({leaf: arrays.shaped(leaf, value)})
        self.batches.check(sizes, uncounted)
        for leaf in absent:
            if leaf.batch is not None and leaf.batch in sizes:
                values[leaf] = np.broadcast_to(values[leaf], (sizes[leaf.batch], *leaf.shape))
        return values, sizes

    def inputs(self, values: Mapping[Node, Any], seed: int | None) -> list[Array]:
        """What an executable takes, for the whole batch."""
        return [*(arrays.convert(leaf, values[leaf]) for leaf in self.leaves), *self._seed(seed)]

    def snapshot(self, values: Mapping[Node, Any], seed: int | None) -> dict[Node, Any]:
        """The values by lowered node, with the seed and with copies of the Variables."""
        inputs = self.lowered.inputs
        known = {node: values[leaf] for leaf, node in zip(self.leaves, inputs) if leaf in values}
        known.update(zip(inputs[len(self.leaves) :], self._seed(seed)))
        return known | guard.reading(lambda: {x: x.cell[0].copy() for x in self.variables})()

    def commit(self, values: Sequence[Array]) -> None:
        """Writes next values that were computed as plain outputs."""
        if variables := [variable for variable, _ in self.lowered.updates]:
            guard.writing(assign)(variables, [to_host(x).copy() for x in values])

    def _seed(self, seed: int | None) -> list[Array]:
        """Only a run that draws advances the random state."""
        seed = None if seed is None else as_seed(seed)
        return [np.array(run_seed(seed), np.uint64)] if self.draws else []

    def defaults(self, leaves: list[Node]) -> dict[Node, Array]:
        """The values of leaves that were not fed. One that is never read may be anything."""
        values = {}
        for leaf in leaves:
            default = getattr(leaf, "default", None)
            if default is None and leaf in self.needed:
                raise FeedError(f"{arrays.describe(leaf)} needs a feed", leaf.source)
            values[leaf] = np.zeros(leaf.shape, leaf.dtype) if default is None else default
        return values

    def check_variables(self, backend: str) -> None:
        """Raises if one has no value. A back end on the host needs them there."""
        for variable in self.variables:
            if (variable.cell[0] if backend == "cupy" else variable.value) is None:
                raise GraphError(
                    f"{arrays.describe(variable)} has no value: set its .value, or feed it",
                    variable.source,
                )


def as_input(node: Node) -> Placeholder:
    """An input that takes the place of `node`, and goes by its name in messages."""
    with building(node.provenance._replace(owner=owner_of(node))):
        return Placeholder(node.shape, node.batch, node.dtype, name=node.name)
