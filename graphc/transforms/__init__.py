"""Graph to graph: derivatives, vectorising, stabilising and lowering.

This package is internal, and may change in any release.
"""
