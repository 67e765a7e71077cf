"""The thread pool's own code, which is generated too, so that a run never needs the GIL.

    void graphc_parallel(void (*task)(void *arg, int64 part), void *arg, int64 parts)

calls `task` once for each part, and returns when all are done. The caller posts part i to the
mailbox of worker i, and runs part 0. It then takes back every part that has not been begun, so a
worker that is asleep, descheduled or lost in a fork delays nobody. Parts beyond the number of
threads go to whoever is free. While the pool is in use, other callers run all their parts alone.
"""

from __future__ import annotations

from graphc.backends.native import imports
from graphc.backends.native.builder import (
    BOOL,
    INT64,
    POINTER,
    Function,
    Module,
    Pointer,
    Symbol,
    Value,
)
from graphc.backends.native.imports import call
from graphc.backends.native.records import MAX_THREADS, PARALLEL, POOL, POOL_BYTES
from graphc.backends.native.target import Target

_STACK_BYTES = 8 << 20
_EAGER_NANOSECONDS = 50_000  # A waiting thread keeps its core for this long,
_IDLE_NANOSECONDS = 150_000  # and a worker sleeps after this long.
_PATIENT_NANOSECONDS = 5_000_000  # After this, a caller only looks in now and then.
_NAP_MICROSECONDS = 100

# The shared memory is an array of blocks; the byte offsets of their fields follow. Fields that
# different threads write lie 128 bytes apart, since processors fetch cache lines in pairs.
_BLOCK_BYTES = POOL_BYTES // MAX_THREADS
# Block 0: the threads allowed, whether a caller has the pool, the workers, and the next part.
_LIMIT, _BUSY, _WORKERS, _NEXT = 0, 8, 16, 128
# Block i, the mailbox of worker i: its state, the job, and what it sleeps on.
_STATE, _TASK, _ARG, _PARTS, _THREADS, _PART, _MUTEX, _CONDITION = 0, 8, 16, 24, 32, 40, 128, 256
_IDLE, _POSTED, _RUNNING, _ASLEEP = range(4)


def build(target: Target) -> Module:
    """The pool's module."""
    module = Module(target)
    module.variable(POOL, POOL_BYTES, internal=False)
    with module.function(PARALLEL, [POINTER, POINTER, INT64]) as fn:
        task, arg, parts = fn.params
        _Emitter(module).share_out(fn)
        with fn.loop(0, parts) as part:
            fn.call(task, arg, part)
    return module


def _field(fn: Function, offset: int, block: Value | int = 0) -> Pointer:
    return fn.address(fn.module.symbols[POOL]).offset(block * _BLOCK_BYTES + offset)


def _run_leftovers(fn: Function, task: Pointer, arg: Pointer, parts: Value, threads: Value) -> None:
    """Runs parts that have no thread of their own, until none is left."""
    with fn.if_(parts > threads):
        part = fn.var(parts)

        def claim() -> Value:
            part.set(_field(fn, _NEXT).atomic("add", fn.const(1)))
            return part.get() < parts

        with fn.while_(claim):
            fn.call(task, arg, part.get())


