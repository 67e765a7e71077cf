"""Exported graphs pass ONNX's checker, run in ONNX Runtime, and come back."""

import numpy as np
import onnx
import pytest
from scipy import special

from graphc import graph
from graphc import onnx as graphc_onnx
from tests import random_graphs
from tests.onnx.models import assert_same, convnet, normal, padded_tokens, reference, transformer
from tests.ops.table import ROWS

DTYPES = {
    "f": ["float32", "float64", "float16"],
    "i": ["int64", "int8", "int16", "int32"],
    "u": ["uint8", "uint64", "uint16", "uint32"],
    "b": ["bool"],
}


def exported(outputs):
    model = graphc_onnx.export(outputs)
    onnx.checker.check_model(model, full_check=True)
    return model


def by_name(model, feeds):
    wanted = {formal.name for formal in model.graph.input}
    return {node.name: value for node, value in feeds.items() if node.name in wanted}


def in_runtime(output, feeds):
    model = exported({"y": output})
    return reference(model, by_name(model, feeds))["y"]


def operators(model):
    return [node.op_type for node in model.graph.node]


def assert_exports(outputs, feeds, tolerance=1e-5):
    """ONNX Runtime, and graphc on the model imported again, give what the graph does."""
    model, expected = exported(outputs), graph.run(outputs, feeds)
    expected = {name: np.asarray(value) for name, value in expected.items()}
    assert_same(reference(model, by_name(model, feeds)), expected, tolerance)
    again = graphc_onnx.load(model)
    assert_same(graph.run(again.outputs, by_name(model, feeds)), expected, tolerance)
    return model


DETERMINED = [row for row in ROWS if row.reference is not None]


def name_of(row):
    return row.name


@pytest.mark.parametrize("row", DETERMINED, ids=name_of)
def test_the_table_runs_in_onnx_runtime(row, effort):
    """Each mix of batched inputs, and each dtype, in turn; with effort, every pair of them."""
    dtypes = [dtype for kind in row.kinds for dtype in DTYPES[kind][: 2 * effort]]
    pairs = [(dtypes[0], mix) for mix in row.mixes] + [(dtype, None) for dtype in dtypes[1:]]
    if effort > 1:
        pairs = [(dtype, mix) for dtype in dtypes for mix in row.mixes]
    for dtype, mix in pairs:
        case = row.case(dtype, mix)
        case.check(in_runtime(case.output, case.feeds))


@pytest.mark.parametrize("row", DETERMINED, ids=name_of)
def test_the_table_comes_back(row, backend, effort):
    dtypes = [DTYPES[kind][0] for kind in row.kinds] + ["float64"] * ("f" in row.kinds)
    mixes = row.mixes if effort > 1 else [None]
    for case in (row.case(dtype, mix) for dtype in dtypes[: effort**2] for mix in mixes):
        model = graphc_onnx.export({"y": case.output})
        again = graphc_onnx.load(model)
        feeds = by_name(model, case.feeds)
        case.check(graph.run(again.outputs["y"], feeds))


@pytest.mark.parametrize(
    "row", [r for r in DETERMINED if r.differentiable and "f" in r.kinds], ids=name_of
)
def test_the_gradients_of_the_table_run_in_onnx_runtime(row):
    case = row.case("float64")
    inputs = [x for x in case.feeds if x.dtype.kind == "f"]
    slopes = graph.Grad(graph.Sin(case.output), inputs, unconnected="zeros")
    outputs = {f"slope{k}": slope for k, slope in enumerate(slopes)} | {"y": case.output}
    model = exported(outputs)
    expected = graph.run(outputs, case.feeds, backend="numpy")
    expected = {name: np.asarray(value) for name, value in expected.items()}
    assert_same(reference(model, by_name(model, case.feeds)), expected, 1e-10)


