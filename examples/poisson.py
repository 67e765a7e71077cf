"""Solves Poisson's equation on the unit square with a physics-informed network, and plots it."""

import numpy as np
from matplotlib.figure import Figure

from graphc import graph, nn, optim


def exact(point):
    """The solution, on arrays and on nodes alike. Its Laplacian is -2 pi^2 times itself."""
    return np.sin(np.pi * point[..., 0]) * np.sin(np.pi * point[..., 1])


def train(points, width, iterations):
    graph.seed(0)
    network = nn.Sequential(
        nn.Dense(2, width), graph.Tanh, nn.Dense(width, width), graph.Tanh, nn.Dense(width, 1)
    )

    def solution(point):
        return network(4 * point - 2)[0]

    # Two batches, each with its own number of points, meet once both are reduced.
    inside = graph.Placeholder((2,), batched="interior", name="inside")
    edge = graph.Placeholder((2,), batched="boundary", name="edge")
    laplacian = graph.Trace(graph.Hessian(solution(inside), inside))
    residual = laplacian + 2 * np.pi**2 * exact(inside)
    loss = graph.BatchMean(residual**2) + 100 * graph.BatchMean(solution(edge) ** 2)

    along = np.linspace(0, 1, 25)
    sides = [(t, side) for t in along for side in (0, 1)]
    feeds = {
        inside: np.random.default_rng(0).random((points, 2)),
        edge: np.concatenate([sides, np.flip(sides, axis=1)]),
    }
    optim.scipy_minimize(loss, feeds=feeds, maxiter=iterations, maxcor=50)
    return graph.compile(solution(inside), [inside])


def plot(found, error, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, values, title in zip(figure.subplots(1, 2), (found, error), ("network", "error")):
        figure.colorbar(axes.imshow(values, origin="lower", extent=(0, 1, 0, 1)))
        axes.set(title=title, xlabel="x", ylabel="y")
    figure.savefig(path)


def main(points=1000, width=20, iterations=2000, path="poisson.png"):
    solution = train(points, width, iterations)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 101)] * 2), axis=-1)
    found = solution(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    error = found - exact(grid)
    plot(found, error, path)
    print(f"Largest error: {np.abs(error).max():.1e}. The plot is in {path}")
    return found


if __name__ == "__main__":
    main()
