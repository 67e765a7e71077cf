"""`repr`, `listing`, `to_networkx` and `draw`."""

import re
import sys
from xml.etree import ElementTree

import networkx
import pytest

from graphc import graph
from graphc.graph import Grad, Placeholder, Variable, draw
from graphc.ir import topological

x = Placeholder((3,), batched=True, name="x")
w = Variable((3,), name="w")
score = graph.Tanh(x @ w)
loss = graph.BatchSum(score * score)


def svg_texts(fetches, path):
    pytest.importorskip("pygraphviz")
    draw(fetches, path / "graph.svg")
    elements = ElementTree.parse(path / "graph.svg").iter("{http://www.w3.org/2000/svg}text")
    return [element.text for element in elements]


def test_repr_is_one_line():
    assert (
        repr(Placeholder((2,), True, name="a\nb")) == r"<Placeholder 'a\nb' (2,) float64 batched>"
    )


def test_listing_has_a_line_for_each_node_with_its_source():
    lines = graph.listing([loss]).splitlines()
    assert len(lines) == 6
    place = r"test_views.py:\d+"
    assert re.fullmatch(rf"%3 = Tanh\(%2\) +\(\) float64 batched +{place} +score = .*", lines[3])


def test_listing_tells_where_a_gradient_comes_from():
    assert f"gradient of Tanh %3 at {score.source.place}" in graph.listing([loss, Grad(loss, w)])


def test_a_name_cannot_break_a_listings_line():
    assert len(graph.listing(Placeholder((), name="a\nb\u2028c")).splitlines()) == 1


def test_networkx_has_attributes_and_an_edge_for_each_use():
    network = graph.to_networkx(loss)
    assert isinstance(network, networkx.MultiDiGraph)
    assert networkx.is_directed_acyclic_graph(network)
    attributes = {"op": "Placeholder", "shape": (3,), "dtype": "float64", "batched": True}
    assert network.nodes[x] == {**attributes, "name": "x"}
    assert [position for *_, position in network.out_edges(score, data="position")] == [0, 1]
    assert len(networkx.shortest_path(network, w, loss)) == 5


def test_gradient_nodes_stand_apart():
    pygraphviz = pytest.importorskip("pygraphviz")
    picture = pygraphviz.AGraph(string=str(draw([loss, Grad(loss, w)])))
    inside = picture.get_subgraph("cluster_gradient").nodes()
    forward = [node.attr["label"] for node in picture.nodes() if node not in inside]
    assert len(forward) == len(topological([loss]))
    assert any("Grad by w" in node.attr["label"] for node in inside)
    assert "cluster" not in draw(loss)


@pytest.mark.parametrize("name", ['a"b', "<b>&amp;", "\\N\\", "$}{", "变量"])
def test_names_stay_text_in_a_picture(name, tmp_path):
    assert f"{name}: Placeholder" in svg_texts(-Placeholder((), name=name), tmp_path)


def test_png(tmp_path):
    pytest.importorskip("pygraphviz")
    draw(loss, tmp_path / "graph.png")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in draw(loss)._repr_svg_()


def test_a_long_loop_folds_into_its_line(tmp_path):
    h = x
    for _ in range(3000):
        h = graph.Sin(h)
    texts = svg_texts(h + 1, tmp_path)
    assert "h = graph.Sin(h)" in texts
    assert any(text.startswith("3,000 nodes") for text in texts)


def test_a_wide_graph_folds_in_its_middle(tmp_path):
    texts = svg_texts(sum(Variable((), name=f"w{i}") for i in range(500)), tmp_path)
    assert len(texts) < 200
    assert any(" nodes" in text for text in texts)


def test_without_graphviz_dot_is_still_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    drawing = draw(loss, tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text("utf-8") == drawing
    assert drawing._repr_svg_() is None
    with pytest.raises(graph.GraphError, match="pip install pygraphviz"):
        draw(loss, tmp_path / "graph.svg")
    assert not (tmp_path / "graph.svg").exists()


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(graph.GraphError, match=r"\.svg, \.png or \.dot"):
        draw(loss, tmp_path / "graph.txt")
