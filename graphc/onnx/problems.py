"""Gathers what is wrong with a model, so that one error can list it all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from graphc.errors import FormatError, GraphError
from graphc.onnx.values import MixesExamples

# What a converter, or ONNX itself, raises on attributes or shapes that the specification forbids.
_MALFORMED = (
    InferenceError,
    ValidationError,
    ArithmeticError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)

_BATCH_ADVICE = (
    "To run the model once for each example, pass batched=True, and whole shapes that start with 1 "
    "in shapes=. To do without a batch, pass batched=False and whole shapes."
)


class Abandoned(Exception):
    """A node cannot be converted, because one that it needs could not."""


class Problems:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}
        self._damaged = False
        self._mixes = False

    def add(self, kind: str, name: str, reason: str) -> None:
        self._names.setdefault((kind, reason), []).append(name)

    @contextmanager
    def of(self, kind: str, name: str) -> Iterator[None]:
        """Notes what the block raises as a problem of one part of the model, and goes on."""
        try:
            yield
        except Abandoned:
            pass
        except GraphError as error:
            self._damaged |= isinstance(error, FormatError)
            self._mixes |= isinstance(error, MixesExamples)
            self.add(kind, name, error.args[0])
        except _MALFORMED as error:
            self._damaged = True
            self.add(kind, name, f"its attributes and shapes do not fit ({error})")

    def raise_any(self) -> None:
        if not self._names:
            return
        lines = ["The ONNX model cannot be imported:"]
        for (kind, reason), (first, *others) in self._names.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"  - {kind} ({first!r}{more}): {reason}")
        if self._mixes:
            lines.append(_BATCH_ADVICE)
        raise (FormatError if self._damaged else GraphError)("\n".join(lines))