class _Emitter:
    """Writes the functions of the threaded pool."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.spin = self._define_spin()
        self.worker = self._define_worker()

    def _define_spin(self) -> Symbol:
        """`spin(cell, value, nanoseconds)`: whether the cell came to hold another value in time."""
        with self.module.function("spin", [POINTER, INT64, INT64], BOOL, internal=True) as fn:
            cell, value, patience = fn.params
            began = fn.var(fn.const(0))
            with fn.while_(lambda: True):
                with fn.loop(0, 128):
                    with fn.if_(cell.atomic_load(INT64, "acquire") != value):
                        fn.ret(True)
                    fn.pause()
                now = imports.now(fn)
                began.set(fn.select(began.get() == 0, now, began.get()))
                with fn.if_(now - began.get() > patience):
                    fn.ret(False)
                with fn.if_(now - began.get() > _EAGER_NANOSECONDS):
                    call(fn, "sched_yield")
        return fn.symbol

    def _define_worker(self) -> Symbol:
        with self.module.function("worker", [POINTER], POINTER, internal=True) as fn:
            (mailbox,) = fn.params
            state = mailbox.offset(_STATE)
            with fn.while_(lambda: True):
                with fn.if_(~fn.call(self.spin, state, _IDLE, _IDLE_NANOSECONDS)):
                    self._sleep(fn, mailbox)
                # Only once the job is claimed can the caller no longer change it.
                with fn.if_(state.compare_exchange(_POSTED, _RUNNING)):
                    task, arg = (mailbox.offset(at).load_pointer() for at in (_TASK, _ARG))
                    part, parts, threads = (
                        mailbox.offset(at).load(INT64) for at in (_PART, _PARTS, _THREADS)
                    )
                    fn.call(task, arg, part)
                    _run_leftovers(fn, task, arg, parts, threads)
                    state.atomic_store(fn.const(_IDLE), "release")
        return fn.symbol

    def _sleep(self, fn: Function, mailbox: Pointer) -> None:
        state, mutex = mailbox.offset(_STATE), mailbox.offset(_MUTEX)
        with fn.if_(state.compare_exchange(_IDLE, _ASLEEP)):
            call(fn, "pthread_mutex_lock", mutex)
            with fn.while_(lambda: state.atomic_load(INT64) == _ASLEEP):
                call(fn, "pthread_cond_wait", mailbox.offset(_CONDITION), mutex)
            call(fn, "pthread_mutex_unlock", mutex)

    def share_out(self, fn: Function) -> None:
        """Runs the job on the pool and returns, if the pool is wanted and free."""
        task, arg, parts = fn.params
        wanted = fn.minimum(parts, _field(fn, _LIMIT).atomic_load(INT64, "monotonic"))
        with fn.if_(wanted > 1), fn.if_(_field(fn, _BUSY).compare_exchange(0, 1)):
            self._start_workers(fn, wanted - 1)
            threads = fn.minimum(wanted, _field(fn, _WORKERS).load(INT64) + 1)
            with fn.if_(parts > threads):
                _field(fn, _NEXT).store(threads)
            with fn.loop(1, threads) as part:
                job = {_TASK: task, _ARG: arg, _PARTS: parts, _THREADS: threads, _PART: part}
                self._post(fn, _field(fn, 0, part), job)
            fn.call(task, arg, 0)
            _run_leftovers(fn, task, arg, parts, threads)
            with fn.loop(1, threads) as part:
                state = _field(fn, _STATE, part)
                # Reading first leaves the cache line with a worker that is running.
                is_waiting = state.atomic_load(INT64, "monotonic") == _POSTED
                with fn.if_(is_waiting), fn.if_(state.compare_exchange(_POSTED, _IDLE)):
                    fn.call(task, arg, part)
            with fn.loop(1, threads) as part:
                self._await(fn, _field(fn, _STATE, part))
            _field(fn, _BUSY).atomic_store(fn.const(0), "release")
            fn.ret()

    def _start_workers(self, fn: Function, needed: Value) -> None:
        """Starts those that are missing. If the system refuses one, fewer share the work."""
        count = _field(fn, _WORKERS)
        attributes, handle = fn.alloca(256), fn.alloca(8)
        with fn.loop(count.load(INT64), needed):
            number = count.load(INT64) + 1
            mailbox = _field(fn, 0, number)
            call(fn, "pthread_mutex_init", mailbox.offset(_MUTEX), fn.null())
            call(fn, "pthread_cond_init", mailbox.offset(_CONDITION), fn.null())
            call(fn, "pthread_attr_init", attributes)
            call(fn, "pthread_attr_setstacksize", attributes, _STACK_BYTES)
            entry = fn.address(self.worker)
            with fn.if_(call(fn, "pthread_create", handle, attributes, entry, mailbox) == 0):
                count.store(number)
            call(fn, "pthread_attr_destroy", attributes)

    def _post(self, fn: Function, mailbox: Pointer, job: dict[int, Value | Pointer]) -> None:
        for offset, item in job.items():
            mailbox.offset(offset).store(item)
        with fn.if_(mailbox.offset(_STATE).atomic("xchg", fn.const(_POSTED)) == _ASLEEP):
            # Once it has had the mutex, the worker either waits already or will see the new state.
            call(fn, "pthread_mutex_lock", mailbox.offset(_MUTEX))
            call(fn, "pthread_mutex_unlock", mailbox.offset(_MUTEX))
            call(fn, "pthread_cond_signal", mailbox.offset(_CONDITION))

    def _await(self, fn: Function, state: Pointer) -> None:
        with (
            fn.if_(~fn.call(self.spin, state, _RUNNING, _PATIENT_NANOSECONDS)),
            fn.while_(lambda: state.atomic_load(INT64, "acquire") == _RUNNING),
        ):
            call(fn, "usleep", _NAP_MICROSECONDS)
