"""Small models for the tests, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from graphc import graph
from graphc import onnx as graphc_onnx


def parse(text, opset=18, functions="", **weights):
    """A model from a graph in ONNX's text form. Keywords become initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model {text} {functions}")
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def reference(model, feeds):
    """ONNX Runtime's outputs, by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {name: np.asarray(x) for name, x in feeds.items()})))


def assert_same(results, expected, tolerance=1e-5):
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        result = np.asarray(results[name])
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                result, wanted, tolerance, tolerance, err_msg=name, strict=True
            )
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=name, strict=True)


def assert_imports(model, feeds, tolerance=1e-5, **options):
    """The imported model gives what ONNX Runtime does."""
    loaded = graphc_onnx.load(model, **options)
    feeds_by_node = {loaded.placeholders[name]: x for name, x in feeds.items()}
    assert_same(graph.run(loaded.outputs, feeds_by_node), reference(model, feeds), tolerance)
    return loaded


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def transformer():
    """One encoder layer of width 8 with 2 heads, in the operators that PyTorch exports."""
    weights = {name: normal(8, 8, seed=k) / 3 for k, name in enumerate(["wq", "wk", "wv", "wo"])}
    weights |= {"words": normal(11, 8), "places": normal(16, 8), "gain": normal(8)}
    weights |= {"w1": normal(8, 12) / 3, "b1": normal(12), "w2": normal(12, 8) / 3}
    return parse(
        """(int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 8] y) {
            first = Constant<value_ints = [0]>()
            second = Constant<value_ints = [1]>()
            rest = Constant<value_ints = [-1]>()
            zero = Constant<value_int = 0>()
            one = Constant<value_int = 1>()
            shape = Shape(ids)
            n = Gather(shape, first)
            length = Gather(shape, one)
            steps = Range(zero, length, one)
            positions = Gather(places, steps)
            embedded = Gather(words, ids)
            x = Add(embedded, positions)

            lengths = Unsqueeze(length, first)
            wanted = Concat<axis = 0>(n, second, lengths, rest)
            unknown = Equal(wanted, rest)
            sizes = Where(unknown, second, wanted)
            middle = Constant<value_ints = [1, 2]>()
            keys = Unsqueeze(mask, middle)
            pairs = Expand(keys, sizes)
            allowed = Cast<to = 9>(pairs)
            nothing = Constant<value_float = 0.0>()
            lowest = Constant<value_float = -3.0e38>()
            bias = Where(allowed, nothing, lowest)

            heads = Constant<value_ints = [2, 4]>()
            by_head = Concat<axis = 0>(n, lengths, heads)
            q0 = MatMul(x, wq)
            k0 = MatMul(x, wk)
            v0 = MatMul(x, wv)
            q1 = Reshape(q0, by_head)
            k1 = Reshape(k0, by_head)
            v1 = Reshape(v0, by_head)
            q = Transpose<perm = [0, 2, 1, 3]>(q1)
            k = Transpose<perm = [0, 2, 3, 1]>(k1)
            v = Transpose<perm = [0, 2, 1, 3]>(v1)
            products = MatMul(q, k)
            two = Constant<value_float = 2.0>()
            scaled = Div(products, two)
            scores = Add(scaled, bias)
            attention = Softmax<axis = 3>(scores)
            mixed = MatMul(attention, v)
            by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
            joined_shape = Concat<axis = 0>(n, lengths, rest)
            joined = Reshape(by_token, joined_shape)
            attended = MatMul(joined, wo)
            residual = Add(attended, x)

            mean = ReduceMean(residual, rest)
            centred = Sub(residual, mean)
            squares = Pow(centred, two)
            variance = ReduceMean(squares, rest)
            deviation = Sqrt(variance)
            standard = Div(centred, deviation)

            as_rows = Constant<value_ints = [-1, 8]>()
            rows = Reshape(standard, as_rows)
            hidden = Gemm(rows, w1, b1)
            gate = Erf(hidden)
            gated = Mul(hidden, gate)
            projected = Gemm(gated, w2)
            old_shape = Shape(standard)
            restored = Reshape(projected, old_shape)
            y = LayerNormalization(restored, gain)
        }""",
        **weights,
    )


def padded_tokens(n, length):
    rng = np.random.default_rng(n)
    mask = np.arange(length) < rng.integers(1, length + 1, (n, 1))
    return {"ids": rng.integers(0, 11, (n, length)), "mask": mask.astype(np.int64)}


def convnet(batch="batch"):
    return parse(
        f"""(float[{batch}, 3, 9, 8] x) => (float[{batch}, 5] y) {{
            c = Conv<pads = [1, 1, 1, 1]>(x, filters, shift)
            b = BatchNormalization(c, gain, shift, mean, variance)
            r = Relu(b)
            m = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(r)
            d = Conv<group = 4, auto_pad = "SAME_UPPER", strides = [2, 1]>(m, depthwise)
            a = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(d)
            g = GlobalAveragePool(a)
            f = Flatten(g)
            y = Gemm<transB = 1>(f, w)
        }}""",
        filters=normal(4, 3, 3, 3),
        depthwise=normal(4, 1, 3, 3),
        shift=normal(4),
        gain=normal(4, seed=1),
        mean=normal(4, seed=2),
        variance=np.exp(normal(4, seed=3)),
        w=normal(5, 4),
    )
