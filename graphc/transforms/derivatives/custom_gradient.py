"""Functions whose derivative the user writes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphc.errors import GraphError, ShapeError
from graphc.ir import (
    Batch,
    Computation,
    Node,
    NodeLike,
    Op,
    Placeholder,
    Type,
    as_node,
    dependents,
    joint_batch,
    rebuild,
    topological,
    with_inputs,
)
from graphc.ir.record import record
from graphc.ops import StopGradient
from graphc.ops.custom import CustomCall
from graphc.ops.reductions import Reduction
from graphc.ops.scan import stand_in
from graphc.transforms.derivatives.arguments import is_node_list
from graphc.transforms.derivatives.backward import derivative_rule, examples_combined
from graphc.transforms.derivatives.cotangents import Mask, broadcasts_to, gradient_dtype
from graphc.transforms.derivatives.independence import crosses_examples


@record
class CustomGradientOp(Op):
    """The value of its first input, with a gradient for some arguments given by `backward`.

    The inputs are the value, those arguments, and the nodes that `backward` captures. Like a Scan's
    body, `backward` is a closed graph, from the value's gradient and the captures: so it follows
    the node when the graph is rewritten or saved.
    """

    function_name: str
    backward: Computation

    @property
    def name(self) -> str:
        return f"custom_gradient({self.function_name})"

    @property
    def elementwise(self) -> bool:  # type: ignore[override]
        """If `backward` is, the mask of a Where carries through it."""
        shape = self.backward.inputs[0].shape
        if any(gradient.shape != shape for gradient in self.backward.outputs):
            return False
        return all(node.op.elementwise for node in self.backward.nodes() if node.inputs)

    def infer(self, y: Node, *others: Node) -> Type:
        return y.type

    def decompose(self, y: Node, *others: Node) -> Node:
        return y

    def differentiable(self, node: Node) -> Sequence[int]:
        # The value is cut off from the arguments, but not from other nodes that the function uses.
        return range(1 + len(self.backward.outputs))

    def vjp(self, grad: Any, node: Node, wanted: Sequence[int]) -> Sequence[Node | None]:
        captures = node.inputs[1 + len(self.backward.outputs) :]
        operands = dict(zip(self.backward.inputs, (grad, *captures)))
        gradients = [grad, *rebuild(self.backward.outputs, replacements=operands)]
        return [gradients[position] for position in wanted]


def custom_gradient(function: Callable[..., tuple[NodeLike, Any]]) -> Callable[..., Node]:
    """Decorates a function of nodes that returns `(y, backward)`, to give it that derivative.

    `backward(grad_y)` returns a gradient, or None, for each positional argument. It is called once,
    on a node, and may use any node of the function. Keyword arguments are passed on as they are.
    """
    title = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function)
    def call(*values: NodeLike, **options: Any) -> Node:
        arguments = [as_node(value) for value in values]
        stopped = [StopGradient(argument) for argument in arguments]
        result = function(*stopped, **options)
        if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])):
            raise GraphError(f"{title} must return (y, backward), but returned {result!r:.80}")
        if is_node_list(result[0]):
            raise GraphError(f"{title} must return one node as y: Stack or Concatenate several")
        y = as_node(result[0])
        seed = Placeholder(y.shape, y.batch, gradient_dtype(y.dtype), name="grad_y")
        gradients = _checked(result[1](seed), arguments, y, title)
        backward, captures = _close(seed, list(gradients.values()))
        # Higher derivatives go through `backward`, which must therefore see the true arguments.
        captures = rebuild(captures, replacements=dict(zip(stopped, arguments)))
        reached = [arguments[position] for position in gradients]
        return CustomGradientOp(title, backward)(y, *reached, *captures)

    return call


@derivative_rule.register
def _users_rule(
    op: CustomGradientOp | CustomCall,
    grad: Any,
    node: Node,
    wanted: Sequence[int],
    per_example: Batch | None,
    mask: Mask | None = None,
) -> Sequence[Node | None]:
    """A user's rule is written for a gradient in the node's own batch, and may reduce over that.

    So for gradients per example it is called on such a one, and the result is then batched.
    """
    if per_example is None:
        return op.vjp(grad, node, wanted)
    grads = grad if node.type.parts else [grad]
    plain = [None if g is None else stand_in(g.type._replace(batch=node.batch)) for g in grads]
    results = op.vjp(tuple(plain) if node.type.parts else plain[0], node, wanted)

    def batched(old: Node, inputs: list[Node]) -> Node:
        new = with_inputs(old, inputs)
        if new is not old and crosses_examples(old):
            raise examples_combined(node)
        if isinstance(old.op, Reduction) and old.op.over_batch is None:
            return replace(old.op, over_batch=False)(*inputs)
        return new

    known = {x: x for x in (node, *node.inputs)}
    known |= {old: new for old, new in zip(plain, grads) if old is not None}
    rebuilt = iter(rebuild([g for g in results if g is not None], batched, known))
    return [None if g is None else next(rebuilt) for g in results]


def _checked(returned: Any, arguments: Sequence[Node], y: Node, title: str) -> dict[int, Node]:
    """The gradients that `backward` returned, by the position of their argument."""
    given = returned if isinstance(returned, Sequence) else [returned]
    if len(given) != len(arguments):
        raise GraphError(
            f"The backward of {title} must return a gradient, or None, for each of its "
            f"{len(arguments)} arguments, but returned {len(given)}"
        )
    gradients = {position: as_node(g) for position, g in enumerate(given) if g is not None}
    for position, gradient in gradients.items():
        shape = arguments[position].shape
        joint_batch(gradient, arguments[position])
        broadcast = gradient.shape == y.shape and broadcasts_to(shape, y.shape)
        if not (broadcast or broadcasts_to(gradient.shape, shape)):
            raise ShapeError(
                f"The backward of {title} returned the shape {gradient.shape} for argument "
                f"{position}, which has the shape {shape}"
            )
    return gradients


def _close(seed: Node, outputs: Sequence[Node]) -> tuple[Computation, list[Node]]:
    """The part of the graph that depends on `seed`, and the outer nodes that it reads."""
    order = topological(outputs)
    inside = dependents(order, [seed])
    read = [*(x for node in order if node in inside for x in node.inputs), *outputs]
    stand_ins = {x: stand_in(x.type) for x in read if x not in inside}
    closed = rebuild(outputs, replacements=stand_ins)
    return Computation((seed, *stand_ins.values()), tuple(closed)), list(stand_ins)
