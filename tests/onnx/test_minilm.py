"""A published sentence encoder. These tests skip where it cannot be downloaded."""

import numpy as np
import onnx
import pytest

from graphc import graph
from graphc import onnx as graphc_onnx
from tests.onnx.models import reference

hub = pytest.importorskip("huggingface_hub")

from benchmarks.systems import Graphc, OnnxRuntime  # noqa: E402
from benchmarks.workload import Case  # noqa: E402
from examples import minilm  # noqa: E402


@pytest.fixture(scope="module")
def path():
    try:
        hub.hf_hub_download(minilm.REPOSITORY, "tokenizer.json")
        return hub.hf_hub_download(minilm.REPOSITORY, "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def test_it_matches_onnx_runtime_on_a_padded_batch(path, backend):
    _, feeds = minilm.tokenize(["Hello", "A graph describes one example", "Is it batched?"])
    assert not feeds["attention_mask"].all()
    model = graphc_onnx.load(path, {"input_ids": feeds["input_ids"].shape[1:]})
    states = model.outputs["last_hidden_state"]
    assert states.batched
    expected = reference(path, feeds)["last_hidden_state"]
    np.testing.assert_allclose(graph.run(states, feeds), expected, rtol=0, atol=1e-4)


def test_the_examples_effects_match_differences_in_onnx_runtime(path, capsys):
    sentences = ["my dog barked today", "A puppy is making noise"]
    value, ranking = minilm.main(*sentences)
    token, effect = ranking[0]
    assert f"{effect:+8.4f}  {token}" in capsys.readouterr().out

    (tokens, _), feeds = minilm.tokenize(sentences)
    model = onnx.load(path)
    (table,) = (x for x in model.graph.initializer if "word_embeddings" in x.name)
    original, similarities = onnx.numpy_helper.to_array(table), []
    for scale in (1.02, 0.98):
        scaled = original.copy()
        scaled[feeds["input_ids"][0, tokens.index(token)]] *= scale
        table.raw_data = scaled.tobytes()
        states = reference(model, feeds)["last_hidden_state"].astype(float)
        a, b = np.einsum("nt,ntd->nd", feeds["attention_mask"], states)
        similarities.append(a @ b / np.sqrt((a @ a) * (b @ b)))
    assert value == pytest.approx(np.mean(similarities), abs=1e-3)
    assert effect == pytest.approx((similarities[0] - similarities[1]) / 0.04, rel=0.02)


def test_the_benchmark_compares_like_with_like(path):
    case = Case("minilm", {"batch": 2, "length": 6})
    ours, theirs = (system.build(case, case.data()) for system in (Graphc(), OnnxRuntime()))
    np.testing.assert_allclose(ours.function(*ours.args), theirs.function(*theirs.args), atol=1e-4)
