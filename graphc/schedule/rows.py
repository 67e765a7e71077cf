"""Makes a batch of the rows of a graph that has none, such as a model of one tall matrix.

The rows then go through all the kernels a tile at a time, as examples do. Their axis stays in each
shape with a size of 1, so that no operation has to number its axes afresh.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphc.ir import Computation, Node, Op, building, with_inputs
from graphc.ops import primitives as ops
from graphc.ops.axes import replaced
from graphc.ops.reshape import reshape
from graphc.ops.scan import within
from graphc.ops.views import transpose, untranspose
from graphc.schedule.axes import Axes, Cut, NodeAxis, members
from graphc.schedule.prepare import is_matrix_product
from graphc.transforms.forms import behind

_ROWS_PER_THREAD = 8  # With fewer, threads must get equal shares.
_FEWEST_ELEMENTS = 1 << 15
_SMALL_PRODUCT = 1 << 16
_TRIED = 4
_MARGIN = 4  # By so much must the rows' elements outnumber those that every tile pays for.

_VIEWS = (ops.View, ops.ReshapeOp)
_REDUCTIONS = (ops.Reduce, ops.Contract)


def rows_as_batch(computation: Computation, threads: int) -> tuple[Computation, int | None]:
    """The same results by way of the default batch, and its length; None if that would not pay."""
    nodes = computation.nodes()
    reductions = [x for x in nodes if isinstance(x.op, _REDUCTIONS)]
    if sum(map(_largest_array, reductions)) < _FEWEST_ELEMENTS or _has_batch(nodes):
        return computation, None
    axes = Axes(nodes)
    tried = {x: _chosen_cuts(axes, x) for x in _candidates(axes, reductions, threads)}
    profits = {x: _gain(cuts) - _MARGIN * _burden(computation, cuts) for x, cuts in tried.items()}
    rows = max(profits, key=profits.__getitem__, default=None)
    if rows is None or profits[rows] < _FEWEST_ELEMENTS:
        return computation, None
    return _lifted(computation, tried[rows], rows.size), rows.size


def _largest_array(node: Node) -> int:
    return max(x.size for x in (node, *node.inputs))


def _has_batch(nodes: Sequence[Node]) -> bool:
    inner = (x for node in nodes for x in within(node))
    return any(x.batched or isinstance(x.op, ops.BatchSizeOp) for x in inner)


def _candidates(axes: Axes, reductions: Sequence[Node], threads: int) -> list[NodeAxis]:
    """Of the families that threads can share evenly, those that the most work runs along."""
    work: Counter[NodeAxis] = Counter()
    for node in reductions:
        for family in dict.fromkeys(axes.family(node, cut) for cut in axes.cuts[node]):
            if family.size % threads == 0 or family.size >= _ROWS_PER_THREAD * threads:
                work[family] += _largest_array(node)
    return [family for family, _ in work.most_common(_TRIED)]


def _chosen_cuts(axes: Axes, rows: NodeAxis) -> dict[Node, Cut]:
    """A node that has the rows twice, as their distances do, follows its largest inputs' cut."""
    chosen: dict[Node, Cut] = {}

    def in_tiles(node: Node, cut: Cut) -> int:
        return sum(x.size for x, axis in members(node, cut) if _rows_of(x, chosen) == axis)

    for node, cuts in axes.cuts.items():
        weights = {cut: in_tiles(node, cut) for cut in cuts if axes.family(node, cut) == rows}
        # A view of a whole array is free, where that of its tiles might need a copy.
        if any(weights.values()) or (weights and not isinstance(node.op, _VIEWS)):
            chosen[node] = max(weights, key=weights.__getitem__)
    return chosen


def _rows_of(node: Node, cuts: Mapping[Node, Cut]) -> int | None:
    """The axis along which a node is computed in tiles."""
    return cuts[node].output if node in cuts else None


def _gain(cuts: Mapping[Node, Cut]) -> int:
    """The elements that tiles keep in the cache, from a reduction to the work that waits for it.

    Other work fuses anyway. A small product over the rows gains too: threads divide its depth.
    """
    gain, waiting = 0, Counter[Node]()
    for node, cut in reversed(list(cuts.items())):
        own = max(behind(x.node).size for x in members(node, cut))
        if isinstance(node.op, _REDUCTIONS):
            is_deep = cut.output is None and is_matrix_product(node) and node.size <= _SMALL_PRODUCT
            gain += own if is_deep else min(own, waiting[node])
        for x, axis in zip(node.inputs, cut.inputs):
            if axis is not None and axis == _rows_of(x, cuts):
                waiting[x] = max(waiting[x], waiting[node], own)
    return gain


def _burden(computation: Computation, cuts: Mapping[Node, Cut]) -> int:
    """The elements that each tile reads or adds to, and those that tiles would move awkwardly."""
    arrays = [value for _, value in computation.updates if value in cuts]
    arrays += [x for x in computation.outputs if _is_across(x, _rows_of(x, cuts))]
    for node, cut in cuts.items():
        for x, axis in zip((*node.inputs, node), (*cut.inputs, cut.output)):
            if axis is None or (_rows_of(x, cuts) != axis and _is_across(x, axis)):
                arrays.append(x)
    return sum(behind(x).size for x in arrays)


def _is_across(node: Node, axis: int | None) -> bool:
    """Whether a tile along an axis would be several pieces of a whole array."""
    return axis is not None and math.prod(node.shape[:axis]) > 1


def _lifted(computation: Computation, cuts: Mapping[Node, Cut], size: int) -> Computation:
    """Each node gets a whole form, and if it has the rows one in tiles. Most go unused."""
    whole: dict[Node, Node] = {}
    tiles: dict[tuple[Node, int | None], Node] = {}

    def operand(x: Node, axis: int | None) -> Node:
        if (x, axis) not in tiles:
            tiles[x, axis] = whole[x] if axis is None else _split(whole[x], axis)
        return tiles[x, axis]

    for node in computation.nodes():
        cut = cuts.get(node)
        with building(node.provenance):
            if cut is not None:
                inputs = map(operand, node.inputs, cut.inputs)
                tile = tiles[node, cut.output] = _on_tile(node, cut)(*inputs, name=node.name)
                whole[node] = tile if cut.output is None else _joined(tile, cut.output, size)
            if cut is None or (isinstance(node.op, _VIEWS) and node.size > node.inputs[0].size):
                whole[node] = with_inputs(node, [whole[x] for x in node.inputs])
    checks = [operand(x, _rows_of(x, cuts)) for x in computation.checks]
    return computation.with_roots([*(whole[x] for x in computation.results), *checks])


def _on_tile(node: Node, cut: Cut) -> Op:
    op = node.op
    if cut.output is None:
        assert isinstance(op, _REDUCTIONS)
        return replace(op, over_batch=True)
    if isinstance(op, ops.SliceOp | ops.BroadcastOp | ops.ReshapeOp):
        return replace(op, shape=replaced(op.shape, cut.output, 1))
    return op


def _split(x: Node, axis: int) -> Node:
    examples = ops.AxisToBatchOp(True)(transpose(x, _first(axis, x.ndim)))
    return reshape(examples, replaced(x.shape, axis, 1))


def _joined(x: Node, axis: int, size: int) -> Node:
    rows = ops.BatchToAxisOp(size)(reshape(x, replaced(x.shape, axis)))
    return untranspose(rows, _first(axis, x.ndim))


def _first(axis: int, rank: int) -> list[int]:
    return [axis, *(other for other in range(rank) if other != axis)]
