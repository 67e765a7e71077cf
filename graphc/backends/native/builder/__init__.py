"""A small typed builder of LLVM IR text, so that an emitter reads like the loop that it emits.

    module = Module()
    with module.function("total", [POINTER, INT64], returns=FLOAT32) as fn:
        data, count = fn.params
        total = fn.var(fn.const(0, FLOAT32))
        with fn.loop(0, count) as i:
            total.set(total.get() + data.offset(i, FLOAT32).load(FLOAT32))
        fn.ret(total.get())

No optimisation pipeline runs afterwards, so the builder itself keeps variables in registers and
folds integer constants. Nothing that it emits needs a C library.
"""

from graphc.backends.native.builder.control import Variable
from graphc.backends.native.builder.function import Function
from graphc.backends.native.builder.module import Module, Symbol
from graphc.backends.native.builder.pointers import Pointer
from graphc.backends.native.builder.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    POINTER,
    UINT8,
    UINT32,
    UINT64,
    Type,
)
from graphc.backends.native.builder.values import Operand, Value

__all__ = [
    "BOOL",
    "FLOAT16",
    "FLOAT32",
    "FLOAT64",
    "INT8",
    "INT32",
    "INT64",
    "POINTER",
    "UINT8",
    "UINT32",
    "UINT64",
    "Function",
    "Module",
    "Operand",
    "Pointer",
    "Symbol",
    "Type",
    "Value",
    "Variable",
]
