"""Kernels at sizes that take every path of the emitters, against NumPy, and behind guard pages."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc import graph
from graphc.backends.native import code, target
from graphc.backends.native.kernels import blocking
from graphc.errors import BackendError
from graphc.schedule import cost
from tests import random_graphs
from tests.backends.native import guarded


@pytest.fixture(params=guarded.processors())
def processor(request, monkeypatch):
    monkeypatch.setenv("GRAPHC_CPU", request.param)
    monkeypatch.setenv("GRAPHC_THREADS", "3")
    with guarded.guarded(at_end=True):
        yield


def whole_numbers(shape, dtype, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def run_einsum(spec, n, sizes, dtype, epilogue=True):
    """`n` in the spec is the batch."""
    operands, output = spec.split("->")
    sizes = {**sizes, "n": n}
    arrays = [
        whole_numbers([sizes[a] for a in labels], dtype, seed)
        for seed, labels in enumerate(operands.split(","))
    ]
    nodes = [
        graph.Placeholder(x.shape["n" in labels :], "n" in labels, dtype)
        for x, labels in zip(arrays, operands.split(","))
    ]
    y = graph.Einsum(spec.replace("n", ""), *nodes)
    y = graph.BatchSum(y) if y.batched and "n" not in output else y
    wanted = np.einsum(spec, *arrays, optimize=True)
    if epilogue:
        y, wanted = graph.ReLU(y + 1), np.maximum(wanted + 1, 0)
    np.testing.assert_array_equal(graph.run(y, dict(zip(nodes, arrays)), backend="native"), wanted)


@pytest.mark.parametrize(
    ("spec", "n", "sizes", "dtype"),
    [
        ("nk,kj->nj", 71, {"k": 37, "j": 100}, "float32"),
        ("nk,jk->nj", 23, {"k": 37, "j": 50}, "float64"),
        ("nk,jk->nj", 1, {"k": 301, "j": 259}, "float32"),
        ("nk,jk->nj", 1, {"k": 4100, "j": 131}, "float32"),
        ("ij,ji->ij", 0, {"i": 301, "j": 331}, "float32"),
        ("nk,jk->nj", 401, {"k": 1100, "j": 259}, "float32"),
        ("nk,kj->nj", 75, {"k": 1300, "j": 256}, "float32"),
        ("ni,nj->ij", 1500, {"i": 19, "j": 256}, "float32"),
        ("ni,nj->ij", 300, {"i": 601, "j": 531}, "float32"),
        ("ki,kj->ij", 0, {"i": 2500, "k": 140, "j": 70}, "float64"),
        ("nti,ntj->ij", 7, {"t": 50, "i": 131, "j": 10}, "float64"),
        ("ik,kj->ij", 0, {"i": 333, "k": 600, "j": 77}, "float64"),
        ("ki,jk->ij", 0, {"i": 13, "k": 45, "j": 130}, "float32"),
        ("nqhd,nkhd->nhqk", 5, {"q": 21, "h": 3, "d": 25, "k": 35}, "float32"),
        ("nti,ntj->ij", 9, {"t": 700, "i": 7, "j": 70}, "float32"),
        ("ik,njk->nij", 50, {"i": 3, "k": 40, "j": 11}, "float32"),
        ("ikl,kjl->ij", 0, {"i": 40, "k": 9, "j": 33, "l": 5}, "float32"),
        ("nk,k->n", 1003, {"k": 50}, "float32"),
        ("nk,n->k", 5003, {"k": 150}, "float64"),
        ("k,k->", 0, {"k": 100_003}, "float32"),
        ("nij,njk->nik", 130, {"i": 3, "j": 3, "k": 3}, "float64"),
        ("ij->ji", 0, {"i": 301, "j": 77}, "float32"),
        ("nij->nj", 40, {"i": 900, "j": 70}, "float32"),
        ("nij,j->nij", 7, {"i": 3001, "j": 3}, "float32"),
        ("nij,ni->nij", 7, {"i": 13, "j": 2}, "float64"),
    ],
)
def test_products_and_sums_equal_numpys(processor, spec, n, sizes, dtype):
    run_einsum(spec, n, sizes, dtype)


@pytest.mark.parametrize(
    ("spec", "n", "sizes"),
    [
        ("nk,kj->nj", 77, {"k": 1100, "j": 300}),
        ("nik,njk->nij", 5, {"i": 50, "k": 30, "j": 80}),
        ("ni,nj->ij", 300, {"i": 301, "j": 267}),
        ("ni,nj->ij", 2000, {"i": 11, "j": 301}),
        ("ni,nj->ij", 2000, {"i": 301, "j": 11}),
        ("ni,nj->ij", 0, {"i": 259, "j": 96}),
        ("ni,nj->ij", 40_000, {"i": 259, "j": 96}),
    ],
)
def test_products_without_an_epilogue_equal_numpys(processor, spec, n, sizes):
    run_einsum(spec, n, sizes, "float32", epilogue=False)


@pytest.mark.parametrize("epilogue", [False, True])
def test_large_weights_take_few_rows_and_many(processor, epilogue):
    for n in (0, 1, 31, 32):
        run_einsum("nk,kj->nj", n, {"k": 401, "j": 2003}, "float64", epilogue)


def test_a_deep_product_of_few_rows_keeps_its_digits():
    numbers = np.random.default_rng(0)
    data, weights = numbers.random((2, 48_000), np.float32), numbers.random((48_000, 256), "f4")
    x, w = graph.Placeholder((48_000,), True, "f4"), graph.Placeholder(weights.shape, dtype="f4")
    got = graph.run(x @ w, {x: data, w: weights}, backend="native")
    np.testing.assert_allclose(got, data.astype(np.float64) @ weights, rtol=1.2e-6)


def test_transposed_operands_are_padded_reduced_and_added_to_variables(processor):
    data, start = whole_numbers((2, 301, 331), "float32"), whole_numbers((331, 301), "float32", 1)
    x, v = graph.Placeholder(data.shape, dtype="float32"), graph.Variable(value=start)
    fetches = [graph.Pad(x[0].T, ((1, 2), (3, 4))) + 1, (graph.SwapAxes(x, 1, 2) * v).sum(0)]
    got = graph.run(fetches, {x: data}, updates={v: v + x[1].T}, backend="native")
    np.testing.assert_array_equal(got[0], np.pad(data[0].T, ((1, 2), (3, 4))) + 1)
    np.testing.assert_array_equal(got[1], data.sum(0).T * start)
    np.testing.assert_array_equal(v.value, start + data[1].T)


@pytest.mark.parametrize(("n", "steps", "width"), [(5, 150, 70), (37, 33, 259)])
def test_a_wide_loops_weight_gradient_sums_over_steps_and_examples(processor, n, steps, width):
    data = whole_numbers((n, steps, width), "float32")
    x = graph.Placeholder((steps, width), True, "float32")
    w = graph.Variable(value=np.eye(width, dtype="float32"))
    _, sums = graph.Scan(lambda c, row: (c @ w + row,) * 2, np.zeros(width, "float32"), x)
    got = graph.run(graph.Grad(sums, w, grad_y=x), {x: data}, backend="native")
    before, after = data.cumsum(1) - data, data[:, ::-1].cumsum(1)[:, ::-1]
    np.testing.assert_array_equal(got, np.tensordot(before, after, [(0, 1), (0, 1)]))


@contextlib.contextmanager
def varied_blocking(seed, numbers):
    """Other machines' tiles, and a cache so small that a small product counts as large."""
    named, l2_bytes = target.named, int(numbers.choice([16, 64, 1024])) << 10
    with guarded.varied(seed), pytest.MonkeyPatch.context() as patch:
        if numbers.random() < 0.5:  # The tiles of AVX-512, which LLVM splits where it must.
            patch.setattr(target.Target, "vector_bytes", 64)
            patch.setattr(target.Target, "registers", 32)
        patch.setattr(target, "named", lambda name: replace(named(name), l2_bytes=l2_bytes))
        patch.setattr(blocking, "_STRETCH_ROWS", int(numbers.choice([50, 1000])))
        patch.setattr(blocking, "_DISTANT", int(numbers.choice([0, 6 << 20])))
        patch.setenv("GRAPHC_CACHE_DIR", "")
        yield


