"""The code that walks a program's table of steps. It is the same for every program.

    int64 graphc_execute(state, steps, end, cycles)

is called with the GIL, lets go of it if the run is long, and gives `State.STOP`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphc.backends.native import balancing, trials
from graphc.backends.native.builder import INT64, POINTER, Function, Module, Pointer, Value
from graphc.backends.native.imports import call, now
from graphc.backends.native.records import CLAIM, EXECUTE, SLICES, State
from graphc.backends.native.steps import (
    MOST_OPERANDS,
    MOST_REGISTERS,
    Frame,
    Kind,
    Launch,
    Loop,
    Step,
    Sweep,
)
from graphc.schedule.cost import LAUNCH
from graphc.schedule.plan import Register

_KEEP_GIL_CYCLES = 20_000
_POLL_SHIFT = 27  # Signals are looked for every 2**27 cycles, a few hundredths of a second.
_WAVE_SHIFT = 29  # A longer kernel is run in waves, with a look in between.
_GRANULE = 16


def define(module: Module, hasty: Module) -> None:
    """Adds the driver. What only long or divided runs call goes to `hasty`, unoptimised."""
    balancing.define(hasty)
    trials.define(hasty)
    functions: list[tuple[Callable[..., None], int, int, Module]] = [
        (_walk, 3, 0, module),
        (_launch, 2, 0, module),
        (_invoke, 2, 3, module),
        (_loop, 2, 0, module),
        (_sweep, 2, 0, module),
        (_tiles, 2, 2, module),
        (_walk_on_trial, 3, 1, hasty),
        (_poll, 1, 0, hasty),
        (_clock, 2, 1, hasty),
        (_host_call, 2, 0, hasty),
        (_in_parallel, 2, 1, hasty),
        (_launch_in_parts, 2, 3, hasty),
        (_invoke_part, 1, 3, hasty),
        (_sweep_in_parts, 2, 1, hasty),
        (_tiles_part, 1, 3, hasty),
    ]
    for function, pointers, numbers, _ in functions:
        for each in (module, hasty):
            each.declare(function.__name__, [*[POINTER] * pointers, *[INT64] * numbers])
    for function, _, _, home in functions:
        name = function.__name__
        with home.function(name, home.symbols[name].params) as fn:
            function(fn, *fn.params)
    with module.function(EXECUTE, [POINTER, POINTER, POINTER, INT64], INT64) as fn:
        _execute(fn, *fn.params)
    with module.function(CLAIM, [POINTER], INT64) as fn:
        fn.ret(State.BUSY.of(fn.params[0]).compare_exchange(fn.const(0), 1).astype(INT64))


def _own(fn: Function, name: str, *arguments: Pointer | Value | int) -> None:
    fn.call(fn.module.symbols[name], *arguments)


def _in_parallel(fn: Function, task: Pointer, frame: Pointer, threads: Value) -> None:
    state, parts = Frame.STATE.follow(frame), Frame.PARTS.get(frame)
    with fn.if_(Frame.ALONE.get(frame) != 0):
        with fn.loop(0, threads) as stretch, fn.loop(0, parts) as part:
            fn.call(task, frame, 0, stretch, part)
        fn.ret()
    with fn.if_(State.FORKS.get(state) == 0):  # A store would take the line from the workers.
        State.FORKS.set(state, 1)
    _own(fn, "balance", task, frame, threads, parts)


def _register(frame: Pointer, number: Value | int) -> Pointer:
    return Frame.REGISTERS.of(frame).offset(number, INT64)


def _is_running(frame: Pointer) -> Value:
    return State.STOP.of(Frame.STATE.follow(frame)).atomic_load(INT64, "monotonic") == 0


def _end(step: Pointer) -> Pointer:
    return step.offset(Step.WORDS.get(step), INT64)


def _new_frame(fn: Function) -> Pointer:
    return fn.alloca(8 * (Frame.REGISTERS + MOST_REGISTERS))


def _frame_of_thread(fn: Function, frame: Pointer, thread: Value) -> Pointer:
    copy, state = _new_frame(fn), Frame.STATE.follow(frame)
    with fn.loop(0, State.REGISTERS.get(state) + int(Frame.REGISTERS)) as word:
        copy.offset(word, INT64).store(frame.offset(word, INT64).load(INT64))
    Frame.SCRATCH.set(copy, Frame.SCRATCH.get(frame) + thread * State.SCRATCH_BYTES.get(state))
    return copy


def _execute(fn: Function, state: Pointer, steps: Pointer, end: Pointer, cycles: Value) -> None:
    frame = _new_frame(fn)
    Frame.STATE.set(frame, state)
    Frame.THREADS.set(frame, State.THREADS.get(state))
    Frame.SCRATCH.set(frame, State.SCRATCH.get(state))
    Frame.PATIENCE.set(frame, 1 << _POLL_SHIFT)
    Frame.ALONE.set(frame, 0)
    for field in (Frame.EXAMPLES, Frame.FIRST, Frame.FOLLOWING, Frame.LENGTH):
        field.set(frame, 1)
    for register in (Register.THREAD, Register.PART, Register.START):
        _register(frame, int(register)).store(fn.const(0))
    for word in (State.STOP, State.COMMITTED, State.PYTHON):
        word.set(state, 0)
    with fn.if_(cycles > _KEEP_GIL_CYCLES):
        State.CALLER.set(state, call(fn, "PyThread_get_thread_ident"))
        State.PYTHON.set(state, call(fn, "PyEval_SaveThread"))
    with fn.if_((State.FORKS.get(state) != 0) & (cycles <= trials.LONGEST_CYCLES)):
        _own(fn, "_walk_on_trial", steps, end, frame, cycles)
    with fn.else_():
        _own(fn, "_walk", steps, end, frame)
    with fn.if_(State.PYTHON.get(state) != 0):
        call(fn, "PyEval_RestoreThread", State.PYTHON.follow(state))
    fn.ret(State.STOP.get(state))


def _walk_on_trial(
    fn: Function, steps: Pointer, end: Pointer, frame: Pointer, cycles: Value
) -> None:
    state, start = Frame.STATE.follow(frame), now(fn)
    Frame.ALONE.set(frame, State.ALONE.get(state))
    _own(fn, "_walk", steps, end, frame)
    _own(fn, "judge", state, now(fn) - start, cycles + 1)


def _walk(fn: Function, steps: Pointer, end: Pointer, frame: Pointer) -> None:
    state, cursor = Frame.STATE.follow(frame), fn.var(steps)
    with fn.while_(lambda: (cursor.get().address() < end.address()) & _is_running(frame)):
        step = cursor.get()
        kind = Step.KIND.get(step)
        with fn.if_(kind <= int(Kind.HOST_CALL), likely=True), _timed(fn, step, frame):
            with fn.if_(kind == int(Kind.LAUNCH), likely=True):
                _own(fn, "_launch", step, frame)
            with fn.else_():
                _own(fn, "_host_call", step, frame)
        with fn.else_():
            for own, name in ((Kind.LOOP, "_loop"), (Kind.SWEEP, "_sweep")):
                with fn.if_(kind == int(own)):
                    _own(fn, name, step, frame)
            with fn.if_(kind == int(Kind.COMMIT)):
                State.COMMITTED.set(state, 1)
        cursor.set(_end(step))


@contextmanager
def _timed(fn: Function, step: Pointer, frame: Pointer) -> Iterator[None]:
    is_profiled = State.TIMES.get(Frame.STATE.follow(frame)) != 0
    with fn.if_(is_profiled, likely=False):
        _own(fn, "_clock", step, frame, -1)
    yield
    with fn.if_(is_profiled, likely=False):
        _own(fn, "_clock", step, frame, 1)


def _clock(fn: Function, step: Pointer, frame: Pointer, sign: Value) -> None:
    """Adds up the nanoseconds of each step on the first thread."""
    with fn.if_(_register(frame, int(Register.THREAD)).load(INT64) == 0):
        total = State.TIMES.follow(Frame.STATE.follow(frame)).offset(Step.NUMBER.get(step), INT64)
        total.store(total.load(INT64) + now(fn) * sign)


def _poll(fn: Function, frame: Pointer) -> None:
    """Lets Python's signal handlers run. If one raises, every thread stops."""
    state = Frame.STATE.follow(frame)
    Frame.PATIENCE.set(frame, 1 << _POLL_SHIFT)
    may_stop = (State.PYTHON.get(state) != 0) & (State.COMMITTED.get(state) == 0)
    is_caller = call(fn, "PyThread_get_thread_ident") == State.CALLER.get(state)
    with fn.if_(may_stop & is_caller & _is_running(frame)):
        call(fn, "PyEval_RestoreThread", State.PYTHON.follow(state))
        with fn.if_(call(fn, "PyErr_CheckSignals") != 0):
            State.STOP.of(state).atomic_store(fn.const(-1))
        call(fn, "PyEval_SaveThread")


