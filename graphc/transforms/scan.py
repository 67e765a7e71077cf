"""`Scan`: a loop whose graph does not grow with its length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.errors import BatchError, DTypeError, GraphError, ShapeError
from graphc.ir import (
    Constant,
    Node,
    Output,
    Type,
    building,
    describe_batch,
    label,
    promote,
    topological,
    with_inputs,
)
from graphc.ops import Cast
from graphc.ops.axes import whole
from graphc.ops.primitives import BatchBroadcastOp, Iota, ScanOp
from graphc.ops.scan import stand_in, stepping
from graphc.transforms.derivatives import scan as _derivative  # noqa: F401 (it registers the derivative)
from graphc.transforms.derivatives.grad import origins
from graphc.transforms.forms import expanded
from graphc.transforms.loops import Loop
from graphc.transforms.nesting import form, leaves, nested_like

__all__ = ["Scan"]


def Scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Runs `carry, y = step(carry, x)` for each `x` along the first example axis of `xs`.

    Returns the last carry and the stacked `y`s. `step` is called once, on nodes, and may use nodes
    from outside. `init`, `xs` and `y` may be nested tuples, or None. Without `xs`, give `length`.
    With `reverse` the steps run from last to first, and each `y` stays at its `x`'s position.

    A carry keeps its shape and dtype, except that a Python number adapts to the step. An unbatched
    one becomes batched if the step makes it so; only if the step also takes a `Grad` that depends
    on that carry is it called a second time, with the carry batched.
    """
    if not callable(step):
        raise GraphError(f"Scan needs a function step(carry, x) first, but got {step!r:.60}")
    sequences = leaves(xs)
    length = _length(sequences, length)
    initial = leaves(init)
    while True:
        loop = Loop(length, bool(reverse))
        position = loop.add_sequence(Iota(length)())
        carry = nested_like(init, map(loop.add_carry, initial))
        x = nested_like(xs, map(loop.add_sequence, sequences))
        with stepping(position):
            new_carry, y = _checked(step(carry, x), init)
        loop.nexts, loop.ys = dict(zip(loop.carries, leaves(new_carry))), leaves(y)
        summed = _differentiated_unbatched(loop, _Older(position))
        _close(loop, _Older(position))
        loop = _settled(loop)
        initial = list(loop.carries.values())
        if not any(initial[number].batched for number in summed):
            break
    loop.drop_unread()
    scan = loop.build(name)
    # The name goes to the first result too, since that is a node which the user holds.
    results = (Output(i)(scan, name=None if i else name) for i in range(len(scan.type.parts)))
    return nested_like(init, results), nested_like(y, results)