def test_random_graphs_run_in_onnx_runtime(effort):
    checked = 0
    for seed in range(40 * effort):
        case = random_graphs.generate(seed)
        model = exported({f"y{k}": root for k, root in enumerate(case.computation.roots)})
        if not case.n or "RandomUniform" in operators(model):
            continue
        feeds = {x.name: case.n for x in model.graph.input} | by_name(model, case.feeds)
        results = reference(model, feeds).values()
        assert not random_graphs.fault(case, lambda _, results=results: results), seed
        checked += 1
    assert checked > 20


TAILS = [0.0, 1e-300, 1e-9, 0.3, 0.999, 1, 1.999, 2.001, 5.5, 25, 710, 1e22, np.inf]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (graph.Expm1, np.expm1),
        (graph.Log1p, np.log1p),
        (graph.Sinh, np.sinh),
        (graph.Cosh, np.cosh),
        (graph.Arctan, np.arctan),
        (graph.Arcsin, np.arcsin),
        (graph.Arccos, np.arccos),
        (graph.Erf, special.erf),
        (graph.Erfc, special.erfc),
        (graph.Softplus, lambda x: np.logaddexp(0, x)),
    ],
)
def test_functions_that_runtimes_lack_keep_double_precision(build, expected):
    values = np.array([*TAILS, *np.negative(TAILS), np.nan])
    x = graph.Placeholder(batched=True, name="x")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            in_runtime(build(x), {x: values}), expected(values), 1e-12, 1e-305
        )


def test_gamma_functions_on_both_sides_of_zero():
    values = np.array([-7.25, -1.5, -0.01, 1e-5, 0.5, 1, 2, 3.7, 40, 1e6])
    x = graph.Placeholder(batched=True, name="x")
    assert_same(
        {"y": in_runtime(graph.LogGamma(x), {x: values})}, {"y": special.gammaln(values)}, 1e-12
    )
    for n in (0, 1, 4):
        result = in_runtime(graph.Polygamma(n, x), {x: values})
        np.testing.assert_allclose(result, special.polygamma(n, values), 1e-10)


@pytest.mark.parametrize(
    "function", [np.floor_divide, np.mod, np.arctan2, np.logaddexp, np.maximum]
)
def test_pairs_of_special_floats(function):
    values = np.array([0.0, -0.0, 1, -1, 7.5, -0.1, np.inf, -np.inf, np.nan])
    a, b = graph.Placeholder((9, 1), name="a"), graph.Placeholder(9, name="b")
    with np.errstate(all="ignore"):
        expected = function(values[:, None], values)
    result = in_runtime(function(a, b), {a: values[:, None], b: values})
    np.testing.assert_allclose(result, expected, 1e-14)


@pytest.mark.parametrize("function", [np.floor_divide, np.mod, np.left_shift, np.right_shift])
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_pairs_of_special_integers(function, dtype):
    info = np.iinfo(dtype)
    values = np.append(
        np.array([0, 1, -1, 7, -7, 64]).astype(dtype), np.array([info.min, info.max], dtype)
    )
    a, b = (
        graph.Placeholder((8, 1), dtype=dtype, name="a"),
        graph.Placeholder(8, dtype=dtype, name="b"),
    )
    with np.errstate(all="ignore"):
        expected = function(values[:, None], values)
    result = in_runtime(function(a, b), {a: values[:, None], b: values})
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_integer_sums_and_products_keep_every_digit(dtype, backend):
    info = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(info.min, info.max, (4, 5, 2, 3), dtype) | 1
    x = graph.Placeholder((5, 2, 3), True, dtype, name="x")
    cases = [
        (graph.ReduceSum(x, (0, 2)), values.sum((1, 3))),
        (graph.BatchSum(x), values.sum(0)),
        (graph.ReduceProd(x, (0, 2)), values.prod((1, 3))),
        (graph.ReduceProd(x, (0, 1, 2)), values.prod((1, 2, 3))),
    ]
    for y, expected in cases:
        np.testing.assert_array_equal(in_runtime(y, {x: values}), expected, strict=True)
        again = graphc_onnx.load(exported({"y": y})).outputs["y"]
        np.testing.assert_array_equal(graph.run(again, {"x": values}), expected, strict=True)


