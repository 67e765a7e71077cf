import ctypes
import itertools
import operator
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphc.backends.native import jit, target
from graphc.backends.native.builder import FLOAT32, INT32, INT64, POINTER, UINT8, Module
from graphc.backends.scalar.floats import polynomial
from tests.backends.harness import link, map_arrays, map_module, runnable

AVX512 = target.Target(
    "x86_64-unknown-linux-gnu", "icelake-server", "+avx512f,+avx512vl,+avx512dq,+avx512bw,+fma"
)


@pytest.fixture(params=["host", "avx2", "sse2"])
def cpu(request):
    return runnable(request.param)


def test_loops_count_as_range_does():
    cases = [(0, 0, 1), (0, 1, 1), (3, 2, 1), (0, 10, 3), (2, 4, 8), (9, -1, -1), (0, 5, -2)]
    module = Module()
    with module.function("main", [POINTER, INT64]) as fn:
        out, zero = fn.params
        for position, (case, shift) in enumerate(itertools.product(cases, (0, zero))):
            digits = fn.var(fn.const(0))
            with fn.loop(case[0] + shift, case[1], case[2]) as i:
                digits.set(digits.get() * 11 + i + 1)
            out.offset(position, INT64).store(digits.get())
    got = np.zeros(2 * len(cases), np.int64)
    link(module)(got, 0)
    want = [sum((i + 1) * 11**k for k, i in enumerate(reversed(range(*c)))) for c in cases]
    assert got.tolist() == np.repeat(want, 2).tolist()


def test_a_loop_to_zero_counts_from_either_side():
    module = Module()
    with module.function("main", [INT64, INT64], INT64) as fn:
        total = fn.var(fn.const(0))
        with fn.to_zero(*fn.params) as i:
            total.set(total.get() + i)
        fn.ret(total.get())
    add = link(module)
    for start, step in [(0, 4), (-4, 4), (-12, 4), (15, -3)]:
        assert add(start, step) == sum(range(start, 0, step))


def random_block(rng, depth):
    kinds = ["assign"] * 2 + ["if", "else", "loop", "while"] * (depth > 0)
    return [
        (
            kind,
            *(rng.randrange(4) for _ in range(3)),
            *(random_block(rng, depth - 1) if kind != "assign" else [] for _ in range(2)),
        )
        for kind in rng.choices(kinds, k=rng.randrange(4))
    ]


def interpret(block, state):
    for kind, a, b, c, first, second in block:
        if kind == "assign":
            state[a] = (3 * state[b] + state[c] + 1) % 1009 if b != c else state[b]
        elif kind in ("loop", "while"):
            for _ in range(state[a] % 3 if b else c):
                interpret(first, state)
        elif state[a] < state[b]:
            interpret(first, state)
        elif kind == "else":
            interpret(second, state)


def generate(fn, block, state):
    for kind, a, b, c, first, second in block:
        if kind == "assign":
            source = state[b].get()
            state[a].set((3 * source + state[c].get() + 1) % 1009 if b != c else source)
        elif kind == "loop":
            with fn.loop(0, state[a].get() % 3 if b else c):
                generate(fn, first, state)
        elif kind == "while":
            left = fn.var(state[a].get() % 3 if b else fn.const(c))
            with fn.while_(lambda left=left: left.get() > 0):
                left.set(left.get() - 1)
                generate(fn, first, state)
        else:
            with fn.if_(state[a].get() < state[b].get()):
                generate(fn, first, state)
            if kind == "else":
                with fn.else_():
                    generate(fn, second, state)


def test_variables_follow_any_nesting_of_loops_and_branches():
    rng = random.Random(0)
    for _ in range(25):
        program = random_block(rng, 3) + random_block(rng, 3)
        module = Module()
        with module.function("main", [POINTER]) as fn:
            cells = [fn.params[0].offset(k, INT64) for k in range(4)]
            state = [fn.var(cell.load(INT64)) for cell in cells]
            generate(fn, program, state)
            for cell, variable in zip(cells, state):
                cell.store(variable.get())
        call = link(module)
        for _ in range(4):
            want = [rng.randrange(1000) for _ in range(4)]
            got = np.array(want)
            call(got)
            interpret(program, want)
            assert got.tolist() == want


