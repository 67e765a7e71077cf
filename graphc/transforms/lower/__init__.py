"""From the user's graph to the primitives that every back end runs, in a normal form."""

from graphc.transforms.lower.lowering import Lowering, lower, normalize

__all__ = ["Lowering", "lower", "normalize"]