@pytest.mark.parametrize(
    ("build", "expected"), [(graph.Sign, np.sign), (graph.Softplus, lambda x: np.logaddexp(0, x))]
)
def test_the_ends_of_float16(build, expected):
    values = np.array([0, 0.5, -3, 100, -100, 1e4, np.inf, -np.inf, np.nan], np.float16)
    x = graph.Placeholder((), True, "float16", name="x")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(in_runtime(build(x), {x: values}), expected(values), 2e-3)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (graph.Softmax, special.softmax),
        (graph.LogSoftmax, special.log_softmax),
        (lambda x: graph.ReLU(x, 0.5), lambda x: np.maximum(x, x / 2)),
    ],
)
def test_float_operators_take_narrow_integers(build, expected):
    values = np.array([-3, 0, 2], np.int16)
    x = graph.Placeholder(3, dtype="int16", name="x")
    np.testing.assert_allclose(in_runtime(build(x), {x: values}), expected(values * 1.0), 1e-5)


def test_nan_and_masked_rows_keep_their_meaning():
    x = graph.Placeholder(3, True, "float32", name="x")
    rows = np.array(
        [[1, np.nan, 0], [np.nan, 2, 1], [-np.inf] * 3, [2, np.inf, np.nan]], np.float32
    )
    np.testing.assert_array_equal(in_runtime(graph.ReduceMax(x, 0), {x: rows}), rows.max(1))
    np.testing.assert_array_equal(in_runtime(graph.Sort(x), {x: rows}), np.sort(rows))
    np.testing.assert_array_equal(in_runtime(graph.Softmax(x), {x: rows})[2], 0)


def test_linear_algebra_pivots_and_fails_for_one_example_alone():
    a = graph.Placeholder((2, 2), True, name="a")
    matrices = np.array([[[0, 2], [1, 1]], [[1, 2], [2, 4]], [[4, 2], [2, 2]]], float)
    inverse = in_runtime(graph.Inverse(a), {a: matrices})
    np.testing.assert_allclose(inverse[[0, 2]], np.linalg.inv(matrices[[0, 2]]))
    assert np.isnan(inverse[1]).all()
    np.testing.assert_allclose(in_runtime(graph.LogDet(a), {a: matrices}), np.log([2, np.nan, 4]))
    factors = in_runtime(graph.Cholesky(a), {a: matrices})
    assert np.isnan(factors[:2]).all()
    np.testing.assert_allclose(factors[2], [[2, 0], [1, 1]])


def test_a_training_gradient_through_embeddings_and_a_loop(backend):
    ids = graph.Placeholder(4, True, "int64", name="ids")
    table = graph.Variable(value=normal(7, 3), name="table")
    w = graph.Variable(value=normal(3, 3), name="w")
    start = np.zeros(3, np.float32)
    last, _ = graph.Scan(
        lambda h, x: (graph.Tanh(h @ w + x), None), start, graph.Gather(table, ids)
    )
    loss = graph.ReduceMean(last**2)
    by_table, by_w = graph.Grad(loss, [table, w])
    outputs = {"loss": loss, "by_table": by_table, "by_w": by_w}
    model = assert_exports(outputs, {ids: np.array([[0, 1, 1, -1], [6, 2, 1, 0], [3, 3, 3, 3]])})
    assert "Scan" in operators(model)
    assert [tensor.name for tensor in model.graph.initializer] in (["table", "w"], ["w", "table"])


