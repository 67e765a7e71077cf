"""What a long-lived process needs: level memory, threads, fork, Ctrl-C and stated limits."""

import gc
import os
import platform
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from graphc import graph

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def start(script):
    """A new interpreter, with two threads for generated code."""
    prelude = "import numpy as np\nfrom graphc import graph\n"
    return subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + textwrap.dedent(script)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"GRAPHC_THREADS": "2"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed. A process that hangs fails the test."""
    with process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output, errors


def test_a_dropped_graph_takes_its_program_along(backend):
    x = graph.Placeholder((2,), batched=True)
    references = []
    for options in ({}, {"batch_size": 1}, {"check_finite": True}):
        v = graph.Variable((2,), 1.0)
        graph.run(x * v, {x: np.ones((2, 2))}, updates={v: v + 1}, **options)
        references.append(weakref.ref(v))
    del v
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads /proc")
def test_memory_stays_level_as_graphs_are_built_and_dropped(backend):
    script = """
        import gc, mmap

        def resident_after(sizes):
            for size in sizes:
                x = graph.Placeholder((size,))
                y = graph.Tanh(x * size).sum()
                graph.run((y, graph.Grad(y, x)), {x: np.ones(size)})
                if size % 10 == 0:
                    gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

        before = resident_after(range(100, 141))
        print((resident_after(range(141, 241)) - before) / 100)
    """
    assert float(finish(start(script))[0]) < 20_000


def test_one_program_serves_many_threads(backend):
    x, w = graph.Placeholder((8,), batched=True), graph.Variable(value=np.eye(8) / 3)
    y = graph.Tanh(x @ w)
    program = graph.compile((y, graph.BatchSum(y)), [x])

    def work(seed):
        rows = np.random.default_rng(seed).standard_normal((1 + 700 * seed, 8))
        for _ in range(20):
            each, total = program(rows)
            assert_allclose(each, np.tanh(rows / 3))
            assert_allclose(total, np.tanh(rows / 3).sum(0))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_updates_from_many_threads_are_neither_lost_nor_torn(backend):
    a, b = graph.Variable((100_000,), 0.0), graph.Variable((100_000,), 0.0)
    x = graph.Placeholder((), batched=True)
    step = graph.BatchSum(x)
    write = graph.compile([], [x], updates={a: a + step, b: b + step})
    read = graph.compile((a.min(), a.max(), b.min(), b.max()))

    def work(role):
        for _ in range(60):
            if role < 3:
                write(np.full(2, 0.5), **({"batch_size": 1} if role == 0 else {}))
            else:
                assert len(set(read())) == 1

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(work, range(5)))
    assert read() == (180,) * 4


@posix
def test_a_forked_child_runs_even_if_another_thread_was_updating(backend):
    if backend == "cupy":
        pytest.skip("CUDA does not survive a fork")
    script = """
        import multiprocessing, threading

        x, v = graph.Placeholder((64,), batched=True), graph.Variable(value=0.0)
        total = graph.ReduceSum(graph.Sqrt(x))
        step, rows = graph.compile(total, [x], updates={v: v + 1}), np.ones((20_000, 64))
        step(rows)
        inside, forked = threading.Event(), threading.Event()

        def chunks():
            yield {x: rows}
            inside.set()
            forked.wait()

        def child(k):
            return float(step(rows) + graph.run(total * k, {x: rows}, batch_size=9999)), v.value

        thread = threading.Thread(target=lambda: graph.run_chunks([], chunks(), updates={v: total}))
        thread.start()
        inside.wait()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            forked.set()
            print(*pool.apply_async(child, [2]).get(60))
        thread.join()
    """
    assert finish(start(script))[0].split() == ["3840000.0", "2.0"]


@posix
@pytest.mark.parametrize("kind", ["batch", "loop", "chunks"])
def test_ctrl_c_ends_a_long_run_and_changes_nothing(backend, kind):
    process = start(f"""
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        kind = {kind!r}
        v = graph.Variable((), 1.0)
        total = graph.BatchMean(graph.Sin(graph.RandomNormal((), batched=True) * v))
        if kind == "loop":
            total = graph.Scan(lambda c, _: (graph.Cos(c), None), v, length=10**11)[0]
        long = graph.compile(total, updates={{v: total + 5}})
        options = {{"batch_size": 100_000}} if kind == "chunks" else {{}}
        try:
            print("running")
            long(n=10**12, **options)
        except KeyboardInterrupt:
            print(v.value, graph.run(v * 2))
    """)
    process.stdout.readline()
    time.sleep(0.7)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0].split() == ["1.0", "2.0"]


def test_a_progress_bar_leaves_no_thread_and_no_start_method_behind():
    script = """
        import multiprocessing, threading

        x = graph.Placeholder((), batched=True)
        graph.run(-x, {x: np.ones(3)}, backend="numpy", progress=True)
        print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
    """
    output, errors = finish(start(script))
    assert output.split() == ["1", "None"] and "100%" in errors


def test_limits_are_named(backend):
    with pytest.raises(graph.ShapeError, match="limit is 32"):
        graph.Placeholder((1,) * 33)

    fetches = x = graph.Placeholder()
    expected = 1
    for depth in range(100):
        fetches, expected = ([fetches], [expected]) if depth % 2 else ({0: fetches}, {0: expected})
    assert graph.run(fetches, {x: 1.0}) == expected
    endless = []
    endless.append(endless)
    for deep in ([fetches], endless):
        with pytest.raises(graph.GraphError, match="limit of 100"):
            graph.run(deep, {x: 1.0})

    side = graph.Placeholder((2_000_000,))
    with pytest.raises(graph.BackendError, match="machine's memory"):
        graph.run(graph.Outer(side, side), {side: np.ones(side.shape)})
    with pytest.raises(graph.BackendError, match="machine's memory"):
        graph.run(graph.RandomNormal((), batched=True), n=10**13)


def test_hostile_names_stay_text(backend):
    name = "a\"b'c\nPAYLOAD = 1\r<\\$}{%s\0 名前"
    x, v = graph.Placeholder((2,), True, name=name), graph.Variable((2,), 2.0, name=name + "v")
    y = graph.Exp(x * v, name=name)
    program = graph.compile({name: y}, [name], updates={v: v + 1})
    reports = program.source(), program.explain(), program.profile(np.zeros((1, 2)))
    assert program({name: np.zeros((1, 2))})[name].tolist() == [[1, 1]]
    for report in reports:
        assert not any(line.startswith("PAYLOAD") for line in report.splitlines())


@posix
def test_threads_and_a_fork_may_meet_the_first_compile(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setenv("GRAPHC_CACHE_DIR", "")
    script = """
        import os, sys, threading

        importing, x = threading.Event(), graph.Placeholder()

        class Watcher:
            def find_spec(self, name, *_):
                if name == "graphc.backends.native.support_code":
                    importing.set()

        def work():
            assert graph.compile(x * 2, [x], backend="native")(3) == 6

        sys.meta_path.insert(0, Watcher())
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        importing.wait()
        if (child := os.fork()) == 0:
            work()
            os._exit(0)
        for thread in threads:
            thread.join()
        from graphc.backends.native import support
        print(os.waitpid(child, 0)[1], support._source.cache_info().misses)
    """
    assert finish(start(script))[0].split() == ["0", "1"]


def test_a_broken_llvmlite_is_noticed_though_the_cache_is_warm(monkeypatch, tmp_path):
    package = Path(pytest.importorskip("llvmlite").__file__).parent
    shutil.copytree(package, tmp_path / "llvmlite", ignore=shutil.ignore_patterns("lib*", "tests"))
    monkeypatch.delenv("GRAPHC_BACKEND", raising=False)
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    script = "x = graph.Placeholder(); print(graph.run(-x, {x: 3}), 'native' in graph.backends())"
    assert finish(start(script))[0].split() == ["-3.0", "True"]
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    output, errors = finish(start(script))
    assert output.split() == ["-3.0", "False"]
    assert errors.count("needs the package llvmlite") == 1


def test_without_llvmlite_numpy_takes_over_with_one_warning(monkeypatch):
    monkeypatch.delenv("GRAPHC_BACKEND", raising=False)
    script = """
        import sys, warnings

        assert "llvmlite" not in sys.modules
        sys.modules["llvmlite"] = None
        warnings.simplefilter("always")
        x = graph.Placeholder()
        print(graph.run(graph.Grad(x * x, x), {x: 3}), graph.run(-x, {x: 3}))
        print("native" in graph.backends())
        try:
            graph.run(x, {x: 3}, backend="native")
        except graph.BackendError as error:
            print("llvmlite" in str(error))
    """
    output, errors = finish(start(script))
    assert output.split() == ["6.0", "-3.0", "False", "True"]
    assert errors.count("llvmlite, which did not load") == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a habit of glibc's malloc")
def test_results_that_are_dropped_together_are_not_paged_in_again(monkeypatch):
    pytest.importorskip("llvmlite")
    # Any of these fixes malloc's thresholds, and a Dask cluster leaves one behind.
    for name in [name for name in os.environ if name.startswith("MALLOC_")]:
        monkeypatch.delenv(name)
    output, _ = finish(
        start("""
        import resource
        x, row = graph.Placeholder((100_000,)), np.ones(100_000)
        program, faults = graph.compile(2 * x, backend="native"), []
        for _ in range(12):
            results = [program(row) for _ in range(4)]
            del results
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        print(faults[-1] - faults[1])
        """)
    )
    assert int(output) < 200  # The pages of one result.
