"""Reads the derivatives of logistic regression, draws them, and traces a NaN to its line."""

import numpy as np

from graphc import graph


def main() -> None:
    X = graph.Placeholder((100, 3), name="X")
    y = graph.Placeholder((100,), name="y")
    w = graph.Variable((3,), value=0.0, name="w")
    scores = X @ w
    loss = (graph.Softplus(scores) - y * scores).sum()
    gradient = graph.Grad(loss, w)

    print("The gradient:", graph.formula(gradient), sep="\n")
    print("\nIn LaTeX:", graph.latex(gradient), sep="\n")
    print("\nThe Hessian:", graph.formula(graph.Hessian(loss, w)), sep="\n")

    graph.draw([loss, gradient], "logistic.dot")
    print("\nWrote logistic.dot. With pygraphviz, ask for .svg or .png")

    # The penalty is finite at w = 0, but its slope is not.
    penalty = graph.Sqrt((w * w).sum())
    feeds = {X: np.ones((100, 3)), y: np.ones(100)}
    try:
        graph.run(graph.Grad(loss + penalty, w), feeds, check_finite=True)
    except graph.NonFiniteError as error:
        print("\nA NaN, traced:", error, sep="\n")


if __name__ == "__main__":
    main()
