"""What the scheduler promises about the form of a plan. Values are tested elsewhere."""

import itertools

import numpy as np
import pytest

from graphc import graph, optim
from graphc.ir import Computation
from graphc.schedule import affine
from graphc.schedule.memory import pack
from graphc.schedule.phases import phases
from graphc.schedule.plan import Buffer, Commit, HostCall, Launch, Loop, Machine, Sweep, walk
from graphc.schedule.planner import schedule
from graphc.transforms.lower import lower

MACHINE = Machine(vector_bytes=64, threads=4, l1_bytes=32 << 10, l2_bytes=1 << 20)


def lowered(outputs, updates=None):
    updates = tuple((updates or {}).items())
    inputs = graph.placeholders([*outputs, *(value for _, value in updates)])
    return lower(Computation(tuple(inputs), tuple(outputs), updates))


def plan_of(outputs, updates=None):
    return schedule(lowered(outputs, updates), MACHINE)


def steps_of(plan, kind):
    return [step for step in walk(plan.steps) if isinstance(step, kind)]


def rows(width):
    return graph.Placeholder((width,), batched=True, dtype="float32")


def weights(*shape):
    return graph.Variable(shape, 0.1, "float32")


def training_step(optimiser):
    x, w, b = rows(64), weights(64, 128), weights(128)
    loss = graph.BatchMean(graph.Tanh(graph.ReLU(x @ w + b) @ weights(128, 32)).sum())
    return plan_of([loss], optimiser.minimize(loss))


def test_a_training_step_is_one_sweep_that_saves_nothing():
    plan = training_step(optim.SGD(0.1))
    assert len(steps_of(plan, Sweep)) == 1
    assert not [x for x in plan.buffers if x.role == "saved"]


def test_a_relus_gradient_keeps_its_mask_and_not_its_argument():
    first = next(x for x in steps_of(training_step(optim.SGD(0.1)), Launch) if x.kernel.is_product)
    written = [first.operands[store.operand].buffer for store in first.kernel.stores]
    assert sorted(buffer.dtype.name for buffer in written) == ["bool", "float32"]


def test_a_batch_statistic_takes_a_second_sweep():
    x = rows(3)
    found = phases(lowered([x - graph.BatchMean(x)]).nodes())
    assert [phase.batch for phase in found if phase.batch] == [True, True]


def test_a_value_and_its_gradient_share_one_pass_over_the_data():
    x = graph.Placeholder((1000,))
    y = (graph.Tanh(x) * graph.Exp(-x * x)).sum()
    plan = plan_of([y, graph.Grad(y, x)])
    assert len(steps_of(plan, Launch)) == 1
    assert plan.shared_bytes == 0


def test_bias_and_activation_are_a_products_epilogue():
    (launch,) = steps_of(plan_of([graph.ReLU(rows(64) @ weights(64, 96) + weights(96))]), Launch)
    assert launch.kernel.is_product


def test_a_convolution_never_holds_its_windows():
    x = graph.Placeholder((28, 28, 16), batched=True, dtype="float32")
    plan = plan_of([graph.Convolution(x, weights(5, 5, 16, 32), padding="SAME")])
    assert max(x.step_size for x in plan.buffers if x.role == "private") == 32 * 32 * 16


def test_scalar_examples_run_across_the_batch():
    (launch,) = steps_of(plan_of([graph.Exp(graph.Placeholder(batched=True))]), Launch)
    assert launch.kernel.axes[launch.kernel.lane].batched


def test_equal_layers_share_their_code():
    h = rows(64)
    for _ in range(6):
        h = graph.Tanh(h @ weights(64, 64))
    assert len({launch.kernel for launch in steps_of(plan_of([h]), Launch)}) == 1


def test_variables_are_written_in_place_and_only_after_the_commit():
    plan = training_step(optim.Adam(0.1))
    steps = list(walk(plan.steps))
    (commit,) = steps_of(plan, Commit)
    writes = [
        (number, store.mode)
        for number, step in enumerate(steps)
        if isinstance(step, Launch)
        for store in step.kernel.stores
        if step.operands[store.operand].buffer.role == "variable"
    ]
    assert len(writes) >= 9  # Three weights, each with two moments.
    assert all(number > steps.index(commit) and mode == "update" for number, mode in writes)


def test_sgd_on_a_table_has_no_step_or_buffer_of_the_tables_size():
    table, ids = weights(1_000_000, 8), graph.Placeholder(batched=True, dtype="int64")
    loss = graph.BatchMean(graph.Square(table[ids]).sum())
    plan = plan_of([loss], optim.SGD(0.1).minimize(loss))
    assert plan.shared_bytes + plan.private_bytes < 1 << 20
    assert all(axis.size < 1000 for x in steps_of(plan, Launch) for axis in x.kernel.axes)


def test_weights_are_transposed_outside_a_loop():
    w, xs = weights(64, 64), graph.Placeholder((50, 64), batched=True, dtype="float32")
    last, _ = graph.Scan(lambda h, x: (graph.Tanh(h @ w.T + x), None), np.zeros(64, "f4"), xs)
    (loop,) = steps_of(plan_of([last]), Loop)
    (product,) = (step.kernel for step in loop.steps if step.kernel.is_product)
    assert product.accesses[product.factors()[1]].strides[product.lane] == 1


