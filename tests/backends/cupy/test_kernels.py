"""The generated kernels compute the right values, whichever thread goes first."""

import re

import numpy as np
import pytest

from graphc import graph
from graphc.backends.cupy import layout, loops, passes, script
from graphc.backends.cupy.kernels import product
from tests import random_graphs
from tests.backends.cupy import cases, emulator
from tests.backends.cupy.cases import Checks, both_orders
from tests.ops.rows import SEED


def test_the_table_of_operations(cupy, effort):
    for group in cases.table_cases(effort):
        feeds = {node: array for case in group for node, array in case.feeds.items()}
        for _ in both_orders(cupy):
            for case, got in zip(group, graph.run([x.output for x in group], feeds, seed=SEED)):
                case.check(got)


@pytest.mark.parametrize("manner", ["as_if_large", "by_cublas"])
def test_random_graphs(cupy, effort, manner, request):
    request.getfixturevalue(manner)
    for seed in range(manner == "by_cublas", 16 * effort, 2):
        for _ in both_orders(cupy):
            random_graphs.check(seed, random_graphs.on_backend("cupy"))


@pytest.mark.parametrize("tile", product.TILES, ids=lambda tile: "x".join(map(str, tile)))
def test_products_on_each_tile(cupy, as_if_large, monkeypatch, tile, effort):
    if effort == 1 and tile not in list(product.TILES)[::6]:
        pytest.skip("--effort 2 runs every tile")
    monkeypatch.setattr(product, "TILES", {tile: 1.0})
    checks = cases.convolutions(cases.products(Checks()))
    if tile.own_rows * tile.own_columns <= 16:
        cases.products(checks, "float64")
    assert f"int32, {tile.rows}, {tile.columns}," in checks.run(cupy).source()


def test_a_long_product_is_shared_among_blocks(cupy, as_if_large):
    checks = Checks()
    (x, a), (w, b) = checks.fed(1500, n=3), checks.fed(1500, 4)
    program = checks.add(graph.Abs(x @ w), abs(a @ b)).run(cupy)
    assert "passes: 2;" in program.explain()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_by_cublas(cupy, by_cublas, dtype):
    assert "by cuBLAS: 4;" in cases.products(Checks(), dtype).run(cupy).explain()


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float64"},
        {"step": 2, "groups": 2},
        {"n": None, "dilation": 2},
        {"filters": 3},
    ],
    ids=str,
)
def test_convolutions_by_cublas(cupy, by_cublas, options):
    source = cases.convolutions(Checks(), **options).run(cupy).source()
    assert "first_line" in source and "tile.multiply" not in source


def test_products_of_any_layout_by_cublas(cupy, by_cublas):
    checks = Checks()
    (x, a), (w, b) = checks.fed(18, 10, n=5), checks.fed(21, 18)
    checks.add(w @ x, b @ a).add(w[::-1, ::2] @ x[::-2], b[::-1, ::2] @ a[:, ::-2])
    assert "tile.multiply" not in checks.run(cupy).source()


def test_an_empty_batch_clears_the_totals_of_a_large_product(cupy, by_cublas):
    checks = Checks()
    x, _ = checks.fed(18, n=0)
    checks.add(graph.BatchSum(graph.Outer(x, x + 1)), np.zeros((18, 18))).run(cupy)


@pytest.mark.parametrize(("side", "batched"), [(32, True), (2048, False)])
def test_large_convolutions_go_to_cublas_in_bounded_memory(emulated, side, batched):
    x = graph.Placeholder((side, side, 256), batched, "float32")
    f = graph.Placeholder((7, 7, 256, 256), dtype="float32")
    y = graph.Convolution(x, f)
    g = graph.Placeholder(y.shape, batched, "float32")
    padded = (256 if batched else 1) * (side + 6) ** 2 * 256 * 4 / 2**20
    for node, needed in ((y, 0), (graph.Grad(y, f, g), 13), (graph.Grad(y, x, g), padded + 13)):
        program = graph.compile(node)
        assert "tile.multiply" not in program.source() and "cuBLAS: 0" not in program.explain()
        assert float(re.search(r"memory: (\S+) MiB", program.explain())[1]) <= needed + 256


def test_reductions(cupy, as_if_large):
    source = cases.reductions(Checks()).run(cupy).source()
    assert "blockIdx.y" in source and "load<4>" in source