def test_a_function_returns_from_inside_a_loop():
    module = Module()
    with module.function("main", [POINTER, INT64], INT64) as fn:
        cursor = fn.var(fn.params[0])
        with fn.loop(0, fn.params[1]) as i:
            with fn.if_(cursor.get().load(FLOAT32) < 0, likely=False):
                fn.ret(i)
            cursor.set(cursor.get().offset(1, FLOAT32))
        fn.ret(-1)
    find, data = link(module), np.float32([1, 2, -3, -4])
    assert [find(data, count) for count in (0, 2, 4)] == [-1, -1, 2]


def test_folded_constants_agree_with_the_processor():
    names = "add sub mul floordiv mod and_ or_ xor lt le gt ge eq ne"
    pairs = list(itertools.product([-128, -7, -1, 0, 1, 127], [-3, 1, 2, 100]))
    for dtype in map(np.dtype, ("int8", "uint8")):
        a, b = np.array(pairs).T.astype(dtype)

        def body(x, y):
            return {name: getattr(operator, name)(x, y) for name in names.split()}

        computed = map_arrays(body, [a, b], 1, target.host())
        with Module().function("main", []) as fn:
            for k, (x, y) in enumerate(pairs):
                folded = body(fn.const(x, dtype), fn.const(y, dtype))
                assert all(folded[name].constant == computed[name][k] for name in folded)
            assert not fn.lines


def test_trivial_index_arithmetic_emits_nothing():
    with Module().function("main", [INT64]) as fn:
        (i,) = fn.params
        assert (0 + i * 1 + i * 0) // 1 - 0 is i
        assert not fn.lines


