"""A Scan taken apart, so that it can be edited and put together again."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from graphc.ir import (
    Computation,
    Node,
    Op,
    Type,
    dependents,
    outputs_of,
    rebuild,
    topological,
    with_inputs,
)
from graphc.ops.scan import ScanOp, stand_in


class Results(Op):
    """What a rewrite gives in place of a Scan: a node for each result, then the loops that remain.

    Whoever rebuilds the graph takes the results from it, so it never runs.
    """

    def infer(self, *inputs: Node) -> Type:
        return Type.several((x.type for x in inputs), None)


class Loop:
    """`carries`, `sequences` and `captures` map each input of the body to the node outside."""

    def __init__(self, length: int, reverse: bool) -> None:
        self.length, self.reverse = length, reverse
        self.carries: dict[Node, Node] = {}
        self.sequences: dict[Node, Node] = {}
        self.captures: dict[Node, Node] = {}
        self.nexts: dict[Node, Node] = {}
        """The next value of each carry."""
        self.ys: list[Node] = []
        self.checks: list[Node] = []

    @classmethod
    def of(cls, node: Node, inputs: Sequence[Node] | None = None) -> Loop:
        """The loop of a Scan node, on its own inputs or on others."""
        op = node.op
        assert isinstance(op, ScanOp)
        loop = cls(op.length, op.reverse)
        pairs = list(zip(op.body.inputs, node.inputs if inputs is None else inputs))
        loop.carries, loop.sequences, loop.captures = map(dict, op.split(pairs))
        loop.nexts = dict(zip(loop.carries, op.body.outputs))
        loop.ys = list(op.body.outputs[op.carries :])
        loop.checks = list(op.body.checks)
        return loop

    def copy(self) -> Loop:
        """The same loop, to be edited separately."""
        other = copy.copy(self)
        vars(other).update({name: copy.copy(part) for name, part in vars(self).items()})
        return other

    @property
    def operands(self) -> dict[Node, Node]:
        """Every input of the body, with the node outside."""
        return self.carries | self.sequences | self.captures

    @property
    def body(self) -> Computation:
        """One step."""
        outputs = (*(self.nexts[carry] for carry in self.carries), *self.ys)
        return Computation(tuple(self.operands), outputs, (), tuple(self.checks))

    @property
    def op(self) -> ScanOp:
        """The loop without what is outside."""
        return ScanOp(self.body, len(self.carries), len(self.sequences), self.length, self.reverse)

    def build(self, name: str | None = None) -> Node:
        """The Scan node."""
        return self.op(*self.operands.values(), name=name)

    def results(self, scan: Node) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """Of the Scan that was built: the last value of each carry, and each y stacked."""
        outputs = outputs_of(scan)
        return dict(zip(self.carries, outputs)), dict(zip(self.ys, outputs[len(self.carries) :]))

    def add_carry(self, initial: Node) -> Node:
        """The body's input for a new carry, whose next value is still to be set."""
        inside = stand_in(initial.type, "carry")
        self.carries[inside] = initial
        return inside

    def add_sequence(self, stacked: Node) -> Node:
        """One step of `stacked`."""
        inside = stand_in(stacked.type.with_shape(stacked.shape[1:]), stacked.name or "x")
        self.sequences[inside] = stacked
        return inside

    def add_capture(self, outside: Node) -> Node:
        """`outside` as the body sees it."""
        inside = stand_in(outside.type, outside.name)
        self.captures[inside] = outside
        return inside

    def set_body(self, body: Computation) -> None:
        """Takes the outputs and the checks of `body`."""
        self.nexts = dict(zip(self.carries, body.outputs))
        self.ys = list(body.outputs[len(self.carries) :])
        self.checks = list(body.checks)

    def substitute(
        self,
        replacements: Mapping[Node, Node],
        rule: Callable[[Node, list[Node]], Node] = with_inputs,
    ) -> None:
        """Rebuilds the body on other nodes, each node by `rule`."""
        if replacements:
            body = self.body
            self.set_body(body.with_roots(rebuild(body.roots, rule, replacements)))

    def rename(self, inputs: Mapping[Node, Node]) -> None:
        """Takes other nodes as the inputs of a body that has been rebuilt on them."""
        self.carries, self.nexts, self.sequences, self.captures = (
            {inputs.get(x, x): value for x, value in part.items()}
            for part in (self.carries, self.nexts, self.sequences, self.captures)
        )

    def drop_unread(self) -> None:
        """Forgets the sequences and captures that the body does not read."""
        read = set(self.body.nodes())
        self.sequences = {x: outside for x, outside in self.sequences.items() if x in read}
        self.captures = {x: outside for x, outside in self.captures.items() if x in read}

    def close(self, stays: Callable[[Node], bool], known: Container[Node] = frozenset()) -> None:
        """Moves all that is the same at every step out of the loop, and captures it.

        A node that `stays` is computed inside nevertheless. Nodes `known` to be outside are not
        entered.
        """
        roots = self.body.roots
        order = topological(roots, known)
        inside = dependents(order, self.carries | self.sequences)
        read = dict.fromkeys(roots)
        for node in reversed(order):
            is_value = not (node.type.parts or isinstance(node.op, ScanOp))
            if node in read and (node in inside or not is_value or stays(node)):
                inside.add(node)
                read.update(dict.fromkeys(node.inputs))
        border = [node for node in reversed(read) if node not in inside]
        outside = rebuild(border, replacements=self.captures) if self.captures else border
        self.captures = {}
        self.substitute({node: self.add_capture(x) for node, x in zip(border, outside)})

    def carries_from(
        self, sources: Iterable[Node], reach: Callable[[set[Node]], Container[Node]]
    ) -> set[Node]:
        """Some inputs, and the carries that they reach in the end. `reach` follows one step."""
        found = set(sources)
        while True:
            reached = reach(found)
            more = {carry for carry, new in self.nexts.items() if new in reached} - found
            if not more:
                return found
            found |= more

    def carries_for(self, roots: Iterable[Node]) -> list[Node]:
        """The carries that `roots` depend on, at this step or by way of an earlier one."""
        seen: set[Node] = set()
        while roots:
            reached = topological(roots, seen)
            seen.update(reached)
            roots = [self.nexts[node] for node in reached if node in self.carries]
        return [carry for carry in self.carries if carry in seen]