def test_products_of_random_sizes_equal_numpys(effort):
    specs = ["nk,kj->nj", "nk,jk->nj", "nk,nj->kj", "ik,ij->kj", "nik,nij->kj", "nik,nij->nkj"]
    sizes = [2, 7, 16, 33, 50, 128, 131, 256, 300, 517]
    for seed in range(12 * effort):
        numbers = np.random.default_rng(seed)
        n, i = numbers.choice([0, 1, 5, 37, 140]), numbers.choice([3, 45, 150])
        k, j = map(int, numbers.choice(sizes, 2))
        spec, dtype = specs[seed % len(specs)], numbers.choice(["float32", "float64"])
        with varied_blocking(seed, numbers):
            n, lengths = n % 9 if "ni" in spec else n, {"i": int(i), "k": k, "j": j}
            run_einsum(spec, n, lengths, dtype, epilogue=numbers.random() < 0.5)


def test_narrow_products_of_random_sizes_equal_numpys(effort):
    specs = ["nk,kj->nj", "nk,jk->nj", "nk,nj->kj", "nik,ikj->nj", "nik,nij->nkj", "nik,nj->ikj"]
    for seed in range(12 * effort):
        numbers = np.random.default_rng(seed)
        choices = ([0, 5, 37, 140], [3, 10], [6, 16, 18, 33, 130, 300], [3, 4, 6, 8, 10, 16])
        n, *sizes = (int(numbers.choice(x)) for x in choices)
        spec, dtype = specs[seed % len(specs)], numbers.choice(["float32", "float64"])
        with varied_blocking(seed, numbers):
            run_einsum(spec, n, dict(zip("ikj", sizes)), dtype, epilogue=numbers.random() < 0.5)


