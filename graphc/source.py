"""Positions in the user's code, for errors, listings and profiles. This module is internal."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy as np

# NumPy's and SciPy's frames lie between the user's and ours when their functions get a node.
_NUMPY = os.path.dirname(np.__file__)
_SCIPY = os.path.join(os.path.dirname(_NUMPY), "scipy")
_LIBRARIES = tuple(folder + os.sep for folder in (os.path.dirname(__file__), _NUMPY, _SCIPY))


class Source(NamedTuple):
    """A line of a file."""

    file: str
    line: int

    @property
    def text(self) -> str:
        """The code on the line, or nothing if the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    @property
    def place(self) -> str:
        """The short form, such as `train.py:14`."""
        return f"{os.path.basename(self.file)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}    {self.text}".rstrip()


def caller() -> Source | None:
    """The innermost line on the stack that is the user's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and not file.endswith(("contextlib.py", "functools.py")):
            return Source(file, frame.f_lineno)
        frame = frame.f_back
    return None
