"""Evaluates a formula with NumPy and SciPy, and counts its operations."""

import ast
import operator

import numpy as np
from scipy import special

from graphc import graph

WORDS = {
    **vars(np),
    **{name: getattr(special, name) for name in ("erf", "erfc", "gammaln", "polygamma")},
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softmax": lambda x, axis=-1: special.softmax(x, axis) if x.size else x,
    "log_softmax": lambda x, axis=-1: special.log_softmax(x, axis) if x.size else x,
    "logsumexp": special.logsumexp,
    "relu": lambda x: np.maximum(x, 0),
}


class Unresolved(Exception):
    """A pass has reached a batch reduction whose value is not known yet."""


def evaluate(text, values, batched=(), n=None):
    """The formula's value; for each of `n` examples if `batched` names some of the values.

    The formula runs on one example at a time, once more for each batch reduction that it has.
    """
    *lines, last = text.splitlines()
    program = compile("\n".join([*lines, f"_result = {last}"]), "<formula>", "exec")
    reduced = []

    def on_example(example):
        known = iter(reduced)

        def reduction(function):
            def word(x):
                if (value := next(known, None)) is None:
                    raise Unresolved(function, x)
                return value

            return word

        kinds = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "prod": np.prod}
        kinds = {f"batch_{kind}": function for kind, function in kinds.items()}
        kinds["batch_to_axis"] = lambda xs, axis: np.stack(xs)
        names = {**WORDS, **{name: reduction(function) for name, function in kinds.items()}}
        names |= {"batch_index": lambda: np.int64(example), "range": range, "reversed": reversed}
        names["axis_to_batch"] = operator.itemgetter(example)
        names |= {name: x[example] if name in batched else x for name, x in values.items()}
        try:
            with np.errstate(all="ignore"):
                exec(program, names)
        except Unresolved as pending:
            return pending
        return names["_result"]

    while True:
        results = [on_example(example) for example in range(n or 1)]
        if not isinstance(results[0], Unresolved):
            return np.array(results)
        reduced.append(results[0].args[0]([pending.args[1] for pending in results], axis=0))


def formula_value(node, feeds, n=None):
    """The value of a node's formula, in the shape that `run` gives. Leaves need distinct names."""
    values = {leaf.name: value for leaf, value in feeds.items()}
    batched = {leaf.name for leaf in feeds if leaf.batched}
    n = next((len(values[name]) for name in batched), n)
    each = evaluate(graph.formula(node), values, batched, n)
    return each if node.batched else each[0]


def operations(text):
    """Operators, calls, transposes and subscripts; what has a line of its own counts once."""
    kinds = ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call | ast.Subscript
    nodes = list(ast.walk(ast.parse(text)))
    signs = sum(isinstance(x, ast.UnaryOp) and isinstance(x.operand, ast.Constant) for x in nodes)
    transposes = sum(isinstance(x, ast.Attribute) and x.attr == "T" for x in nodes)
    return sum(isinstance(x, kinds) for x in nodes) + transposes - signs
