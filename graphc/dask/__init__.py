"""Runs a graph on Dask arrays: one task for each chunk and phase, and trees for the reductions."""

try:
    from graphc.dask.running import run
except ImportError as error:
    raise ImportError('graphc.dask needs the package dask: pip install "dask[array]"') from error

__all__ = ["run"]