def test_nested_loops_and_a_loop_without_sequences(backend):
    x = graph.Placeholder((2, 3), True, name="x")

    def outer(total, row):
        doubled, _ = graph.Scan(lambda c, _: (graph.Sin(c) + total, None), row, length=3)
        return total + doubled, graph.BatchSum(doubled)

    total, sums = graph.Scan(outer, np.ones(3), x, reverse=True)
    assert_exports({"total": total, "sums": sums}, {x: normal(4, 2, 3).astype(float)})


def test_deployed_models_use_the_fast_operators(backend):
    loaded = graphc_onnx.load(convnet())
    model = assert_exports(loaded.outputs, {loaded.placeholders["x"]: normal(2, 3, 9, 8)})
    assert {"Conv", "MaxPool", "Relu", "MatMul"} <= set(operators(model))
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"

    loaded = graphc_onnx.load(transformer(), {"ids": (5,)})
    feeds = {loaded.placeholders[name]: x for name, x in padded_tokens(3, 5).items()}
    assert "Einsum" not in operators(assert_exports(loaded.outputs, feeds))


def test_random_nodes_draw_anew_and_take_n_where_no_input_gives_it():
    draw = graph.RandomNormal((), batched=True)
    model = exported(
        {"draw": draw, "same": draw + 0, "dropped": graph.Dropout(graph.OnesLike(draw), 0.25)}
    )
    first = reference(model, {"n": 4000})
    assert abs(first["draw"].mean()) < 0.1 and abs(first["draw"].std() - 1) < 0.1
    assert abs((first["dropped"] == 0).mean() - 0.25) < 0.05
    np.testing.assert_array_equal(first["draw"], first["same"])
    assert "RandomUniform" in operators(model)


def test_named_batches_defaults_and_an_empty_batch():
    x = graph.Placeholder(2, True, name="x")
    edge = graph.Placeholder(2, "edge", name="edge")
    scale = graph.Placeholder(default=3.0, name="scale")
    model = exported({"y": scale * (x + graph.BatchSum(edge)).reshape((2, 1)), "x": x})
    for n in (0, 2):
        y = reference(model, {"x": np.ones((n, 2)), "edge": np.ones((3, 2))})["y"]
        np.testing.assert_array_equal(y, np.full((n, 2, 1), 12.0), strict=True)
    y = reference(model, {"x": np.ones((1, 2)), "edge": np.ones((1, 2)), "scale": 1.0})["y"]
    np.testing.assert_array_equal(y, [[[2], [2]]])


def test_an_index_out_of_range_fails_in_the_runtime_too():
    label = graph.Placeholder((), True, "int64", name="label")
    with pytest.raises(Exception, match="out of data bounds"):
        in_runtime(graph.OneHot(label, 3), {label: np.array([0, -1])})


def test_the_file_is_the_model(tmp_path):
    x = graph.Placeholder(2, True)
    path = tmp_path / "model.onnx"
    assert graphc_onnx.export({'a "b"\n': x * 2}, path) == onnx.load(path)
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


def test_what_onnx_cannot_express_is_named(tmp_path):
    class Twice(graph.CustomOp):
        def infer(self, x):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, x):
            return 2 * x

    y = Twice()(graph.Placeholder(2, name="x"))
    with pytest.raises(graph.GraphError, match=r"(?s)cannot express Twice.*built at.*test_export"):
        graphc_onnx.export({"y": y + 1}, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named():
    x = graph.Placeholder(2, name="x")
    with pytest.raises(graph.DTypeError, match="needs a dict"):
        graphc_onnx.export(x)
    with pytest.raises(graph.DTypeError, match="a name for each node"):
        graphc_onnx.export({"y": [x]})
    with pytest.raises(graph.GraphError, match="a name of its own"):
        graphc_onnx.export({"x": x + 1})
    with pytest.raises(graph.FeedError, match=r"w .* has no value"):
        graphc_onnx.export({"y": x * graph.Variable(2, name="w")})
    with pytest.raises(graph.GraphError, match="x"):
        graphc_onnx.export({"y": graph.Grad(graph.Placeholder(), x)})
