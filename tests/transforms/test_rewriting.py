"""Tables of rewrites."""

from graphc import graph
from graphc.ops.views import View
from graphc.transforms.rewriting import Rewrites


def test_what_a_rewrite_builds_is_rewritten_in_its_turn():
    first = Rewrites()

    @first.on("subtract")
    def as_sum(node):
        return node.inputs[0] + -node.inputs[1]

    table = Rewrites(first)

    @table.on("negative")
    def double_negative(node):
        (x,) = node.inputs
        return x.inputs[0] if x.op == node.op else None

    a, b = graph.Placeholder(), graph.Placeholder()
    y = a - -b
    (result,) = table.apply([y])
    assert (result.op.name, result.inputs, result.source) == ("Sum", (a, b), y.source)
    assert (list(first), list(table)) == ([as_sum], [as_sum, double_negative])


def test_a_rewrite_is_found_by_base_class_and_gets_the_context():
    table = Rewrites()
    table.on(View)(lambda node, replacement: replacement)
    x, other = graph.Placeholder((2, 2)), graph.Placeholder((2, 2))
    assert table.first(x.T, other) is other
    assert table.first(-x, other) is None


def test_a_rewrite_is_tried_only_on_the_inputs_that_it_names():
    table = Rewrites()
    table.on("add", reading=[View, "negative"])(lambda node: node.inputs[0])
    x = graph.Placeholder((2, 2))
    assert table.first(x + x.T) is x
    assert table.first(x + -x) is x
    assert table.first(x + graph.Exp(-x)) is None