@pytest.mark.parametrize(("width", "steps", "pitch"), [(100, 50, 112), (100, 3, 100), (96, 50, 96)])
def test_a_long_loop_reads_weights_whose_rows_start_at_whole_vectors(width, steps, pitch):
    w, xs = weights(width, width), graph.Placeholder((steps, width), True, "float32")
    last, _ = graph.Scan(lambda h, x: (graph.Tanh(h @ w + x), None), np.zeros(width, "f4"), xs)
    (loop,) = steps_of(plan_of([last]), Loop)
    (product,) = (step for step in loop.steps if step.kernel.is_product)
    right = product.kernel.factors()[1]
    assert max(product.kernel.accesses[right].strides) == pitch
    assert (product.operands[right].buffer.node is w) == (pitch == width)


@pytest.mark.parametrize(("width", "wanted"), [(64, []), (128, ["input", "output"])])
def test_products_stream_only_the_wide_rows_of_whole_batches(width, wanted):
    hidden = graph.Tanh(rows(width) @ weights(width, 256))
    streamed = [
        operand.buffer.role
        for launch in steps_of(plan_of([hidden @ weights(256, width)]), Launch)
        for operand, access in zip(launch.operands, launch.kernel.accesses)
        if access.stream
    ]
    assert streamed == wanted


def test_a_loop_along_the_last_axis_reads_consecutive_elements():
    (loop,) = steps_of(plan_of([graph.CumSum(graph.Placeholder((300, 500)), 1)]), Loop)
    (kernel,) = (step.kernel for step in loop.steps)
    assert {access.strides for access in kernel.accesses} == {(1,)}


def test_a_sweep_with_a_host_call_stays_on_the_callers_thread():
    plan = plan_of([graph.Sort(rows(5)) + 1])
    assert len(steps_of(plan, HostCall)) == 1
    assert steps_of(plan, Sweep)[0].share is None


def test_buffers_that_live_at_once_never_overlap():
    numbers = np.random.default_rng(0)
    spans = {
        Buffer((int(size),), np.dtype("i1")): (start, start + numbers.integers(20))
        for size, start in numbers.integers(0, 200, (300, 2))
    }
    offsets, top = pack(spans, lambda buffer: buffer.example_bytes)
    assert (
        max(offsets[x] + x.example_bytes for x in spans) <= top < sum(x.shape[0] for x in spans) / 4
    )
    for a, b in itertools.combinations(spans, 2):
        if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]:
            assert min(offsets[x] + x.example_bytes for x in (a, b)) <= max(offsets[a], offsets[b])


@pytest.mark.parametrize(
    ("shape", "other"), [((6, 4), (4, 6)), ((2, 3, 1, 4), (6, 4)), ((24,), (2, 1, 12))]
)
def test_reshaped_coordinates_name_the_same_element(shape, other):
    for flat, index in enumerate(np.ndindex(shape)):
        at = affine.reshape((affine.ZERO, *map(affine.Affine, index)), shape, other)
        assert affine.combine(0, affine.row_major(other), at[1:]).offset == flat


def test_the_adjoint_of_a_large_stencil_is_computed_again_and_not_stored(backend):
    x = graph.Placeholder((600_000,))
    program = graph.compile(graph.Grad(((x[1:] - x[:-1] ** 2) ** 2).sum(), x), [x])
    value = np.random.default_rng(0).integers(-9, 9, x.shape).astype(float)
    rest = value[1:] - value[:-1] ** 2
    wanted = np.r_[0, 2 * rest] - np.r_[4 * rest * value[:-1], 0]
    np.testing.assert_array_equal(program(value), wanted)
    assert backend == "numpy" or ": 1 kernel " in program.explain()


@pytest.mark.parametrize("threads", [2, 64])
def test_threads_divide_the_kernels_of_wide_layers_and_the_batch_of_narrow_ones(threads):
    def least(width):
        x = graph.Placeholder((width,), batched=True, dtype="float32")
        w = graph.Variable((width, width), 0.0, "float32")
        gradient = graph.Grad(graph.ReduceSum(graph.Tanh(x @ w)), w)
        machine = Machine(64, threads, 48 << 10, 1 << 20)
        plan = schedule(lower(Computation((x,), (gradient,))), machine)
        return next(step.least for step in plan.steps if isinstance(step, Sweep))

    assert least(16) < 1000 < least(1024)


@pytest.mark.parametrize("width", [100, 600, 2000])
def test_wide_rows_that_are_read_twice_take_tiles_that_can_be_fetched_ahead(width):
    x = rows(width)
    plan = plan_of([graph.BatchSum(graph.Tanh(x @ weights(width)) * x)])
    streams = [a.stream for step in steps_of(plan, Launch) for a in step.kernel.accesses]
    assert sorted(filter(None, streams)) == [(0, 2), (1, 2)]
