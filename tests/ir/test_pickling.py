import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphc import graph
from graphc.ir import topological


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def test_a_deep_graph_and_its_gradient():
    y = x = graph.Placeholder()
    for _ in range(2000):
        y = graph.Sin(y)
    slope, y, x = round_trip((graph.Grad(y, x), y, x))
    results = graph.run((y, slope), {x: 1.0}, backend="numpy")
    assert_allclose(results, (0.038662301280887656, 4.415885002312244e-05))


@pytest.mark.parametrize("order", [1, -1])
def test_a_list_of_every_node_takes_linear_space(order):
    nodes = [graph.Placeholder()]
    for _ in range(3000):
        nodes.append(-nodes[-1])
    data = pickle.dumps(nodes[::order])
    assert len(data) < 300 * len(nodes)
    copies = pickle.loads(data)[::order]
    assert list(map(id, topological(copies[-1:]))) == list(map(id, copies))


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy])
def test_leaves_keep_their_nature(duplicate):
    v = graph.Variable(value=[1.0, 2.0], trainable=False, name="v")
    p = graph.Placeholder((2,), "b", "int8", default=3)
    others = graph.Constant(2), graph.Variable((1,)), graph.Grad(v, p)
    v2, p2, weak, empty, unconnected = duplicate((v, p, *others))
    v2.value[0] = 5
    assert (v.value[0], v2.trainable, v2.name, v2.source) == (1, False, "v", v.source)
    assert p2.type == p.type and p2.default.tolist() == [3, 3] and not p2.default.flags.writeable
    assert weak.weak and not weak.value.flags.writeable
    assert empty.value is None and graph.run(unconnected) is None


def test_loops_and_draws_survive(backend):
    x = graph.Placeholder((4,), batched=True, name="x")
    total, _ = graph.Scan(lambda c, step: (c + graph.Dropout(step, 0.5), None), 0.0, x)
    fetches, feeds = (total, graph.Grad(total, [x])), {"x": np.ones((5, 4))}
    before, after = (graph.run(f, feeds, seed=3) for f in (fetches, round_trip(fetches)))
    assert_array_equal(before[0], after[0])
    assert_array_equal(before[1], after[1])


def test_a_program_takes_its_variables_along(backend):
    x, v = graph.Placeholder(), graph.Variable(value=1.0)
    program = graph.compile({"y": x * v}, [x], updates={v: v + 1})
    program(0.0)
    other, other_v = round_trip((program, v))
    assert other(10.0) == {"y": 20}
    assert (v.value, other_v.value) == (2, 3)
