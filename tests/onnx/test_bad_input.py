"""What cannot be imported is refused with a GraphError that says why."""

import numpy as np
import onnx
import pytest

from graphc import graph
from graphc import onnx as graphc_onnx
from tests.caps import capped
from tests.onnx.models import assert_same, convnet, normal, parse, reference, transformer
from tests.onnx.test_load import INTEGERS


def refusal(model, kind=graph.GraphError, **options):
    with pytest.raises(kind) as caught:
        graphc_onnx.load(model, **options)
    return str(caught.value)


def test_one_error_lists_every_operator_attribute_and_type():
    message = refusal(
        parse("""(float[2] x, string[1] text, bool c) => (float[2] y) {
            a = NonZero(x)
            b = NonZero(a)
            d = local.Mystery(b)
            e = Cast<to = 16>(d)
            f = Pad<mode = "spiral">(e, a)
            g = Relu<gain = 2>(f)
            y = If(g) <then_branch = p () => (float[2] r) { r = Unique(x) },
                       else_branch = q () => (float[2] s) { s = Neg(x) }>
        }""")
    )
    for part in (
        "NonZero ('a' and 1 more)",
        "local.Mystery",
        "bfloat16",
        "spiral",
        "gain",
        "Unique",
        "string",
    ):
        assert part in message


def test_an_open_axis_shows_the_shapes_to_pass():
    assert "shapes={'ids': (length,), 'mask': (length,)}" in refusal(transformer())
    assert "shapes={'ids': (batch, length), " in refusal(transformer(), batched=False)


def test_wrong_shapes_are_named():
    assert "inputs are ['ids', 'mask']" in refusal(
        transformer(), graph.ShapeError, shapes={"id": (3,)}
    )
    assert "(batch, 3, 9, 8)" in refusal(convnet(), graph.ShapeError, shapes={"x": (3, 9, 9)})
    assert "must map" in refusal(convnet(), graph.ShapeError, shapes=(3, 9, 8))
    assert "of length 1" in refusal(convnet(2), graph.ShapeError, batched=True)
    assert "True or False" in refusal(convnet(), graph.BatchError, batched="rows")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis = 0>(x)",
        "y = Concat<axis = 0>(x, x)",
        "y = Gather(x, first)",
        "y = Slice(x, zero, one)",
        "y = CumSum(x, first)",
        "t = Transpose(x)  y = MatMul(x, t)",
        "y = Add(x, w)",
        "shape = Constant<value_ints = [3, -1]>()  y = Reshape(x, shape)",
        "shape = Constant<value_ints = [1, 4]>()  y = Reshape(x, shape)",
        "n = Shape<end = 1>(x)  more = Add(n, one)  y = ConstantOfShape(more)",
        "n = Shape<end = 1>(x)  few = Min(n, two)  y = ConstantOfShape(few)",
        # Its values at 1 and at 2 are those of n itself.
        "n = Shape<end = 1>(x)  three = Add(one, two)  r = Mod(n, three)  y = ConstantOfShape(r)",
    ],
)
def test_what_mixes_examples_is_refused_with_a_way_out(nodes):
    message = refusal(
        parse(f"(float[n, 4] x) => (float[] y) {{ {nodes} }}", w=normal(4, 4), **INTEGERS)
    )
    assert "batched=False" in message


def test_a_shape_from_an_input_is_refused():
    model = parse("(float[4] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")
    assert "the values of the input 'shape'" in refusal(model)


DOUBLING = """(float[2] x) => (float[] y) {{
    last = Loop(count, go, {start}) <body = step (int64 i, bool c, float[2] old)
        => (bool d, float[2] new) {{ d = Identity(c)  new = Add(old, old) }}>
    sizes = Cast<to = 7>(last)
    y = Expand(x, sizes)
}}"""


def test_a_while_loop_is_refused():
    model = parse(DOUBLING.format(start="x"), count=2**63 - 1, go=True)
    assert "no trip count" in refusal(model)


def test_a_long_loop_is_not_run_for_a_shape():
    model = parse(DOUBLING.format(start="w"), count=10**7, go=True, w=normal(2))
    with capped("the loop"):
        assert "is computed from more than" in refusal(model)


def test_an_opset_that_onnx_does_not_know():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }", onnx.defs.onnx_opset_version() + 1)
    assert "upgrade" in refusal(model)


def test_a_split_has_as_many_parts_as_outputs():
    model = parse(f"(float[{2**40}] x) => (float[] y) {{ y, z = Split<num_outputs = {2**40}>(x) }}")
    with capped("the split"):
        assert "it has 2 outputs" in refusal(model)


def test_a_negative_depth():
    model = parse("(int64[2] x) => (float[] y) { y = OneHot(x, depth, w) }", depth=-1, w=normal(2))
    assert "its depth is -1" in refusal(model)


def test_a_function_that_calls_itself():
    function = (
        '<domain: "local", opset_import: ["local": 1]> Again(a) => (b) { b = local.Again(a) }'
    )
    model = parse("(float[1] x) => (float[1] y) { y = local.Again(x) }", functions=function)
    assert "calls itself" in refusal(model, graph.FormatError)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-99], lambda data: b"\x89PNG\r\n"]
)
def test_a_damaged_file(tmp_path, damage):
    path = tmp_path / "model.onnx"
    path.write_bytes(damage(convnet().SerializeToString()))
    assert "model.onnx is damaged" in refusal(path, graph.FormatError)


def test_a_damaged_graph():
    model = convnet()
    model.graph.initializer[0].raw_data = b"short"
    model.graph.node[2].input[0] = "nowhere"
    message = refusal(model, graph.FormatError)
    assert "'filters' cannot be read" in message and "'nowhere'" in message


@pytest.fixture
def split_model(tmp_path):
    """A model in a folder of its own, with its weights in a second file."""
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(convnet(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read(split_model, backend):
    feeds = {"x": normal(2, 3, 9, 8)}
    assert_same(
        graph.run(graphc_onnx.load(split_model).outputs, feeds), reference(convnet(), feeds)
    )


def test_external_data_in_a_cache_of_links_is_read(split_model, tmp_path):
    for name in ("model.onnx", "weights"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(split_model.parent / name)
    loaded = graphc_onnx.load(tmp_path / "snapshot" / "model.onnx")
    np.testing.assert_array_equal(loaded.variables["w"].value, normal(5, 4))


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(split_model, tmp_path, how):
    outside = (split_model.parent / "weights").rename(tmp_path / "weights")
    if how == "link":
        (split_model.parent / "weights").symlink_to(outside)
    else:
        relocate(split_model, location="../weights" if how == "relative" else str(outside))
    assert "outside the model's folder" in refusal(split_model, graph.FormatError)


def test_external_data_that_is_short_missing_or_has_no_folder(split_model):
    assert "pass that file's path" in refusal(onnx.load(split_model, load_external_data=False))
    relocate(split_model, offset="999999")
    assert "at offset 999999" in refusal(split_model, graph.FormatError)
    relocate(split_model, location="gone")
    assert "no such file" in refusal(split_model, graph.FormatError)
