"""From a lowered computation to a plan."""

from __future__ import annotations

from graphc.ir import Computation, Node, Variable, building
from graphc.ir.dtypes import INT64
from graphc.ops.primitives import ScatterOp
from graphc.schedule.affine import row_major
from graphc.schedule.commit import commit, sparse_updates
from graphc.schedule.draft import Draft
from graphc.schedule.hoisting import Hoisting
from graphc.schedule.layout import lay_out, strides_of
from graphc.schedule.memory import aligned, pack, take_turns
from graphc.schedule.places import Places
from graphc.schedule.plan import Buffer, Commit, Loop, Machine, Place, Plan, Step, Sweep, walk
from graphc.schedule.prepare import Copy
from graphc.schedule.rows import rows_as_batch
from graphc.schedule.sharing import choose_share
from graphc.schedule.streams import fetch_ahead
from graphc.schedule.structure import Block
from graphc.schedule.tiling import choose_tile
from graphc.schedule.uses import assign_roles, drop_unread, lifetimes, used_by
from graphc.transforms.optimize import optimize


def schedule(computation: Computation, machine: Machine) -> Plan:
    """The plan that runs a lowered computation on `machine`."""
    computation, rows = optimize(computation), None
    if not machine.is_dense:
        computation, rows = rows_as_batch(computation, machine.threads)
    plan = _draft(computation, Places(machine, has_rows=rows is not None))
    assign_roles(plan.steps)
    if rows is not None:
        _fix_length(plan.steps, rows)
    if machine.is_dense:
        _make_dense(plan.steps)
    _finish(plan.steps, machine, tile=1, hoisting=None)
    _assign_memory(plan)
    return plan


def _draft(computation: Computation, places: Places) -> Plan:
    """The tree of steps, fused, with the Variables written at its end."""
    inputs = [Buffer(x.shape, x.dtype, x.batch, "input", x) for x in computation.inputs]
    outputs = [Buffer(x.shape, x.dtype, x.batch, "output") for x in computation.outputs]
    for node, buffer in zip(computation.inputs, inputs):
        places.put(node, Place(buffer))
    sparse = sparse_updates(computation)
    dense = [(variable, x) for variable, x in computation.updates if variable not in sparse]
    values = [Buffer(x.shape, x.dtype) for _, x in dense]
    results = zip([*computation.outputs, *(x for _, x in dense)], map(Place, outputs + values))
    rows = [_copied(x) for scatter in sparse.values() for x in scatter.inputs]
    block = Block(places, list(results), [*rows, *computation.checks])
    steps = block.steps()
    commit(steps, [(x, places.of(v).buffer, value) for (v, x), value in zip(dense, values)])
    for number, (variable, scatter) in enumerate(sparse.items()):
        steps.append(_scatter_into(variable, scatter, block.others[2 * number :][:2], block))
    drop_unread(steps)
    return Plan(steps, inputs, outputs, places.checks)


def _copied(node: Node) -> Node:
    """A copy stays as it is while Variables are written."""
    with building(node.provenance):
        return Copy()(node)


def _scatter_into(variable: Variable, scatter: Node, inputs: list[Node], block: Block) -> Step:
    assert isinstance(scatter.op, ScatterOp)
    with building(scatter.provenance):
        node = scatter.op(*inputs)
    draft = block.expressions.scatter(node, scatter.op, block.places.of(variable))
    batch = inputs[0].batch or inputs[1].batch
    return draft if batch is None else Sweep(batch, [draft], Buffer((), INT64))


def _fix_length(steps: list[Step], rows: int) -> None:
    """A batch of a known length has room in the arena for what it saves."""
    for step in walk(steps):
        if isinstance(step, Sweep):
            step.rows = rows
        for buffer in used_by(step):
            if buffer.role == "saved":
                buffer.role, buffer.tile = "shared", rows


def _make_dense(steps: list[Step]) -> None:
    for buffer in (x for step in walk(steps) for x in used_by(step)):
        example, *strides = row_major((1, *(max(size, 1) for size in buffer.shape)))
        buffer.strides = (0 if buffer.batch is None else example, *strides)


def _finish(steps: list[Step], machine: Machine, tile: int, hoisting: Hoisting | None) -> None:
    """Chooses tiles, layouts and the use of threads, in the order in which the steps run."""
    finished: list[Step] = []
    is_committed = False
    for step in steps:
        is_committed |= isinstance(step, Commit)
        is_outermost = isinstance(step, Loop | Sweep) and hoisting is None and not machine.is_dense
        own = Hoisting(step, machine) if is_outermost else None
        if isinstance(step, Draft):
            step = lay_out(step, tile, machine, hoisting)
        elif isinstance(step, Loop):
            _finish(step.steps, machine, tile, hoisting or own)
        elif isinstance(step, Sweep):
            choose_tile(step, machine)
            _finish(step.steps, machine, step.tile, hoisting or own)
            fetch_ahead(step, machine)
            # After the commit, a sweep's examples may meet in one row of a Variable.
            choose_share(step, machine, may_share=not is_committed)
        for buffer in used_by(step):
            buffer.strides = buffer.strides or strides_of(buffer)
        finished += [*(own.launches if own else ()), step]
    steps[:] = finished


def _assign_memory(plan: Plan) -> None:
    spans = lifetimes(plan.steps)
    plan.buffers = list(dict.fromkeys(x for step in walk(plan.steps) for x in used_by(step)))
    sizes = {}
    for role in ("shared", "private"):
        own = {buffer: span for buffer, span in spans.items() if buffer.role == role}
        offsets, sizes[role] = pack(own, lambda buffer: aligned(buffer.nbytes))
        for buffer, offset in offsets.items():
            buffer.offset = offset
    plan.shared_bytes, plan.private_bytes = sizes["shared"], sizes["private"]
    plan.saved = take_turns({x: span for x, span in spans.items() if x.role == "saved"})
