"""The rate of fused multiply-adds that the cores reach with nothing else to do."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

import numpy as np
from llvmlite import binding, ir

from benchmarks.process import cores

# Enough independent sums to cover the latency of every FMA unit, and to stay in registers.
CHAINS = {"avx512f": 24, "avx": 12, "neon": 24}
VECTOR_BYTES = {"avx512f": 64, "avx": 32, "neon": 16}
ROUNDS = 2_000_000
TRIES = 12


def peak_flops(dtype: str) -> float:
    """Floating-point operations per second, on all the cores of this process."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    family = next((name for name in ("avx512f", "avx") if features.get(name)), "neon")
    chains, lanes = CHAINS[family], VECTOR_BYTES[family] // np.dtype(dtype).itemsize

    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features.flatten(), jit=True
    )
    module = binding.parse_assembly(str(_probe(dtype, chains, lanes)))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    probe = signature(engine.get_function_address("probe"))

    threads = len(cores())
    buffers: list[Any] = [np.full((chains + 1, lanes), 0.5, dtype) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = perf_counter()
            list(pool.map(lambda buffer: probe(buffer.ctypes.data, ROUNDS), buffers))
            seconds.append(perf_counter() - start)
    return 2 * threads * ROUNDS * chains * lanes / min(seconds)


def _probe(dtype: str, chains: int, lanes: int) -> Any:
    """`probe(rows, rounds)` repeats `row += last * last` on every other row, in registers."""
    scalar, suffix = (ir.FloatType(), "f32") if dtype == "float32" else (ir.DoubleType(), "f64")
    vector, integer = ir.VectorType(scalar, lanes), ir.IntType(64)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{lanes}{suffix}")
    signature = ir.FunctionType(ir.VoidType(), [vector.as_pointer(), integer])
    function = ir.Function(module, signature, "probe")
    rows, rounds = function.args
    entry, loop, done = (function.append_basic_block(name) for name in ("entry", "loop", "done"))

    builder = ir.IRBuilder(entry)
    pointers = [builder.gep(rows, [integer(row)]) for row in range(chains + 1)]
    *starts, factor = [builder.load(pointer, align=1) for pointer in pointers]
    builder.branch(loop)

    builder.position_at_end(loop)
    counter, sums = builder.phi(integer), [builder.phi(vector) for _ in starts]
    next_counter = builder.add(counter, integer(1))
    next_sums = [builder.call(fma, [factor, factor, total]) for total in sums]
    for phi, first, later in zip(
        [counter, *sums], [integer(0), *starts], [next_counter, *next_sums]
    ):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_signed("<", next_counter, rounds), loop, done)

    builder.position_at_end(done)
    for total, pointer in zip(next_sums, pointers):
        builder.store(total, pointer, align=1)
    builder.ret_void()
    return module
