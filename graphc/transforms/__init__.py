"""Graph to graph.

`derivatives`, `lower` and `optimize` are the three stages of a graph's way to a back end, and
`scan` builds loops. The other files serve several of those: tables of rewrites, the forms that they
match, the stabilisers, vectorising, and a loop taken apart.

This package is internal, and may change in any release.
"""
