"""The exceptions that graphc raises."""

from __future__ import annotations

from graphc.source import Source, caller

__all__ = [
    "BackendError",
    "BatchError",
    "BoundsError",
    "DTypeError",
    "FeedError",
    "FormatError",
    "GraphError",
    "NonFiniteError",
    "ShapeError",
]


class GraphError(Exception):
    """The base of graphc's errors.

    `source` is the line that built the node at fault. Without one, the message ends with the
    user's line that is running.
    """

    def __init__(self, message: str, source: Source | None = None) -> None:
        super().__init__(message)
        self.source = source or caller()
        self._label = "built at" if source else "at"

    def __str__(self) -> str:
        place = f"\n  {self._label} {self.source}" if self.source else ""
        return f"{self.args[0]}{place}"


class ShapeError(GraphError, ValueError):
    """Shapes or axes do not fit an operation."""


class FeedError(GraphError, ValueError):
    """A feed is missing, or does not fit its Placeholder."""


class BatchError(GraphError, ValueError):
    """Batches are mixed, or an operation needs a batch that is not there."""


class FormatError(GraphError, ValueError):
    """A file is damaged, foreign or too new."""


class DTypeError(GraphError, TypeError):
    """A dtype is not supported, or does not fit an operation."""


class BoundsError(GraphError, IndexError):
    """An index is out of range."""


class BackendError(GraphError):
    """A back end cannot run here, or cannot run this program."""


class NonFiniteError(GraphError):
    """A node made a NaN or an infinity from finite inputs."""
