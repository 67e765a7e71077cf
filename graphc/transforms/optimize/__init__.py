"""Algebra on a lowered computation, for the back ends that generate code."""

from graphc.transforms.optimize.stages import optimize

__all__ = ["optimize"]
