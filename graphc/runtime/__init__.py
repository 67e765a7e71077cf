"""Runs graphs: checks feeds, keeps programs, and cuts batches that are too large."""

from graphc.runtime.program import Program, compile
from graphc.runtime.running import run

__all__ = ["Program", "compile", "run"]