def test_convolutions_of_random_sizes_equal_numpys(effort):
    for seed in range(4 * effort):
        numbers = np.random.default_rng(seed)
        n, dtype = numbers.choice([0, 1, 3]), numbers.choice(["float32", "float64"])
        rows, columns, ins, outs = (
            int(numbers.choice(x)) for x in ([3, 14], [5, 23], [7, 8, 64, 131], [6, 16, 50, 131])
        )
        data = whole_numbers((n, rows, columns, ins), dtype)
        filters = whole_numbers((3, 3, ins, outs), dtype, 1)
        slope = whole_numbers((n, rows, columns, outs), dtype, 2)
        x, g = (graph.Placeholder(a.shape[1:], True, dtype) for a in (data, slope))
        w = graph.Variable(value=filters)
        y = graph.Convolution(x, w, padding="SAME")
        with varied_blocking(seed, numbers):
            fetches = [y, *graph.Grad(y, [x, w], grad_y=g)]
            got = graph.run(fetches, {x: data, g: slope}, backend="native")
        wanted = [
            np.tensordot(windows(data), filters, [(4, 5, 3), (0, 1, 2)]),
            np.tensordot(windows(slope), filters[::-1, ::-1], [(4, 5, 3), (0, 1, 3)]),
            np.tensordot(windows(data), slope, [(0, 1, 2)] * 2).transpose(1, 2, 0, 3),
        ]
        for own, value in zip(got, wanted):
            np.testing.assert_array_equal(own, value, err_msg=f"seed {seed}")


def test_long_reductions_of_wide_rows_equal_numpys(effort):
    for seed in range(6 * effort):
        numbers = np.random.default_rng(seed)
        shape = [int(numbers.choice(x)) for x in ([0, 1, 37], [1, 3, 150], [65, 256, 531])]
        data = whole_numbers(shape, numbers.choice(["float32", "float64", "int16"]), seed)
        x = graph.Placeholder(data.shape[1:], True, data.dtype)
        fetches = [graph.BatchSum(x), graph.BatchSum((x * x).sum(0)), x.max(0), (x > 2).any(0)]
        wanted = [data.sum(0), (data * data).sum((0, 1)), data.max(1), (data > 2).any(1)]
        with varied_blocking(seed, numbers):
            got = graph.run(fetches, {x: data}, backend="native")
        for own, value in zip(got, wanted):
            np.testing.assert_array_equal(own, value, err_msg=f"seed {seed}")


@pytest.mark.parametrize("is_batched", [False, True])
def test_threads_share_out_a_few_long_rows(processor, monkeypatch, is_batched):
    monkeypatch.setattr(cost, "FORK", 300.0)
    for rows in (5, 17, 35):
        data = whole_numbers((rows, 4099), "float32", rows)
        x = graph.Placeholder(data.shape[is_batched:], is_batched, data.dtype)
        fetches = graph.Tanh((x * x).sum(-1) / 20_000), x.max(-1)
        squashed, largest = graph.run(fetches, {x: data}, backend="native")
        np.testing.assert_allclose(squashed, np.tanh((data * data).sum(-1) / 20_000), rtol=1e-6)
        np.testing.assert_array_equal(largest, data.max(-1))


