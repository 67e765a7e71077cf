"""What a row of the table of operations is, and the cases that it gives."""

import itertools
import warnings
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphc import graph

SIZES = {"a": 3, "b": 4, "c": 2, "d": 5, "h": 7, "w": 6}
EXAMPLES = 5
SEED = 7
TOLERANCES = {"float16": 2e-2, "float32": 2e-5, "float64": 1e-11}


class Input(NamedTuple):
    """How to draw an input. Each character of `axes` is a digit, or a key of `SIZES`."""

    axes: str
    low: float = -3
    high: float = 3
    dtype: str | None = None
    """None is the dtype under test."""
    prepare: Callable = lambda example: example

    def shape(self, sizes):
        return tuple(int(sizes.get(axis, axis)) for axis in self.axes)

    def draw(self, rng, dtype, sizes):
        dtype, shape = np.dtype(self.dtype or dtype), self.shape(sizes)
        if dtype.kind == "f":
            values = rng.uniform(self.low, self.high, shape)
        elif dtype.kind == "b":
            values = rng.integers(2, size=shape)
        else:
            low = np.ceil(self.low if dtype.kind == "i" else max(self.low, 0))
            values = rng.integers(low, np.floor(self.high), shape, endpoint=True)
        return np.asarray(self.prepare(values)).astype(dtype)


class Row(NamedTuple):
    """One use of a public operation."""

    name: str
    """The constructor's name, then any words that tell its rows apart."""
    build: Callable
    reference: Callable | None
    """The value for one example, by NumPy or SciPy. None for a random draw."""
    inputs: tuple[Input, ...]
    kinds: str = "fiu"
    """The kinds of dtype that it takes."""
    batches: tuple[bool, ...] | None = None
    """Set where the operation acts on the batch: its inputs' only mix. `reference` sees it all."""
    differentiable: bool = True

    @property
    def operation(self):
        return self.name.split()[0]

    @property
    def mixes(self):
        """Each choice of the inputs that are batched."""
        if self.batches is not None:
            return [self.batches]
        return list(itertools.product((False, True), repeat=len(self.inputs)))

    def case(self, dtype="float64", mix=None, **sizes):
        """By default the first input is batched, and the others are not."""
        mix = mix or self.batches or tuple(i == 0 for i in range(len(self.inputs)))
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        feeds = {}
        for position, (spec, batched) in enumerate(zip(self.inputs, mix)):
            examples = [spec.draw(rng, dtype, SIZES | sizes) for _ in range(EXAMPLES)]
            first = examples[0]
            node = graph.Placeholder(first.shape, batched, first.dtype, name=f"x{position}")
            feeds[node] = np.stack(examples) if batched else first
        return Case(self, feeds)


class Case:
    """A row on drawn inputs: running `output` on `feeds`, with `seed=SEED`, gives `expected()`."""

    def __init__(self, row, feeds):
        self.row, self.feeds = row, feeds
        self.output = row.build(*feeds)

    def __repr__(self):
        return f"{self.row.name} of {list(self.feeds)}"

    def expected(self):
        """Computed in float64, and rounded to the dtype that the reference gives."""
        if self.row.reference is None:  # A draw must not depend on the back end.
            return graph.run(self.output, self.feeds, seed=SEED, backend="numpy")
        arrays = list(self.feeds.values())
        wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return self._by_example(wide).astype(self._by_example(arrays).dtype)

    def check(self, result):
        """Asserts that `result` has the expected shape, dtype and values."""
        expected, result = np.asarray(self.expected()), np.asarray(result)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), self
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(result, expected, err_msg=repr(self))
            return
        tolerance = TOLERANCES[expected.dtype.name]
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=repr(self))

    def _by_example(self, arrays):
        if self.row.batches is not None or not any(x.batched for x in self.feeds):
            return np.asarray(self.row.reference(*arrays))
        columns = [x if node.batched else [x] * EXAMPLES for node, x in zip(self.feeds, arrays)]
        return np.stack([self.row.reference(*example) for example in zip(*columns)])