def _checked(result: Any, init: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise GraphError(
            f"Scan's step must return (new_carry, y), but returned {result!r:.80}. "
            "If there is nothing to stack, return (new_carry, None)"
        )
    if form(result[0]) != form(init):
        raise ShapeError(
            f"Scan's init has the form {form(init)}, but the new carry has {form(result[0])}"
        )
    return result


def _length(sequences: Sequence[Node], length: int | None) -> int:
    if length is not None:
        length, known = whole(length, "Scan's length"), "the length given"
        if length < 0:
            raise ShapeError(f"Scan's length must be 0 or more, not {length}")
    for x in sequences:
        if not x.shape:
            hint = ". The batch axis is not an axis of the example" if x.batched else ""
            raise ShapeError(
                f"Scan steps along the first axis of xs, but {label(x)} has none{hint}"
            )
        if length is None:
            length, known = x.shape[0], f"as in {label(x)}"
        elif x.shape[0] != length:
            raise ShapeError(f"Scan needs {length} steps ({known}), but got {label(x)}")
    if length is None:
        raise ShapeError("Scan needs xs or a length")
    return length


class _Older:
    """The values that were built before a node."""

    def __init__(self, node: Node) -> None:
        self.serial = node.serial

    def __contains__(self, node: Any) -> bool:
        return node.serial < self.serial and not node.type.parts


def _close(loop: Loop, older: _Older) -> None:
    """Captures what is the same at every step, so that its gradient too is taken only once."""
    order = topological(loop.body.roots, older)
    cut = {x for node in order if not node.op.elementwise for x in node.inputs}

    # Elementwise chains are not cut, since the mask of a Where protects their gradients.
    def stays(node: Node) -> bool:
        return isinstance(node, Constant) or (node.op.elementwise and node not in cut)

    loop.close(stays, older)


def _differentiated_unbatched(loop: Loop, older: _Older) -> list[int]:
    """The unbatched carries that a gradient taken inside the step depends on.

    Such a gradient is summed over the batch, which is wrong if the carry turns out to be batched.
    """
    order = topological(loop.body.roots, older)
    used = set(topological((x for node in order for x in _differentiated(node)), older))
    return [i for i, carry in enumerate(loop.carries) if carry in used and not carry.batched]


def _differentiated(node: Node) -> Sequence[Node]:
    if isinstance(node.op, ScanOp) and any(map(_differentiated, node.op.body.nodes())):
        return node.inputs
    return origins(node)


def _settled(original: Loop) -> Loop:
    """The loop on inputs of the types that are outside.

    Each carry gets the batch, and a number the dtype, that the step gives it.
    """
    types = {x: outside.type for x, outside in original.operands.items()}
    types |= {x: outside.type.with_shape(x.shape) for x, outside in original.sequences.items()}
    while True:
        loop = original.copy()
        inputs = {x: stand_in(kind, x.name) for x, kind in types.items() if kind != x.type}
        loop.substitute(inputs, _retyped)
        loop.rename(inputs)
        carries = enumerate(zip(original.carries, loop.carries.items()))
        joined = {old: _joined(x, first, loop.nexts[x], i) for i, (old, (x, first)) in carries}
        if joined.items() <= types.items():
            break
        types |= joined

    for number, (x, first) in enumerate(loop.carries.items()):
        new = loop.nexts[x]
        if new.dtype != x.dtype and not (new.weak and promote(x, new) == x.dtype):
            raise DTypeError(
                f"Scan's carry {number} starts as {first.dtype}, but the step makes it {new.dtype}"
                f". Give init the dtype {new.dtype}, or cast the new carry"
            )
        loop.carries[x], loop.nexts[x] = _converted(first, x.type), _converted(new, x.type)
    return loop


def _retyped(node: Node, inputs: list[Node]) -> Node:
    """The node on inputs whose batch or dtype may have changed, which an inner loop must follow."""
    if isinstance(node.op, BatchBroadcastOp) and inputs[0].batched:
        return inputs[0]
    if not isinstance(node.op, ScanOp) or [x.type for x in inputs] == [x.type for x in node.inputs]:
        return with_inputs(node, inputs)
    with building(node.provenance):
        return _settled(Loop.of(node, inputs)).build(node.name)


def _joined(carry: Node, first: Node, new: Node, number: int) -> Type:
    """The type that holds both a carry and its next value."""
    if new.shape != carry.shape:
        raise ShapeError(
            f"Scan's carry {number} starts with the shape {carry.shape}, but the step makes it "
            f"{new.shape}. A carry keeps its shape: give init the shape that the step returns"
        )
    if carry.batch is not None and new.batch not in (None, carry.batch):
        raise BatchError(
            f"Scan's carry {number} is in {describe_batch(carry.batch)}, "
            f"but the step moves it to {describe_batch(new.batch or True)}"
        )
    batch = carry.batch or new.batch
    dtype = promote(carry, new) if first.weak else carry.dtype
    return Type(carry.shape, dtype, batch, carry.weak and new.weak and batch is None)


def _converted(x: Node, kind: Type) -> Node:
    return expanded(x if x.dtype == kind.dtype else Cast(x, kind.dtype), kind)
