"""The format names every operation, and goes on reading what version 1 wrote."""

import re
from pathlib import Path

import numpy as np

from graphc import graph
from graphc.ir import Leaf, Op
from graphc.ops.custom import CustomCall
from graphc.ops.elementwise import TABLE, Elementwise
from graphc.storage.vocabulary import WORDS
from graphc.transforms.loops import Results
from tests.ops.table import ROWS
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
    assert final - keys == {Leaf, CustomCall, Elementwise, Results}
    assert {key for key in keys if isinstance(key, str)} == set(TABLE)


def words_in(path):
    return {(x["op"], frozenset(x.get("parameters", ()))) for x in document_of(path)["nodes"]}


def test_the_samples_and_the_table_use_every_word_and_spell_it_as_released(path):
    graph.save(path, [sample(*leaves()) for sample in SAMPLES])
    assert words_in(path) >= words_in(RELEASED)
    used = {name for name, _ in words_in(path)}
    outputs = [row.case("float64" if "f" in row.kinds else "int64").output for row in ROWS]
    graph.save(path, outputs)
    assert used | {name for name, _ in words_in(path)} >= set(WORDS)
    assert [y.type for y in graph.load(path).outputs] == [y.type for y in outputs]


def test_the_manual_lists_every_word_beside_its_parameters():
    manual = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    table = [set(re.findall(r"`(\w+)`", line)) for line in manual.splitlines() if line[:3] == "| `"]
    for name, word in WORDS.items():
        assert any({name, *word.parameters} <= row for row in table), name


def test_the_released_file_still_means_the_same(backend):
    model = graph.load(RELEASED)
    found = graph.run(model.outputs["results"], seed=1, updates=model.updates)
    for result, recorded in zip(found, model.outputs["recorded"], strict=True):
        if recorded is None:
            assert result is None
        else:
            np.testing.assert_allclose(result, recorded.value, rtol=1e-6, atol=1e-12, strict=True)
    assert model.variables["steps"].value == 8
