"""Imported models have a real batch axis, and agree with ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

from graphc import graph
from graphc import onnx as graphc_onnx
from tests.onnx.models import (
    assert_imports,
    assert_same,
    convnet,
    normal,
    padded_tokens,
    parse,
    reference,
    transformer,
)


def test_a_transformer_comes_in_with_a_real_batch(backend):
    model = transformer()
    loaded = assert_imports(model, padded_tokens(3, 5), shapes={"ids": (5,), "mask": (5,)})
    y = loaded.outputs["y"]
    assert (y.shape, y.batched, loaded.nodes["attention"].shape) == ((5, 8), True, (2, 5, 5))
    assert set(loaded.variables) == {tensor.name for tensor in model.graph.initializer}
    assert loaded.updates == {}
    # Chunks of one give the same, so no example sees another.
    feeds = padded_tokens(4, 5)
    assert_same(graph.run(loaded.outputs, feeds, batch_size=1), reference(model, feeds))


def test_gradients_reach_weights_and_inner_values(backend):
    model, feeds = transformer(), padded_tokens(2, 4)
    loaded = graphc_onnx.load(model, {"ids": (4,)})
    loss = graph.ReduceSum(graph.Sin(loaded.outputs["y"]))
    by_words, by_embedded = graph.run(
        list(graph.Grad(loss, [loaded.variables["words"], loaded.nodes["embedded"]])), feeds
    )
    scattered = np.zeros_like(by_words)
    np.add.at(scattered, feeds["ids"], by_embedded)
    np.testing.assert_allclose(by_words, scattered, atol=1e-5)

    (words,) = (tensor for tensor in model.graph.initializer if tensor.name == "words")
    direction, losses = normal(11, 8, seed=9), []
    for step in (1e-3, -1e-3):
        words.raw_data = (loaded.variables["words"].value + step * direction).tobytes()
        losses.append(np.sin(reference(model, feeds)["y"].astype(float)).sum())
    assert (by_words * direction).sum() == pytest.approx((losses[0] - losses[1]) / 2e-3, rel=1e-2)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_convolutional_network(backend, frozen):
    loaded = assert_imports(convnet(), {"x": normal(3, 3, 9, 8)}, frozen=frozen)
    trainable = {name for name, variable in loaded.variables.items() if variable.trainable}
    assert trainable == (set() if frozen else {"filters", "depthwise", "shift", "gain", "w"})
    assert loaded.nodes["c"].shape == (4, 9, 8)


def test_a_model_for_one_example_stays_so_unless_asked(backend):
    loaded = assert_imports(convnet(1), {"x": normal(1, 3, 9, 8)})
    assert (loaded.outputs["y"].shape, loaded.outputs["y"].batched) == ((1, 5), False)
    images = normal(3, 3, 9, 8)
    loaded = graphc_onnx.load(convnet(1), batched=True)
    assert_same(graph.run(loaded.outputs, {"x": images}), reference(convnet(), {"x": images}))


def test_a_model_for_one_example_runs_on_each_whatever_it_does_to_that_axis(backend):
    model = parse(
        """(float[1, 2, 3] x) => (float[1, 9] y, float z) {
            tokens = Concat<axis = 1>(token, x)
            flat = Reshape(tokens, row)
            z = ReduceMean<keepdims = 0>(flat)
            bare = Squeeze(flat)
            centred = Sub(bare, z)
            y = Reshape(centred, row)
        }""",
        token=normal(1, 1, 3),
        row=[1, 9],
    )
    xs = normal(4, 2, 3)
    each = [reference(model, {"x": x[None]}) for x in xs]
    expected = {"y": np.concatenate([r["y"] for r in each]), "z": np.stack([r["z"] for r in each])}
    assert_same(graph.run(graphc_onnx.load(model, batched=True).outputs, {"x": xs}), expected)


def test_batched_false_takes_whole_shapes(backend):
    loaded = assert_imports(
        transformer(), padded_tokens(2, 3), shapes={"ids": (2, 3)}, batched=False
    )
    assert (loaded.outputs["y"].shape, loaded.outputs["y"].batched) == ((2, 3, 8), False)


@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (11, "y = PRelu(x, w)", lambda x, w: np.where(x < 0, x * w, x)),
        (6, "y = PRelu(x, w)", lambda x, w: np.where(x < 0, x * w[:, None], x)),
        (6, "y = Dropout<is_test = 1>(x)", lambda x, w: x),
        (
            6,
            "y = BatchNormalization<is_test = 1>(x, w, w, w, w)",
            lambda x, w: (x - w[:, None]) * np.sqrt(w[:, None]) + w[:, None],
        ),
        (4, "y = Reshape<shape = [0, 9]>(x)", lambda x, w: x.reshape(-1, 9)),
        (3, "y = Concat(x, x)", lambda x, w: np.concatenate([x, x], 1)),
    ],
)
def test_the_forms_of_old_opsets(opset, nodes, expected, backend):
    x, w = normal(2, 3, 3), np.float32([1, 2, 3])
    model = parse(f"(float[n, 3, 3] x) => (float[] y) {{ {nodes} }}", opset, w=w)
    result = graph.run(graphc_onnx.load(model).outputs["y"], {"x": x})
    np.testing.assert_allclose(result, expected(x, w), 1e-4, 1e-4)


def test_an_old_dropout_trains_unless_it_is_told_otherwise(backend):
    model = parse("(float[200] x) => (float[200] y) { y = Dropout(x) }", 6)
    assert set(graph.run(graphc_onnx.load(model).outputs["y"], {"x": np.ones(200)})) == {0, 2}


INTEGERS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "rest": [-1],
    "far": [2**63 - 1],
    "first": 0,
    "next": 1,
}

BATCH_PATTERNS = {
    "time first, merged with the batch": """
        t = Transpose<perm = [1, 0, 2]>(x)
        shape = Shape(t)
        six = Constant<value_ints = [-1, 6]>()
        rows = Reshape(t, six)
        r = Gemm(rows, w)
        back = Reshape(r, shape)
        y = Transpose<perm = [1, 0, 2]>(back)""",
    "heads merged with the batch": """
        n = Shape<end = 1>(x)
        heads = Mul(n, two)
        tail = Constant<value_ints = [4, 3]>()
        shape = Concat<axis = 0>(heads, tail)
        h = Reshape(x, shape)
        ht = Transpose<perm = [0, 2, 1]>(h)
        s = MatMul(h, ht)
        p = Softmax(s)
        count = Shape<end = 1>(p)
        again = Div(count, two)
        out = Concat<axis = 0>(again, rest)
        y = Reshape(p, out)""",
    "a class token for each example": """
        n = Shape<end = 1>(x)
        shape = Concat<axis = 0>(n, one, one)
        row = Slice(w, zero, one)
        token = Expand(row, shape)
        y = Concat<axis = 1>(token, x)""",
    "a tiled token": """
        n = Shape<end = 1>(x)
        counts = Concat<axis = 0>(n, two, one)
        row = Slice(w, zero, one)
        token = Unsqueeze(row, zero)
        tokens = Tile(token, counts)
        y = Concat<axis = 1>(x, tokens)""",
    "a constant for each example": """
        shape = Shape(x)
        y = ConstantOfShape(shape)""",
    "the batch size as a number": """
        size = Size(x)
        count = Cast<to = 1>(size)
        y = Div(x, count)""",
    "each example's position": """
        shape = Shape(x)
        n = Gather(shape, first)
        i = Range(first, n, next)
        y = Cast<to = 1>(i)""",
    "statistics of the batch": """
        mean = ReduceMean(x, zero)
        top = ReduceMax(x)
        s = Sub(x, mean)
        y = Div(s, top)""",
    "a product over the batch": """
        f = Flatten(x)
        y = Gemm<transA = 1>(f, f)""",
    "a matrix on the left": """
        t = Transpose<perm = [0, 2, 1]>(x)
        y = MatMul(w, t)""",
    "einsum": 'y = Einsum<equation = "...ij,...kj,jl">(x, x, w)',
    "an open slice of the batch": """
        axes = Constant<value_ints = [0, 2]>()
        starts = Constant<value_ints = [0, 1]>()
        ends = Concat<axis = 0>(far, rest)
        y = Slice(x, starts, ends, axes)""",
    "splits and pads": """
        a, b = Split<axis = 2, num_outputs = 2>(x)
        pads = Constant<value_ints = [0, 2, -1, 0, 1, 2]>()
        c = Mul(a, b)
        y = Pad<mode = "edge">(c, pads)""",
    "choosing": """
        values, indices = TopK(x, two)
        picked = GatherElements<axis = 2>(x, indices)
        y = ScatterElements<axis = 2, reduction = "mul">(x, indices, picked)""",
    "looking up within each example": """
        best = ArgMax<axis = 1>(x)
        column = Transpose<perm = [0, 2, 1]>(best)
        y = GatherND<batch_dims = 1>(x, column)""",
    "one-hot": """
        best = ArgMin<axis = 2, keepdims = 0>(x)
        values = Constant<value_floats = [1.0, 5.0]>()
        depth = Constant<value_int = 6>()
        y = OneHot<axis = 1>(best, depth, values)""",
    "a sequence of one dimension": """
        k = Constant<value_ints = [4, 3, 3]>()
        f = Reshape(w, k)
        up = ConvTranspose<strides = [2], pads = [1, 0]>(x, f)
        down = Conv<dilations = [2]>(up, f)
        y = MaxPool<kernel_shape = [2]>(down)""",
    "images": """
        k = Constant<value_ints = [0, 4, 2, 3]>()
        image = Reshape(x, k)
        big = DepthToSpace<blocksize = 2>(image)
        lead = Shape<end = 2>(big)
        tail = Constant<value_ints = [7, 5]>()
        sizes = Concat<axis = 0>(lead, tail)
        y = Resize<mode = "linear">(big, "", "", sizes)""",
    "positions of maxima": """
        k = Constant<value_ints = [0, 2, 4, 3]>()
        image = Reshape(x, k)
        m, at = MaxPool<kernel_shape = [2, 2]>(image)
        y = Cast<to = 1>(at)""",
    "functions that ONNX defines": """
        gain = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>()
        e = Elu(x)
        h = HardSwish(e)
        y = InstanceNormalization(h, gain, gain)""",
    "a branch on the data": """
        total = ReduceSum<keepdims = 0>(x)
        nought = Constant<value_float = 0.0>()
        c = Less(total, nought)
        y = If(c) <then_branch = a () => (float[n, 4, 6] r) { r = Neg(x) },
            else_branch = b () => (float[n, 4, 6] s) { s = Exp(x) }>""",
    "a loop that stops early": """
        steps = Constant<value_int = 9>()
        yes = Constant<value = bool {1}>()
        y = Loop(steps, yes, x) <body = b (int64 i, bool c, float[] h) => (bool go, float[] r) {
            r = Sin(h)
            go = LessOrEqual(i, next) }>""",
}


@pytest.mark.parametrize("pattern", BATCH_PATTERNS)
def test_the_batch_is_followed_through(pattern, backend):
    model = parse(
        f"(float[n, 4, 6] x) => (float[] y) {{ {BATCH_PATTERNS[pattern]} }}",
        w=normal(6, 6),
        **INTEGERS,
    )
    assert_imports(model, {"x": normal(3, 4, 6)})


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_in_both_directions_over_padded_sequences(operator, gates, backend):
    options = 'direction = "bidirectional", hidden_size = 2, clip = 1.0'
    options += ", linear_before_reset = 1" * (operator == "GRU")
    model = parse(
        f"""(float[n, 5, 3] x, int32[n] lengths) => (float[] y, float[] h) {{
            t = Transpose<perm = [1, 0, 2]>(x)
            n = Shape<end = 1>(x)
            shape = Concat<axis = 0>(two, n, two)
            start = ConstantOfShape<value = float[1] {{0.5}}>(shape)
            all, last = {operator}<{options}>(t, w, r, b, lengths, start)
            y = Transpose<perm = [2, 0, 1, 3]>(all)
            h = Transpose<perm = [1, 0, 2]>(last)
        }}""",
        w=normal(2, 2 * gates, 3),
        r=normal(2, 2 * gates, 2),
        b=normal(2, 4 * gates),
        two=[2],
    )
    assert_imports(model, {"x": normal(3, 5, 3), "lengths": np.array([5, 2, 1], np.int32)})


@pytest.mark.parametrize(
    "node",
    [
        "y = Softmax<axis = 1>(x)",
        "y = Clip<min = -0.5>(x)",
        "y = Pad<pads = [0, 1, 0, 0, 0, 2], value = 3.0>(x)",
        "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)",
        "u = Unsqueeze<axes = [3, 1]>(x)  y = Squeeze<axes = [1]>(u)",
        "a, y = Split<axis = 1, split = [1, 3]>(x)",
        "y, at = TopK<k = 2>(x)",
        "y = ReduceL2<axes = [1]>(x)",
        "scales = Constant<value = float[3] {1, 1, 2}>()  y = Upsample(x, scales)",
        "y = Dropout<ratio = 0.3>(x)",
    ],
)
def test_operators_mean_what_they_did_at_the_models_opset(node, backend):
    assert_imports(
        parse(f"(float[n, 4, 6] x) => (float[] y) {{ {node} }}", 9), {"x": normal(2, 4, 6)}
    )


def test_a_models_own_functions_are_expanded(backend):
    functions = """
        <domain: "local", opset_import: ["": 18]>
        Leak<slope: float = 0.5>(a, limit) => (b) {
            c = LeakyRelu<alpha: float = @slope>(a)
            b = Clip(c, limit)
        }
    """
    model = parse(
        """(float[n, 3] x) => (float[] y) {
            h = local.Leak<slope = 0.25>(x)
            y = local.Leak(h, floor)
        }""",
        functions=functions,
        floor=np.float32(-0.25),
    )
    y = graph.run(graphc_onnx.load(model).outputs["y"], {"x": [[-1, -8, 3]]})
    np.testing.assert_array_equal(y, [[-0.125, -0.25, 3]])


def test_settings_are_not_trained():
    model = parse(
        "(float[n] x) => (float[n] y) { p = Pow(x, exponent)  y = Add(p, epsilon) }",
        exponent=np.float32(2),
        epsilon=np.float32(1e-5),
    )
    model.graph.input.append(helper.make_tensor_value_info("epsilon", 1, []))
    loaded = graphc_onnx.load(model)
    assert {name: x.trainable for name, x in loaded.variables.items()} == {"epsilon": False}
    assert list(loaded.placeholders) == ["x"]


def test_an_imported_model_saves_and_loads(tmp_path, backend):
    model, feeds = transformer(), padded_tokens(2, 3)
    graph.save(tmp_path / "model", graphc_onnx.load(model, {"ids": (3,)}).outputs)
    assert_same(graph.run(graph.load(tmp_path / "model").outputs, feeds), reference(model, feeds))
