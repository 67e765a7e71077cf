"""The base of the operations that leave generated code."""

from __future__ import annotations

from graphc.ir import Op


class HostOp(Op):
    """Every back end calls its `evaluate`, on any number of examples at a time.

    It may have several results, which `Output` nodes read.
    """
