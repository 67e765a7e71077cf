"""Keeps threads of unequal speed busy until the end of a job, with the same result every time.

Each thread has a stretch of the job, cut into parts: a half, a quarter, and so on, with the last
two alike. It takes its own parts in order, and then those that others have not begun. The cuts
depend on the size of the job alone, and a partial result belongs to a part, not to a thread.

    void balance(void (*task)(void *arg, int64 thread, int64 stretch, int64 part), void *arg,
                 int64 threads, int64 parts)
"""

from __future__ import annotations

from graphc.backends.native.builder import INT64, POINTER, Function, Module, Pointer, Symbol, Value
from graphc.backends.native.records import MAX_THREADS, PARALLEL, Field
from graphc.schedule.memory import CACHE_LINE
from graphc.schedule.plan import MOST_PARTS


class _Job(Field):
    """Each later cache line holds the next part of one stretch."""

    TASK, ARG, THREADS, PARTS = range(4)


def define(module: Module) -> Symbol:
    """Adds `balance` to a module that has the pool."""
    with module.function("work", [POINTER, INT64], internal=True) as worker:
        _work(worker, *worker.params)
    with module.function("balance", [POINTER, POINTER, INT64, INT64], internal=True) as fn:
        job, (threads, parts) = fn.alloca(CACHE_LINE * (1 + MAX_THREADS)), fn.params[2:]
        for field, value in zip(_Job, fn.params):
            field.set(job, value)
        with fn.loop(0, fn.select(parts > 1, threads, 0)) as stretch:
            _next_part(job, stretch).store(fn.const(1))
        fn.call(module.symbols[PARALLEL], fn.address(worker.symbol), job, threads)
    return fn.symbol


def part_count(size: Value, least: Value) -> Value:
    """The parts of a stretch of `size`, with none under `least`. It is one if that is 0."""
    count = size.like(1)
    for halvings in range(1, MOST_PARTS):
        count += (size >> halvings >= least).astype(INT64)
    return size.fn.select(least == 0, 1, count)


def cut(size: Value | int, part: Value, parts: Value) -> Value:
    """Where a part starts in a stretch of `size`. The part after the last starts at the end."""
    whole = part.fn.index(size)
    return part.fn.select(part == parts, whole, whole - (whole >> part))


def _next_part(job: Pointer, stretch: Value) -> Pointer:
    return job.offset((stretch + 1) * CACHE_LINE)


def _work(fn: Function, job: Pointer, thread: Value) -> None:
    task, arg = _Job.TASK.follow(job), _Job.ARG.follow(job)
    threads, parts = _Job.THREADS.get(job), _Job.PARTS.get(job)
    fn.call(task, arg, thread, thread, 0)
    with fn.loop(thread, thread + fn.select(parts > 1, threads, 0)) as turn:
        stretch = fn.select(turn < threads, turn, turn - threads)
        counter = _next_part(job, stretch)
        # Reading first leaves the cache line of a finished stretch shared.
        with fn.while_(lambda: counter.atomic_load(INT64, "monotonic") < parts):
            part = counter.atomic("add", fn.const(1))
            with fn.if_(part < parts):
                fn.call(task, arg, thread, stretch, part)
