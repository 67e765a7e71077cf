import sys

import numpy as np
import pytest

from tests.caps import capped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


def test_an_endless_loop_is_stopped():
    with pytest.raises(AssertionError, match="seed 3: TookTooLong"), capped("seed 3", 0.01):
        while True:
            pass


def test_memory_is_limited_only_inside():
    with pytest.raises(AssertionError, match="MemoryError"), capped("seed 3", nbytes=1 << 24):
        np.empty(1 << 29, np.uint8)
    assert np.empty(1 << 29, np.uint8).size