@pytest.mark.parametrize("lanes", [1, 3, 32])
def test_masked_lanes_touch_no_memory(cpu, lanes):
    dtypes = [np.dtype(name) for name in ("bool", "float16", "float32", "int64")]
    module = Module(cpu)
    with module.function("main", [POINTER, INT64]) as fn:
        table, count = fn.params
        lane = fn.iota(INT32, lanes)
        mask = lane < count.astype(INT32)
        for k, dtype in enumerate(dtypes):
            source, out = table.load_pointer(2 * k), table.load_pointer(2 * k + 1)
            rows = [out.offset(row * lanes, dtype) for row in range(4)]
            rows[0].store(source.load(dtype, lanes, mask))
            rows[1].store(source.load(dtype, lanes), mask)
            scattered = source.offset(fn.select(mask, 2 * lane, -(1 << 30)), dtype)
            rows[2].store(scattered.load(dtype, lanes, mask))
            backwards = rows[3].offset((lanes - 1 - lane).astype(UINT8), dtype)
            backwards.store(source.load(dtype, lanes), mask)
    call = link(module)
    for count in (0, lanes // 2, lanes):
        sources = [(np.arange(1, 2 * lanes + 1) % 5).astype(dtype) for dtype in dtypes]
        outs = [np.ones((4, lanes), dtype) for dtype in dtypes]
        call(np.array([a.ctypes.data for pair in zip(sources, outs) for a in pair]), count)
        mask = np.arange(lanes) < count
        for source, out in zip(sources, outs):
            stored = np.where(mask, source[:lanes], 1)
            assert_array_equal(
                out, [source[:lanes] * mask, stored, source[::2] * mask, stored[::-1]]
            )


def test_any_nonzero_byte_is_true(cpu):
    data = np.arange(256, dtype=np.uint8).view(bool)
    got = map_arrays(lambda x: {"same": x, "other": ~x}, [data], 16, cpu)
    assert got["same"].view(np.uint8).tolist() == [0] + [1] * 255
    assert got["other"].view(np.uint8).tolist() == [1] + [0] * 255


@pytest.mark.parametrize("lanes", [2, 7, 16])
def test_lanes_are_moved_and_combined(lanes):
    def body(x):
        fn = x.fn
        return {
            "sum": x.reduce(operator.add),
            "any": (x == 3).any(),
            "flipped": fn.shuffle(x, -x, range(2 * lanes - 1, lanes - 1, -1)),
            "last": x.extract(lanes - 1),
            "rolled": fn.concatenate([x, x, x]).part(1, lanes),
        }

    rows = np.arange(4 * lanes, dtype=np.int32).reshape(4, lanes)
    got = map_arrays(body, [rows.ravel()], lanes, target.host())
    want = {
        "sum": rows.sum(1).repeat(lanes),
        "any": (rows == 3).any(1).repeat(lanes),
        "flipped": -rows[:, ::-1],
        "last": rows[:, -1].repeat(lanes),
        "rolled": np.roll(rows, -1, 1),
    }
    for name, expected in want.items():
        assert_array_equal(got[name], expected.ravel(), name)


def test_calls_reach_functions_symbols_and_pointers():
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    triple, negate = signature(lambda x: 3 * x), signature(operator.neg)
    odd_name = 'a "b"\n\\ $é}'
    module = Module()
    outside = module.declare("triple", [INT64], INT64)
    total = module.variable("total", 8)
    with module.function(odd_name, [INT64], INT64, internal=True, lanes=4) as inner:
        inner.ret(inner.params[0].reduce(operator.add))
    with module.function("main", [POINTER, INT64], INT64) as fn:
        callback, x = fn.params
        weights = fn.address(module.constant(np.array([1, 2, 3, 4]))).load(INT64, 4)
        scratch = fn.alloca(8)
        scratch.store(fn.call(outside, fn.call(inner.symbol, weights * x).extract(3)))
        with fn.if_(~callback.is_null()):
            scratch.store(fn.call(callback, scratch.load(INT64), returns=INT64))
        fn.address(total).atomic("add", scratch.load(INT64))
        fn.ret(fn.address(total).atomic_load(INT64))
    triple_at, negate_at = (ctypes.cast(f, ctypes.c_void_p).value for f in (triple, negate))
    call = link(module, symbols={"triple": triple_at})
    assert [call(0, 2), call(negate_at, 1)] == [60, 30]


def test_misuse_is_refused_while_the_code_is_written():
    with Module().function("main", [INT64, FLOAT32, POINTER]) as fn:
        i, x, pointer = fn.params
        mask = fn.iota(INT64, 4) < i
        with fn.if_(i > 0):
            inner = fn.var(i)
        mistakes = [
            lambda: i + x,
            lambda: i + 0.5,
            lambda: x << 1,
            lambda: bool(i > 0),
            lambda: mask & (fn.iota(INT64, 8) < i),
            lambda: fn.var(pointer).set(i),
            lambda: fn.var(pointer).set(0),
            lambda: fn.if_(mask).__enter__(),
            lambda: fn.else_().__enter__(),
            lambda: fn.ret(i),
            inner.get,
        ]
        for mistake in mistakes:
            with pytest.raises(TypeError):
                mistake()


def test_a_register_tile_stays_in_512_bit_registers():
    module = Module(AVX512)
    with module.function("main", [POINTER, POINTER, INT64]) as fn:
        a, b, depth = fn.params
        tile = {cell: fn.var(fn.const(0, FLOAT32, 16)) for cell in np.ndindex(6, 4)}
        with fn.loop(0, depth) as k:
            for (row, column), total in tile.items():
                left = a.offset(6 * k + row, FLOAT32).load(FLOAT32)
                right = b.offset(64 * k + 16 * column, FLOAT32).load(FLOAT32, 16)
                total.set(fn.fma(left, right, total.get()))
        for position, total in enumerate(tile.values()):
            a.offset(16 * position, FLOAT32).store(total.get())
    text = jit.assembly(str(module), AVX512)
    products = [line for line in text.splitlines() if "vfmadd" in line]
    assert len(products) == 24
    assert all("zmm" in line for line in products)
    assert "rsp" not in text


@pytest.mark.parametrize("lanes", [1, 8, 12, 16, 32, 64, 256])
def test_keeping_registers_abreast_changes_no_number(cpu, lanes):
    arrays = [np.arange(300, dtype=dtype) for dtype in (np.float32, np.float64)]
    got = map_arrays(lambda *xs: {x.dtype: x.fn.abreast(x + 1) * 2 for x in xs}, arrays, lanes, cpu)
    for array in arrays:
        assert_array_equal(got[array.dtype], 2 * array + 2, strict=True)


@pytest.mark.parametrize("name", ["avx2", "avx512", "aarch64"])
def test_the_steps_of_a_polynomial_alternate_between_registers(name):
    chosen = AVX512 if name == "avx512" else target.named(name)
    lanes = 4 * chosen.vector_bytes // FLOAT32.itemsize
    module, _ = map_module(lambda x: {"y": polynomial(x, range(2, 9))}, [FLOAT32], lanes, chosen)
    runs = jit.assembly(str(module), chosen).split("APP")  # The marks around inline assembly.
    steps = [len(re.findall("vfmadd|fmla", run)) for run in runs]
    assert [count for count in steps if count] == [4] * 6
