"""Annotations for the fields of an op. A saved file is checked against them when it is loaded."""

from typing import Annotated, TypeAlias

Size: TypeAlias = Annotated[int, range(2**63)]
Positive: TypeAlias = Annotated[int, range(1, 2**63)]
Bits: TypeAlias = Annotated[int, range(2**64)]
Finite: TypeAlias = Annotated[float, "neither NaN nor infinite"]
Axis: TypeAlias = Annotated[int, "an axis of the first input, counted from the front"]
DistinctAxes: TypeAlias = Annotated[tuple[Axis, ...], "none of them twice"]
SortedAxes: TypeAlias = Annotated[DistinctAxes, "in rising order"]
