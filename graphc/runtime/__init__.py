"""Runs graphs: checks feeds, keeps programs, and cuts batches that are too large.

This package is internal, and may change in any release.
"""

from graphc.runtime.minibatches import batches
from graphc.runtime.program import Program, compile
from graphc.runtime.running import run, run_chunks

__all__ = ["Program", "batches", "compile", "run", "run_chunks"]
