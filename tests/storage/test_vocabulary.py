"""The format names every operation, and goes on reading what version 1 wrote."""

import dataclasses
from pathlib import Path

import numpy as np

from graphc import graph
from graphc.ir import Leaf, Op
from graphc.ops.custom import CustomCall
from graphc.ops.elementwise import TABLE, Elementwise
from graphc.storage.vocabulary import WORDS
from tests.storage.samples import SAMPLES, document_of, leaves

RELEASED = Path(__file__).with_name("format_1.safetensors")
"""Never write it again. It holds the samples, and what each gave with the seed 1."""


def descendants(cls):
    return {cls, *(x for child in cls.__subclasses__() for x in descendants(child))}


def test_every_operation_has_a_word():
    # The private ops of other layers never appear in a user's graph.
    layers = tuple(f"graphc.{layer}." for layer in ("ir", "ops", "transforms", "nn"))
    ours = {cls for cls in descendants(Op) if cls.__module__.startswith(layers)}
    final = {cls for cls in ours if ours.isdisjoint(cls.__subclasses__())}
    keys = {word.key for word in WORDS.values()}
    assert final - keys == {Leaf, CustomCall, Elementwise}
    assert {key for key in keys if isinstance(key, str)} == set(TABLE)


def test_every_field_is_saved():
    for name, word in WORDS.items():
        if isinstance(word.key, type):
            fields = dataclasses.fields(word.key) if dataclasses.is_dataclass(word.key) else ()
            assert {field.name for field in fields} == set(word.parameters), name


def words_in(path):
    return {(x["op"], frozenset(x.get("parameters", ()))) for x in document_of(path)["nodes"]}


def test_the_samples_use_every_word_and_spell_it_as_released(path):
    graph.save(path, [sample(*leaves()) for sample in SAMPLES])
    assert {name for name, _ in words_in(path)} >= set(WORDS)
    assert words_in(path) >= words_in(RELEASED)


def test_the_manual_lists_every_word():
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text()
    words = {*WORDS, *(key for word in WORDS.values() for key in word.parameters)}
    assert {word for word in words if f"`{word}`" not in manual} == set()


def test_the_released_file_still_means_the_same(backend):
    model = graph.load(RELEASED)
    found = graph.run(model.outputs["results"], seed=1, updates=model.updates)
    for result, recorded in zip(found, model.outputs["recorded"], strict=True):
        if recorded is None:
            assert result is None
        else:
            np.testing.assert_allclose(result, recorded.value, rtol=1e-6, atol=1e-12, strict=True)
    assert model.variables["steps"].value == 8