def _host_call(fn: Function, step: Pointer, frame: Pointer) -> None:
    """Calls Python directly: a ctypes callback would swallow an interrupt that is waiting."""
    state = Frame.STATE.follow(frame)
    State.HOST_STEP.set(state, Step.NUMBER.get(step))
    State.HOST_FRAME.set(state, frame)
    with fn.if_(State.PYTHON.get(state) != 0):
        call(fn, "PyEval_RestoreThread", State.PYTHON.follow(state))
    result = call(fn, "PyObject_CallNoArgs", State.HOST.follow(state))
    with fn.if_(result.is_null()):
        State.STOP.set(state, -1)
    call(fn, "Py_DecRef", result)
    with fn.if_(State.PYTHON.get(state) != 0):
        call(fn, "PyEval_SaveThread")


def _spend(fn: Function, frame: Pointer, cycles: Value) -> None:
    patience = Frame.PATIENCE.get(frame) - cycles - int(LAUNCH)
    Frame.PATIENCE.set(frame, patience)
    with fn.if_(patience < 0, likely=False):
        _own(fn, "_poll", frame)


def _invoke(fn: Function, step: Pointer, frame: Pointer, *share: Value) -> None:
    """Works out the addresses of a kernel's operands, and calls it on a `share` of its work."""
    operands, bases = fn.alloca(8 * MOST_OPERANDS), State.BASES.follow(Frame.STATE.follow(frame))
    cursor = fn.var(Launch.REST.of(step))

    def take() -> Value:
        word = cursor.get()
        cursor.set(word.offset(1, INT64))
        return word.load(INT64)

    with fn.loop(0, Launch.OPERANDS.get(step)) as number:
        base, offset = bases.load_pointer(take()), fn.var(take())
        with fn.loop(0, take()):
            offset.set(offset.get() + _register(frame, take()).load(INT64) * take())
        operands.store_pointer(base.offset(offset.get()), number)
    begins = Launch.BEGINS.get(step)
    is_first = fn.select(begins < 0, Frame.FIRST.get(frame), begins)
    tile = [Frame.EXAMPLES.get(frame), is_first, Frame.FOLLOWING.get(frame)]
    code = bases.load_pointer(Launch.CODE.get(step))
    fn.call(code, operands, *tile, *share, Frame.SCRATCH.follow(frame))


