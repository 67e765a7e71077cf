"""Spares a batch of a few examples the partial result of a large outer product.

A weight's gradient is the usual one. Its factors are then far smaller than it is, so the sweep
copies those instead, and the kernel that reads the total multiplies them, as it updates the weight.
Both ways are in the plan, and the batch's length chooses.
"""

from __future__ import annotations

from graphc.ir import Node, Type
from graphc.ir.dtypes import FLOAT32, FLOAT64
from graphc.ir.record import record
from graphc.ops.primitives import BatchSizeOp, BatchToAxisOp, Contract

FEW_EXAMPLES = 4
"""With more, a tile of registers makes up for the way through memory."""

_LEAST_ELEMENTS = 1 << 14  # A smaller result stays near the first cache.
_SHORTEST_ROW = 32  # Shorter ones are read as one flat array, which the factors would prevent.


@record
class Factor(BatchToAxisOp):
    """A batch of at most `size` examples, as a first axis. Of a longer batch, nothing.

    Its second input is the other factor. That is never read: it keeps this in the product's sweep.
    """

    def infer(self, x: Node, *other: Node) -> Type:
        return BatchToAxisOp.infer(self, x)


def factors(node: Node) -> list[Node]:
    """What the total of `node` reads instead: the batch's length, and both Factors; or nothing."""
    op, inputs = node.op, node.inputs
    if not isinstance(op, Contract) or node.dtype not in (FLOAT32, FLOAT64) or len(inputs) != 2:
        return []
    batch = inputs[0].batch
    is_outer = all(label in op.output for labels in op.operands for label in labels)
    if batch is None or inputs[1].batch != batch or not is_outer:
        return []
    copied = FEW_EXAMPLES * sum(x.size for x in inputs)
    if node.size < max(_LEAST_ELEMENTS, 2 * copied) or node.shape[-1] < _SHORTEST_ROW:
        return []
    factor = Factor(FEW_EXAMPLES)
    return [BatchSizeOp(batch)(), factor(*inputs), factor(*inputs[::-1])]
