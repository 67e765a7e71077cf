"""Constants, Placeholders and Variables."""

import gc
import weakref

import numpy as np
import pytest

import graphc as graph


def test_a_constant_is_a_read_only_copy():
    source = np.array([1.0, 2.0])
    constant = graph.Constant(source)
    source[0] = 9
    assert constant.value.tolist() == [1, 2]
    with pytest.raises(ValueError):
        constant.value[0] = 9
    with pytest.raises(ValueError):
        constant.value.flags.writeable = True


def test_a_node_describes_one_example():
    x = graph.Placeholder((2, 3), batched=True, name="x")
    assert (x.shape, x.ndim, x.size, x.dtype, x.batched, x.name) == ((2, 3), 2, 6, "f8", True, "x")
    assert repr(x) == "<Placeholder 'x' (2, 3) float64 batched>"
    assert graph.Exp(x, name="y").inputs[0] is x


def test_a_node_is_immutable():
    x = graph.Placeholder((2,))
    for attribute in "shape", "name", "inputs":
        with pytest.raises(AttributeError):
            setattr(x, attribute, ())
    with pytest.raises(graph.DTypeError, match="ScatterAdd"):
        x[0] = 1


def test_nothing_keeps_a_node_alive():
    x = graph.Placeholder((2,))
    y = graph.ReduceSum(graph.Exp(x) * 2)
    references = weakref.ref(x), weakref.ref(y)
    del x, y
    gc.collect()
    assert all(reference() is None for reference in references)


def test_a_variable_takes_its_shape_and_float_type_from_its_value():
    assert graph.Variable(value=np.ones((2, 3), "f4")).type[:2] == ((2, 3), "f4")
    assert graph.Variable(value=[1, 2]).dtype == "f8"
    assert graph.Variable(value=[1, 2], dtype="i4").dtype == "i4"
    assert graph.Variable((2,)).value is None


def test_setting_a_variable_copies_broadcasts_and_checks():
    w, source = graph.Variable((2,), 7, name="w"), np.array([1.0, 2.0])
    assert w.value.tolist() == [7, 7]
    w.value = source
    source[0] = 9
    with pytest.raises(graph.ShapeError, match=r"w \(2,\).*\(3,\)"):
        w.value = [1, 2, 3]
    assert w.value.tolist() == [1, 2]


def test_default_dtype_holds_for_the_leaves_built_inside():
    with graph.default_dtype("float32"):
        inside = [graph.Placeholder(), graph.Variable(value=1), graph.Constant([1.0])]
        inside += [graph.Full(2, 1.0), graph.OneHot(0, 2)]
    assert all(node.dtype == "f4" for node in inside)
    assert graph.Placeholder().dtype == "f8"


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: graph.Placeholder((None, 3)), graph.ShapeError, "batched=True"),
        (lambda: graph.Placeholder((-1, 3)), graph.ShapeError, "negative"),
        (lambda: graph.Placeholder((1,) * 33), graph.ShapeError, "limit is 32"),
        (lambda: graph.Placeholder(dtype=complex), graph.DTypeError, "not a supported"),
        (lambda: graph.Placeholder((2,), default=[1, 2, 3]), graph.ShapeError, "default"),
        (lambda: graph.Placeholder(batched=32), graph.BatchError, "name of a batch"),
        (lambda: graph.Placeholder(name=3), graph.GraphError, "string"),
        (lambda: graph.Variable(), graph.ShapeError, "shape or a value"),
        (lambda: graph.Constant("one"), graph.DTypeError, "text"),
        (lambda: graph.Constant(None), graph.DTypeError, "None"),
        (lambda: graph.Constant([[1], [2, 3]]), graph.ShapeError, "different lengths"),
        (lambda: graph.Constant(300, "int8"), graph.DTypeError, "cannot hold 300"),
        (lambda: graph.Constant([graph.Placeholder()]), graph.DTypeError, "Stack"),
    ],
)
def test_a_bad_leaf_is_refused(build, error, words):
    with pytest.raises(error, match=words):
        build()
