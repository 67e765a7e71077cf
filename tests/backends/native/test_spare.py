"""Large runs hand the memory for what they save on to the next."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc import graph
from graphc.backends.native import spare


@pytest.fixture
def centring(monkeypatch):
    """A program that saves 800 bytes for each example, and is large from 11 of them on."""
    monkeypatch.setattr(spare, "LEAST_BYTES", 8000)
    monkeypatch.setattr(spare, "_blocks", [])
    x = graph.Placeholder((100,), batched=True)
    program = graph.compile(graph.Tanh(x) - graph.BatchMean(graph.Tanh(x)), [x], backend="native")

    def run(n):
        data = np.random.default_rng(n).standard_normal((n, 100))
        result = program(data)
        np.testing.assert_allclose(result, np.tanh(data) - np.tanh(data).mean(0), atol=1e-14)
        assert result.flags.owndata

    return run


def test_one_block_serves_every_run_that_fits_it(centring):
    centring(10)
    assert not spare._blocks
    centring(50)
    (block,) = spare._blocks
    for n in (50, 11, 3):
        centring(n)
        assert spare._blocks[0] is block
    centring(60)
    assert [x.nbytes for x in spare._blocks] == [48_000]


def test_a_block_beyond_the_limit_is_not_kept(centring, monkeypatch):
    monkeypatch.setattr(spare, "_MOST_BYTES", 20_000)
    centring(50)
    assert not spare._blocks


def test_runs_on_several_threads_never_share_the_block(centring):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(centring, range(1000, 1040)))
    assert len(spare._blocks) == 1