def test_a_depthwise_convolutions_filter_gradient_equals_numpys(processor):
    data, slope = (whole_numbers((2, 61, 50, 70), "float32", seed) for seed in (0, 1))
    x, g = (graph.Placeholder(data.shape[1:], True, "float32") for _ in range(2))
    w = graph.Variable((3, 3, 1, 70), 0.0, "float32")
    gradient = graph.Grad(graph.Convolution(x, w, padding="SAME", groups=70), w, grad_y=g)
    got = graph.run(gradient, {x: data, g: slope}, backend="native")
    wanted = np.einsum("nyxcij,nyxc->ijc", windows(data), slope)
    np.testing.assert_array_equal(got[:, :, 0], wanted)


def windows(images):
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [32, 33, 50, 63, 100])
def test_functions_are_right_to_the_end_of_a_row(processor, dtype, width):
    x, data = graph.Placeholder((3, width), dtype=dtype), whole_numbers((3, width), dtype)
    w = whole_numbers((width, width), dtype) / 16
    fetches = [graph.Sigmoid(x + w[0]), graph.Exp(x).sum(1), graph.Tanh(x @ w)]
    expected = [1 / (1 + np.exp(-data - w[0])), np.exp(data).sum(1), np.tanh(data @ w)]
    for got, value in zip(graph.run(fetches, {x: data}, backend="native"), expected):
        np.testing.assert_allclose(got, value, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_a_transposed_copy_equals_numpys(processor, dtype):
    x = graph.Placeholder((45, 3, 131), batched=True, dtype=dtype)
    data = np.arange(4 * x.size).reshape(4, *x.shape).astype(dtype)
    np.testing.assert_array_equal(
        graph.run(x.T, {x: data}, backend="native"), data.transpose(0, 3, 2, 1)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_padded_sum_reads_nothing_past_a_ragged_row(processor, dtype):
    x, data = graph.Placeholder((5, 17), dtype=dtype), whole_numbers((5, 17), dtype)
    total = graph.run(graph.Pad(x, ((2, 2), (0, 0))).sum(0), {x: data}, backend="native")
    np.testing.assert_array_equal(total, data.sum(0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_column_totals_that_fill_eight_registers_equal_numpys(processor, dtype):
    x, data = graph.Placeholder((5, 256), True, dtype), whole_numbers((9, 5, 256), dtype)
    fetches = [graph.Pad(x[:, 3:-2], ((1, 2), (2, 3))).sum(0), x.max(0), graph.BatchSum(x[1])]
    padded = np.pad(data[:, :, 3:-2], ((0, 0), (1, 2), (2, 3)))
    for fetch, wanted in zip(fetches, [padded.sum(1), data.max(1), data[:, 1].sum(0)]):
        np.testing.assert_array_equal(graph.run(fetch, {x: data}, backend="native"), wanted)


@pytest.mark.parametrize(
    ("width", "dtype"), [(131, "float64"), (1000, "float32"), (40_001, "int16")]
)
def test_long_padded_rows_are_right_at_their_edges_and_between_them(processor, width, dtype):
    data, x = whole_numbers((2, 3, width), dtype), graph.Placeholder((3, width), True, dtype)

    def stencils(pad, x):
        shifted = pad(x[..., 70:], [(1, 0), (3, 67)], 5) + pad(x[..., ::-1], [(0, 1), (0, 0)], 0)
        return shifted, pad(x, [(0, 0), (65, 65)], 2)[..., ::-2] * 3

    wanted = stencils(
        lambda x, ends, value: np.pad(x, [(0, 0), *ends], constant_values=value), data
    )
    nodes = stencils(lambda x, ends, value: graph.Pad(x, ends, value=value), x)
    for node, values in zip(nodes, wanted):
        got = graph.run(node, {x: data}, backend="native")
        total = graph.run(graph.ReduceSum(node, axis=-1), {x: data}, backend="native")
        np.testing.assert_array_equal(got, values)
        np.testing.assert_array_equal(total, values.sum(-1))


def test_functions_over_examples_are_right_at_every_ragged_end(processor):
    x, t = graph.Placeholder((40,), True), graph.Placeholder((), True)
    z = graph.Sigmoid(graph.ReduceSum(x, axis=-1))
    totals = [graph.BatchSum(graph.Exp(k * t)) for k in (1, 2, 3)]
    program = graph.compile([z, graph.Arctan2(t, z), *totals], [x, t], backend="native")
    for n in (1, 7, 15, 16, 17, 33, 63, 100, 5001):
        rows, ts = whole_numbers((n, 40), "float64"), np.linspace(-1, 1, n)
        wanted = [s := 1 / (1 + np.exp(-rows.sum(1))), np.arctan2(ts, s)]
        wanted += [np.exp(k * ts).sum() for k in (1, 2, 3)]
        for got, expected in zip(program(rows, ts), wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-13)


def test_one_program_is_right_at_every_batch_size(processor):
    x = graph.Placeholder((40,), batched=True, dtype="float32")
    w = whole_numbers((40, 90), "float32")
    h = graph.ReLU(x @ w)
    program = graph.compile([h.max(), graph.BatchSum(graph.Outer(x, h))], [x], backend="native")
    for n in [*range(20), 47, 48, 49, 200, 3001]:
        data = whole_numbers((n, 40), "float32", n)
        hidden = np.maximum(data @ w, 0)
        most, total = program({x: data}, progress=False)
        np.testing.assert_array_equal(most, hidden.max(axis=1))
        np.testing.assert_array_equal(total, data.T @ hidden)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hastily_compiled_code_reads_no_more_than_a_scalar(processor, monkeypatch, dtype):
    monkeypatch.setattr(code, "_MANY_TERMS", 0)
    a, b, c = (graph.Placeholder(dtype=dtype) for _ in range(3))
    for chosen, expected in ((graph.Where(a > b, c, a), 2), (graph.Where(a > b, a, c), 5)):
        assert graph.run(chosen, {a: 5, b: 3, c: 2}, backend="native") == expected


@pytest.mark.parametrize("wide", ["float32", "float64", "int64"])
def test_a_last_lane_of_a_narrow_type_is_written_at_its_own_width(processor, wide):
    feeds = {graph.Placeholder((n,), dtype=wide): np.arange(n) % 3 for n in (9, 17, 33)}
    narrow = ("int8", "uint16", "int32", "float16", "bool")
    results = graph.run([[x.astype(t) for t in narrow] for x in feeds], feeds, backend="native")
    for values, casts in zip(feeds.values(), results):
        assert [x.tolist() for x in casts] == [values.astype(t).tolist() for t in narrow]


def test_random_graphs_keep_to_their_buffers_on_every_processor(effort):
    for seed in range(10_000, 10_000 + 40 * effort):
        with guarded.varied(seed):
            random_graphs.check(seed, random_graphs.on_backend("native"))


def test_code_for_arm_compiles_and_says_that_it_cannot_run_here(monkeypatch):
    if "avx2" not in guarded.processors():
        pytest.skip("this machine may be an Arm one")
    monkeypatch.setenv("GRAPHC_CPU", "aarch64")
    x = graph.Placeholder((9, 9, 5), batched=True, dtype="float32")
    filters = graph.Variable(value=np.ones((3, 3, 5, 18), np.float32))
    features = graph.MaxPooling2d(graph.Tanh(graph.Convolution(x, filters, padding="SAME")), 2)
    loss = graph.BatchMean(graph.LogSoftmax(graph.Flatten(features))[3])
    program = graph.compile(graph.Grad(loss, filters), [x], backend="native")
    assert 'target triple = "aarch64' in program.source()
    with pytest.raises(BackendError, match="aarch64 cannot run"):
        program(np.ones((2, 9, 9, 5), np.float32))


def test_an_array_of_more_than_2_to_the_31_elements_is_indexed_rightly():
    size = 2**31 + 1000
    data = np.zeros(size, np.int8)  # Pages that are only read take no memory.
    data[[5, 2**31 + 7]] = 2, 3
    x, index = graph.Placeholder((size,), dtype="int8"), graph.Placeholder(dtype="int64")
    fetches = [x[index], x[2**31 :].sum(), graph.ReduceMax(x), x[:: 2**31 + 7]]
    one, tail, most, strided = graph.run(fetches, {x: data, index: -993}, backend="native")
    assert (one, tail, most, list(strided)) == (3, 3, 3, [0, 3])
