"""Fits a Gaussian process's hyperparameters by differentiating through a Cholesky factor."""

import numpy as np

from graphc import graph, optim


def fit(x, y):
    """The kernel's variance and length scale, the noise's variance, and the log evidence."""
    logs = graph.Variable(value=np.zeros(3), name="logs")
    positive = graph.Exp(logs)
    variance, length, noise = positive[0], positive[1], positive[2]

    # The points are not independent examples, so they lie along an axis, and not in a batch.
    gaps = x[:, None] - x[None, :]
    covariance = variance * np.exp(-0.5 * (gaps / length) ** 2) + noise * np.eye(len(x))
    factor = graph.Cholesky(covariance)
    whitened = graph.SolveTriangular(factor, y)
    half_log_determinant = np.log(graph.Diagonal(factor)).sum()
    loss = 0.5 * whitened @ whitened + half_log_determinant + 0.5 * len(x) * np.log(2 * np.pi)

    result = optim.scipy_minimize(loss, bounds=[(-10, 10)] * 3)
    return np.exp(logs.value), -result.fun


def noisy_wave(count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, count)
    return x, 2 * np.sin(x) + rng.normal(scale=0.3, size=count)


def main(count=200):
    (variance, length, noise), evidence = fit(*noisy_wave(count))
    print(f"variance {variance:.3f}, length scale {length:.3f}, noise variance {noise:.3f}")
    print(f"log evidence {evidence:.3f}")


if __name__ == "__main__":
    main()
