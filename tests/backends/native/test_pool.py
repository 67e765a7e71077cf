import ctypes
import math
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphc.backends.native import cores, records, support
from graphc.backends.native.builder import INT64, POINTER, Module
from graphc.errors import BackendError
from tests.backends.harness import link

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
PARALLEL = ctypes.CFUNCTYPE(None, TASK, ctypes.c_void_p, ctypes.c_int64)


def start_pool():
    return support.library().address(records.PARALLEL)


@pytest.fixture
def address(monkeypatch):
    """The pool's function, with three threads."""
    with monkeypatch.context() as patch:
        patch.setenv("GRAPHC_THREADS", "3")
        yield start_pool()
    start_pool()


def counting(address):
    """`count(counters, parts, rounds)`: each part adds 1; gives how many were unfinished."""
    module = Module()
    parallel = module.declare(records.PARALLEL, [POINTER, POINTER, INT64])
    with module.function("task", [POINTER, INT64], internal=True) as task:
        counters, part = task.params
        counter = counters.offset(part, INT64)
        before = counter.load(INT64)
        with task.loop(0, before % 16):
            task.pause()
        counter.store(before + 1)
    with module.function("main", [POINTER, INT64, INT64], INT64) as fn:
        counters, parts, rounds = fn.params
        wrong = fn.var(fn.const(0))
        with fn.loop(0, rounds) as done:
            fn.call(parallel, fn.address(task.symbol), counters, parts)
            with fn.loop(0, parts) as part:
                missed = counters.offset(part, INT64).load(INT64) != done + 1
                wrong.set(wrong.get() + missed.astype(INT64))
        fn.ret(wrong.get())
    return link(module, symbols={records.PARALLEL: address})


def meet(address, parts):
    """The thread of each part, in a job whose parts finish only if all run at once."""
    barrier, threads = threading.Barrier(parts, timeout=20), {}

    def task(_, part):
        barrier.wait()
        threads[part] = threading.get_ident()

    PARALLEL(address)(TASK(task), None, parts)
    return [threads[part] for part in range(parts)]


def run_script(body):
    """Runs a new interpreter, which must end by itself."""
    start = "import os, time\nfrom tests.backends.native.test_pool import *\nat = start_pool()\n"
    subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(body)],
        env={**os.environ, "GRAPHC_THREADS": "3"},
        cwd=Path(__file__).parents[3],
        timeout=60,
        check=True,
    )


def test_every_part_is_done_once_on_return(address):
    count = counting(address)
    for parts in (0, 1, 2, 3, 4, 17):
        counters = np.zeros(parts + 1, np.int64)
        assert count(counters, parts, 3000) == 0
        assert counters.tolist() == [3000] * parts + [0]


def test_the_caller_runs_part_zero_and_workers_keep_their_parts(address):
    threads = meet(address, 3)
    assert threads[0] == threading.get_ident()
    assert len(set(threads)) == 3
    assert meet(address, 3) == threads


def test_many_callers_share_the_pool(address):
    count = counting(address)
    with ThreadPoolExecutor(4) as callers:
        wrong = callers.map(
            lambda parts: count(np.zeros(parts, np.int64), parts, 2000), range(2, 9)
        )
    assert list(wrong) == [0] * 7


def test_a_task_may_call_the_pool(address):
    parallel, done = PARALLEL(address), []
    inner = TASK(lambda outer, part: done.append((outer, part)))
    parallel(TASK(lambda _, part: parallel(inner, part + 1, 2)), None, 3)
    assert sorted(done) == [(outer, part) for outer in (1, 2, 3) for part in (0, 1)]


def test_workers_sleep_wake_survive_a_fork_and_let_the_process_end():
    run_script("""
        meet(at, 3)
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.2)
        assert time.process_time() - before < 0.05, "idle workers use the processor"
        meet(at, 3)
        child = os.fork()
        assert len(set(meet(at, 3))) == 3
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_is_refused(monkeypatch, text):
    monkeypatch.setenv("GRAPHC_THREADS", text)
    with pytest.raises(BackendError, match=f"GRAPHC_THREADS.*{text}"):
        cores.thread_count()


def test_the_default_respects_the_affinity_mask(monkeypatch):
    monkeypatch.delenv("GRAPHC_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert cores.thread_count() == 1


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, math.inf),
        ({"self": "0::/a", "a/cpu.max": "max 100000"}, math.inf),
        ({"self": "0::/a/b", "a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ({"self": "0::/hidden", "cpu.max": "10000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
        (
            {
                "self": "3:cpu,x:/a",
                "cpu/a/cpu.cfs_quota_us": "300",
                "cpu/a/cpu.cfs_period_us": "100",
            },
            3,
        ),
    ],
)
def test_the_tightest_control_group_sets_the_quota(tmp_path, files, quota):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cgroup_quota(tmp_path / "self", tmp_path) == quota
