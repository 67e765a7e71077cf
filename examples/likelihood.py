"""Fits a gamma distribution by maximum likelihood, with standard errors from the Hessian."""

import numpy as np

from graphc import graph, optim


def fit(samples):
    """The shape and the rate that fit best, and their standard errors."""
    x = graph.Placeholder((), batched=True, name="x")
    log_shape = graph.Variable(value=0.0, name="log_shape")
    log_rate = graph.Variable(value=0.0, name="log_rate")

    # The search runs over logarithms, which keeps both parameters positive.
    shape, rate = graph.Exp(log_shape), graph.Exp(log_rate)
    log_density = shape * np.log(rate) - graph.LogGamma(shape) + (shape - 1) * np.log(x) - rate * x
    loss = -graph.BatchSum(log_density)
    optim.scipy_minimize(loss, feeds={x: samples}, method="trust-ncg")

    # Any node can be differentiated against, so the errors come in the original parameters.
    information = graph.Hessian(loss, [shape, rate])
    errors = graph.Sqrt(graph.Diagonal(graph.Inverse(information)))
    return graph.run((graph.Stack([shape, rate]), errors), {x: samples})


def main(count=10_000):
    samples = np.random.default_rng(0).gamma(shape=2.5, scale=1 / 1.5, size=count)
    for name, truth, estimate, error in zip(("shape", "rate"), (2.5, 1.5), *fit(samples)):
        print(f"{name}: {estimate:.3f} +- {error:.3f} (true value {truth})")


if __name__ == "__main__":
    main()
