"""A record behaves as a frozen dataclass does."""

import copy
import dataclasses

import pytest

from graphc.ir.record import record


@record
class Base:
    a: int


@record
class Pair(Base):
    b: str = "b"


def test_fields_come_by_position_name_or_default():
    assert Pair(1) == Pair(1, "b") == Pair(b="b", a=1) == dataclasses.replace(Pair(2), a=1)
    assert repr(Pair(1)) == "Pair(a=1, b='b')"


def test_records_are_equal_by_class_and_fields():
    assert len({Pair(1), copy.deepcopy(Pair(1)), Pair(1, "c"), Base(1)}) == 3


@pytest.mark.parametrize(
    ("given", "named"), [((), {}), ((1, "b", 3), {}), ((1,), {"a": 1}), ((1,), {"c": 1})]
)
def test_wrong_arguments_are_refused(given, named):
    with pytest.raises(TypeError, match=r"Pair takes each of \(a, b\) once"):
        Pair(*given, **named)


def test_a_record_cannot_change():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Pair(1).a = 2
