"""From a graph to a tree of steps: phases become sweeps, Scans loops, and the rest kernels."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import Node, Output, topological
from graphc.ir.dtypes import INT64
from graphc.ops.primitives import BatchSizeOp, HostOp, ScanOp, ScatterOp
from graphc.schedule.affine import Affine
from graphc.schedule.draft import Draft
from graphc.schedule.expressions import Expressions
from graphc.schedule.fusion import Fusion
from graphc.schedule.outer_products import FEW_EXAMPLES
from graphc.schedule.phases import Phase, phases
from graphc.schedule.places import Places
from graphc.schedule.plan import (
    Buffer,
    HostCall,
    Lengths,
    Loop,
    Place,
    Register,
    Step,
    Sweep,
    register,
)
from graphc.schedule.pooling import Pool, mark_first, pooled
from graphc.schedule.prepare import FactoredTotal, Total, prepare
from graphc.schedule.residence import stored_nodes


class Block:
    """One graph's steps: the whole computation's, or those of a loop's body.

    `results` are computed into their places, and `others` wherever suits. A block that `is_swept`
    runs on one tile of examples, inside a sweep.
    """

    def __init__(
        self,
        places: Places,
        results: Sequence[tuple[Node, Place]],
        others: Sequence[Node],
        is_swept: bool = False,
        counter: int = Register.LOOPS,
    ) -> None:
        self.places, self.is_swept, self.counter = places, is_swept, counter
        has_caches = not places.machine.is_dense
        may_factor = has_caches and not places.has_rows
        roots = prepare([node for node, _ in results], others, is_swept, may_factor)
        roots = pooled(roots) if has_caches else roots
        self.others = roots[len(results) :]
        for root, (_, place) in zip(roots, results):
            places.put(root, place)
        nodes = topological(roots)
        self.phases = phases(nodes)
        if is_swept:
            swept = {node for phase in self.phases for node in phase.nodes}
            self.phases = [Phase(None, [node for node in nodes if node in swept])]
        numbers = {node: n for n, phase in enumerate(self.phases) for node in phase.nodes}
        self.stored = stored_nodes(nodes, set(roots), numbers)
        self.expressions = Expressions(places, self.stored)
        self.totals = {x: node for node in nodes for x in _partials(node)}
        self.parts: dict[Node, list[Node]] = {
            node: [] for node in nodes if node.type.parts or isinstance(node.op, ScanOp)
        }
        for node in nodes:
            if isinstance(node.op, Output):
                self.parts[node.inputs[0]].append(node)

    def steps(self) -> list[Step]:
        """The steps of every phase."""
        steps: list[Step] = []
        for batch, nodes in self.phases:
            fusion, parts = Fusion(), Buffer((), INT64)
            for node in nodes:
                if node in self.stored and not isinstance(node.op, Output | BatchSizeOp):
                    self._add(node, fusion, parts if batch else None)
            for pool in dict.fromkeys(self.totals[x] for x in nodes if x in self.totals):
                if isinstance(pool.op, Pool):
                    fusion.add(self.expressions.drain(pool.inputs[0]), pool.inputs, ())
            mark_first(own := fusion.steps())
            steps += [Sweep(batch, own, parts)] if batch else own
        return steps

    def _add(self, node: Node, fusion: Fusion, sweep: Buffer | None) -> None:
        results = self.parts.get(node, [node])
        if isinstance(node.op, ScanOp):
            self._add_loop(node, node.op, fusion, self.is_swept or sweep is not None)
        elif isinstance(node.op, HostOp):
            outputs = self._part_places(node) if node.type.parts else [self.places.of(node)]
            call = HostCall(node, list(map(self.places.of, node.inputs)), outputs)
            fusion.add(call, node.inputs, results)
        else:
            total = self.totals.get(node)
            if total is not None and node not in self.places.parts:
                self.places.put_partial(_partials(total), sweep or Buffer((), INT64))
            earlier: list[Step] = []
            for draft in self.expressions.kernels(node):
                if total is not None and isinstance(total.op, FactoredTotal):
                    draft.lengths, draft.is_closed = Lengths(fewest=FEW_EXAMPLES + 1), True
                after = earlier if isinstance(node.op, ScatterOp) else []
                earlier = [fusion.add(draft, _reads(draft), results, after)]

    def _part_places(self, node: Node) -> list[Place]:
        """A place for each result of a node, for those that nothing reads too."""
        places = [Place(Buffer(x.shape, x.dtype, x.batch)) for x in node.type.parts]
        for part in self.parts[node]:
            assert isinstance(part.op, Output)
            places[part.op.index] = self.places.of(part)
        return places

    def _add_loop(self, node: Node, op: ScanOp, fusion: Fusion, is_swept: bool) -> None:
        position, now, following = (register(self.counter + number) for number in range(3))
        inits, sequences, captures = op.split(node.inputs)
        carries = [Buffer((2, *x.shape), x.dtype, x.batch, leading=1) for x in inits]
        stacks = self._part_places(node)[op.carries :]
        for stack in stacks:
            stack.buffer.leading = len(stack.leading) + 1
        for part in self.parts[node]:
            assert isinstance(part.op, Output)
            if part.op.index < op.carries:
                self.places.put(part, Place(carries[part.op.index], (Affine(op.length % 2),)))

        def stepping(place: Place) -> Place:
            return Place(place.buffer, (*place.leading, position))

        for place in map(self.places.of, sequences):
            place.buffer.is_sequence |= not place.leading

        inner = self.places.inner()
        arguments = [Place(carry, (now,)) for carry in carries]
        arguments += [stepping(self.places.of(x)) for x in sequences]
        for argument, place in zip(op.body.inputs, arguments + list(map(self.places.of, captures))):
            inner.put(argument, place)
        targets = [Place(carry, (following,)) for carry in carries] + list(map(stepping, stacks))
        results = list(zip(op.body.outputs, targets))
        body = Block(inner, results, op.body.checks, is_swept, self.counter + 3)

        starts = []
        for init, carry in zip(inits, carries):
            draft = self.expressions.copy(init, Place(carry, (Affine(0),)))
            needs_sweep = init.batch is not None and not is_swept
            step = Sweep(init.batch or True, [draft], Buffer((), INT64)) if needs_sweep else draft
            starts.append(fusion.add(step, _reads(draft), ()))
        loop = Loop(node, op.length, op.reverse, self.counter, body.steps())
        fusion.add(loop, [*sequences, *captures], self.parts[node], starts)


def _partials(node: Node) -> Sequence[Node]:
    """The inputs whose partial results a node adds up."""
    if isinstance(node.op, Pool):
        return node.inputs
    return node.inputs[:1] if isinstance(node.op, Total) else ()


def _reads(draft: Draft) -> list[Node]:
    return [element.node for element in draft.reads]