def test_scatters(cupy):
    cases.scatters(Checks()).run(cupy)


def test_a_long_scatter_is_shared_among_threads(cupy):
    assert cases.histograms(Checks(), 2500).run(cupy).source().count("+= part;") == 2


def test_small_loops_are_one_kernel(cupy, monkeypatch):
    monkeypatch.setattr(script, "LONG_WORK", 1 << 26)  # Each launch makes only a few turns.
    assert "whole loops: 3" in cases.loops(Checks()).run(cupy).explain()


def test_large_loops_are_launched_step_by_step(cupy, monkeypatch):
    monkeypatch.setattr(loops, "MOST_POINTS", 0)
    assert "whole loops: 0" in cases.loops(Checks()).run(cupy).explain()


@pytest.mark.parametrize("manner", ["as_if_large", "by_cublas"])
def test_a_batch_in_many_tiles(cupy, monkeypatch, manner, request):
    request.getfixturevalue(manner)
    monkeypatch.setattr(layout, "TILE_BYTES", 1000)
    checks = Checks()
    (x, a), (w, b) = checks.fed(33, n=23), checks.fed(33, 40)
    i, c = checks.fed(n=23, dtype="int64", below=5)
    y, d = graph.Abs(x @ w), abs(a @ b)
    checks.add(graph.BatchSum(graph.Outer(x, y)), a.T @ d).add(graph.BatchMax(y), d.max(0))
    checks.add(y[0] + graph.BatchIndex(x), d[:, 0] + np.arange(23))
    checks.add(graph.BatchSum(graph.ScatterAdd(np.zeros(5), i, y[1])), np.bincount(c, d[:, 1], 5))
    (z, e), (f, h) = checks.fed(5, 4, 2, n=23), checks.fed(2, 2, 2, 9)
    windows = np.lib.stride_tricks.sliding_window_view(e, (2, 2), (1, 2))
    image, wanted = graph.Convolution(z, f), np.einsum("nyxcij,ijco->nyxo", windows, h)
    checks.add(image, wanted)
    checks.add(graph.Grad(image, f, image), np.einsum("nyxcij,nyxo->ijco", windows, wanted))
    i, c = checks.fed(20, n=23, dtype="int64", below=3)
    checks.add(graph.ScatterAdd(np.zeros(3), i, 1.0), (c[..., None] == np.arange(3)).sum(1))
    assert int(re.search(r"tiles of up to (\d+)", checks.run(cupy).explain())[1]) < 10


def test_offsets_of_64_bits(cupy, as_if_large, monkeypatch):
    monkeypatch.setattr(passes, "NARROW", 0)
    source = cases.scatters(cases.products(Checks())).run(cupy).source()
    assert "const int64 examples" in source and "const int32 examples" not in source


def test_an_array_of_over_two_to_the_31_elements(cupy):
    if hasattr(cupy, "gpu") or cupy.cuda.Device().mem_info[0] < 8 << 30:
        pytest.skip("needs a GPU with 8 GiB free")
    x = graph.Placeholder((2**31 + 9,), dtype="int8")
    array = cupy.zeros(x.shape, "int8")
    array[-1] = 5
    flipped, largest = graph.run([x[::-1] + 1, graph.ReduceMax(x)], {x: array})
    assert [int(flipped[0]), int(flipped[1]), int(flipped[-1]), int(largest)] == [6, 1, 1, 5]


def test_the_shim_shows_a_race_and_a_missed_barrier(emulated):
    source = """
        extern "C" __global__ void __launch_bounds__(64) pass_on(int* out, long long waiting) {
          __shared__ int word;
          if (threadIdx.x == 0) word = out[2];
          if (threadIdx.x < waiting) __syncthreads();
          if (threadIdx.x == 63) out[0] = word;
        }"""
    kernel = emulator.load(emulator.build(source))["pass_on"]

    def run(value, waiting, is_reversed):
        out = np.array([0, 0, value], np.int32)
        kernel(np.array([out.ctypes.data, waiting]), (1, 1), is_reversed)
        return out[0]

    assert [run(1, 64, False), run(2, 64, True), run(3, 0, False), run(4, 0, True)] == [1, 2, 3, 3]
    with pytest.raises(AssertionError, match="for ever"):
        run(5, 32, False)
