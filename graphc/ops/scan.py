"""The loop primitive. Its constructor and its rules are transforms, since they edit its body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from graphc.errors import GraphError
from graphc.ir import Computation, Leaf, Node, Op, Placeholder, Type, label
from graphc.ir.fields import Size
from graphc.ir.record import record

T = TypeVar("T")

_steps: ContextVar[tuple[Node, ...]] = ContextVar("loop_steps", default=())


@record
class ScanOp(Op):
    """Runs `body` `length` times, from the last step to the first if `reverse`.

    The inputs are the initial carries, the sequences and the captures, and `body.inputs` stand for
    them, a sequence by one step of it. `body.outputs` are the next carries and the ys. The results
    are the last carries and the ys, stacked in the order of the sequences.
    """

    body: Computation
    carries: Size
    sequences: Size
    length: Size
    reverse: bool

    @property
    def name(self) -> str:
        return "Scan"

    def split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """What belongs to the carries, to the sequences and to the captures."""
        first, second = self.carries, self.carries + self.sequences
        return inputs[:first], inputs[first:second], inputs[second:]

    def infer(self, *inputs: Node) -> Type:
        carries, sequences, captures = self.split(self.body.inputs)
        expected = [x.type for x in carries] + [self._stacked(x) for x in sequences]
        expected += [x.type for x in captures]
        if len(inputs) != len(expected):
            raise GraphError(f"Scan needs {len(expected)} inputs, but got {len(inputs)}")
        for x, kind in [*zip(inputs, expected), *zip(self.body.outputs, expected[: self.carries])]:
            if (x.shape, x.dtype, x.batch) != (kind.shape, kind.dtype, kind.batch):
                raise GraphError(
                    f"Scan's step was built for {stand_in(kind)!r}, but {label(x)} is {x!r}"
                )
        parts = expected[: self.carries] + list(
            map(self._stacked, self.body.outputs[self.carries :])
        )
        batch = next((x.batch for x in inputs if x.batched), None)
        return Type.several(parts, batch or self.body.batch)

    def differentiable(self, node: Node) -> Sequence[int]:
        reached = set(self.body.outputs)
        for x in reversed(self.body.nodes()):
            if x in reached:
                reached.update(x.inputs[position] for position in x.op.differentiable(x))
        return [i for i, x in enumerate(self.body.inputs) if i < self.carries or x in reached]

    def _stacked(self, step: Node) -> Type:
        return step.type.with_shape((self.length, *step.shape))


def within(node: Node) -> Iterator[Node]:
    """The node and, if it is a loop, all that runs inside it, in inner loops too."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node.op, ScanOp):
            pending += node.op.body.nodes()


class StandIn(Placeholder):
    """What `stand_in` makes. A run that needs one was given a node from inside a body."""

    __slots__ = ()


def stand_in(kind: Type, name: str | None = None) -> Placeholder:
    """An input of a loop's body. Unlike a user's Placeholder, it may be weak."""
    node = StandIn.__new__(StandIn)
    Node.__init__(node, Leaf("Placeholder"), (), kind, name)
    object.__setattr__(node, "default", None)
    return node


def loop_steps() -> tuple[Node, ...]:
    """The position, an int64 scalar, in each Scan whose step is being built, outermost first."""
    return _steps.get()


@contextmanager
def stepping(position: Node) -> Iterator[None]:
    """Adds `position` to `loop_steps` inside the `with` block."""
    token = _steps.set((*_steps.get(), position))
    try:
        yield
    finally:
        _steps.reset(token)
