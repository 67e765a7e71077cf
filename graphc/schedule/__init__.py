"""From a lowered graph to a plan: phases, kernels, fusion, layouts and memory.

This package is internal, and may change in any release.
"""
