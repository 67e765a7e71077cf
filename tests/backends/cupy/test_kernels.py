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


def test_reductions(cupy, as_if_large):
    source = cases.reductions(Checks()).run(cupy).source()
    assert "blockIdx.y" in source and "load<4>" in source


def test_scatters(cupy):
    cases.scatters(Checks()).run(cupy)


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