def _invoke_part(fn: Function, shared: Pointer, thread: Value, stretch: Value, part: Value) -> None:
    frame, step = _frame_of_thread(fn, shared, thread), Frame.STEP.follow(shared)
    earlier, parts = Frame.EARLIER.get(frame), Frame.PARTS.get(frame)
    with fn.if_(Launch.PARTS.get(step) != 0):
        _register(frame, int(Register.PART)).store(stretch * parts + part)
        Frame.FIRST.set(frame, (earlier == 0).astype(INT64))
    slices = ((earlier + stretch) * SLICES + balancing.cut(SLICES, part + n, parts) for n in (0, 1))
    _own(fn, "_invoke", step, frame, *slices, Frame.EXTENT.get(frame))


def _launch(fn: Function, step: Pointer, frame: Pointer) -> None:
    length = Frame.LENGTH.get(frame)
    is_unsuited = (length < Launch.FEWEST.get(step)) | (length > Launch.MOST.get(step))
    with fn.if_(is_unsuited | (Launch.ONCE.get(step) > Frame.FIRST.get(frame))):
        fn.ret()
    cycles = Launch.FIXED.get(step) + Launch.EACH.get(step) * Frame.EXAMPLES.get(frame)
    grain, place = Launch.GRAIN.get(step), Launch.PARTS.get(step)
    worth = fn.var(fn.const(1))
    with fn.if_((grain != 0) & (Frame.THREADS.get(frame) > 1)):
        worth.set(fn.maximum(cycles // grain, 1))
    threads = fn.minimum(worth.get(), Frame.THREADS.get(frame))
    waves = fn.select(grain == 0, 0, cycles >> _WAVE_SHIFT) + 1
    with fn.if_(place != 0):
        Frame.FIRST.set(frame, 1)
        Frame.STATE.follow(frame).offset(place).store(fn.const(1))
    with fn.if_(threads * waves == 1, likely=True):
        _own(fn, "_invoke", step, frame, 0, SLICES, 1)
        _spend(fn, frame, cycles)
    with fn.else_():
        _own(fn, "_launch_in_parts", step, frame, cycles, threads, waves)


def _launch_in_parts(
    fn: Function, step: Pointer, frame: Pointer, cycles: Value, threads: Value, waves: Value
) -> None:
    parts, place = fn.var(fn.const(1)), Launch.PARTS.get(step)
    with fn.if_(threads > 1):
        parts.set(balancing.part_count(cycles // (threads * waves), Launch.LEAST_PART.get(step)))
    with fn.if_(place != 0):
        Frame.STATE.follow(frame).offset(place).store(threads * parts.get())
    Frame.STEP.set(frame, step)
    Frame.EXTENT.set(frame, threads * waves)
    Frame.PARTS.set(frame, parts.get())
    with fn.loop(0, waves) as wave, fn.if_(_is_running(frame)):
        Frame.EARLIER.set(frame, wave * threads)
        _own(fn, "_in_parallel", fn.address(fn.module.symbols["_invoke_part"]), frame, threads)
        _spend(fn, frame, cycles // waves)


def _loop(fn: Function, step: Pointer, frame: Pointer) -> None:
    length, counter = Loop.LENGTH.get(step), Loop.COUNTER.get(step)
    with fn.loop(0, length) as turn:
        position = fn.select(Loop.REVERSE.get(step) != 0, length - 1 - turn, turn)
        for number, value in enumerate((position, turn & 1, ~turn & 1)):
            _register(frame, counter + number).store(value)
        _own(fn, "_walk", Loop.REST.of(step), _end(step), frame)
        _spend(fn, frame, fn.const(0))
        with fn.if_(~_is_running(frame)):
            fn.ret()


def _evenly(count: Value, parts: Value, most: Value) -> Value:
    """The size of each of `parts`; whole vectors, where that leaves them nearly equal."""
    size = (count + parts - 1) // parts
    rounded = (size + _GRANULE - 1) & -_GRANULE
    return count.fn.select((size >= 4 * _GRANULE) & (rounded <= most), rounded, size)


def _tiles(fn: Function, step: Pointer, frame: Pointer, start: Value, stop: Value) -> None:
    """Takes the examples from `start` to `stop`. An empty batch is one tile, to clear totals."""
    most, count = Sweep.TILE.get(step), fn.maximum(stop - start, 1)
    size = _evenly(count, (count + most - 1) // most, most)
    with fn.loop(start, start + count, size) as first:
        _register(frame, int(Register.START)).store(first)
        Frame.EXAMPLES.set(frame, fn.minimum(stop - first, size))
        Frame.FOLLOWING.set(frame, fn.minimum(fn.maximum(stop - first - size, 0), size))
        Frame.FIRST.set(frame, (first == start).astype(INT64))
        _own(fn, "_walk", Sweep.REST.of(step), _end(step), frame)
        with fn.if_(~_is_running(frame)):
            fn.ret()


def _size(step: Pointer, frame: Pointer) -> Value:
    given = Frame.STATE.follow(frame).offset(Sweep.SIZE.get(step))
    return step.fn.select(Sweep.ROWS.get(step) == 0, given, Sweep.ROWS.of(step)).load(INT64)


def _partials(step: Pointer, frame: Pointer) -> Pointer:
    """Where a sweep says how many partial results it leaves."""
    return Frame.STATE.follow(frame).offset(Sweep.PARTS.get(step))


def _tiles_part(fn: Function, shared: Pointer, thread: Value, stretch: Value, part: Value) -> None:
    frame, step = _frame_of_thread(fn, shared, thread), Frame.STEP.follow(shared)
    each, parts, tile = Frame.EXTENT.get(frame), Frame.PARTS.get(frame), Sweep.TILE.get(step)
    _register(frame, int(Register.THREAD)).store(thread)
    _register(frame, int(Register.PART)).store(stretch * parts + part)
    Frame.THREADS.set(frame, 1)
    first = stretch * each
    length = fn.minimum(_size(step, frame) - first, each)
    tiles = (length + tile - 1) // tile
    size = _evenly(length, tiles, tile)
    cuts = (fn.minimum(balancing.cut(tiles, part + n, parts) * size, length) for n in (0, 1))
    _own(fn, "_tiles", step, frame, *(first + x for x in cuts))


def _sweep(fn: Function, step: Pointer, frame: Pointer) -> None:
    """Gives each thread a stretch of the batch, if the batch is long enough for that."""
    size, share = _size(step, frame), Sweep.SHARE.get(step)
    Frame.LENGTH.set(frame, size)
    threads = fn.minimum(Frame.THREADS.get(frame), size // fn.maximum(share, 1))
    with fn.if_((share == 0) | (size < Sweep.LEAST.get(step)) | (threads <= 1)):
        _partials(step, frame).store(fn.const(1))
        _own(fn, "_tiles", step, frame, 0, size)
    with fn.else_():
        _own(fn, "_sweep_in_parts", step, frame, threads)


def _sweep_in_parts(fn: Function, step: Pointer, frame: Pointer, threads: Value) -> None:
    size = _size(step, frame)
    each = _evenly(size, threads, size)
    threads = (size + each - 1) // each
    parts = balancing.part_count(each, Sweep.LEAST_PART.get(step))
    _partials(step, frame).store(threads * parts)
    Frame.STEP.set(frame, step)
    Frame.EXTENT.set(frame, each)
    Frame.PARTS.set(frame, parts)
    _own(fn, "_in_parallel", fn.address(fn.module.symbols["_tiles_part"]), frame, threads)
    _spend(fn, frame, size * Sweep.CYCLES.get(step))
