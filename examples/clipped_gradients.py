"""Trains on the digits with each example's gradient clipped and noise added, as DP-SGD does.

This shows the mechanism. A privacy guarantee also needs Poisson sampling, an accountant and a
secure source of noise.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from graphc import graph, nn, optim


def private_gradients(each_loss, weights, max_norm, noise):
    """The mean of the clipped gradients, with noise of `noise * max_norm` on their sum."""
    per_example = graph.Grad(each_loss, weights, per_example=True)
    gradients = {}
    for weight, clipped in zip(weights, optim.clip_by_norm(per_example, max_norm)):
        total = graph.BatchSum(clipped) + noise * max_norm * graph.RandomNormal(weight.shape)
        gradients[weight] = total / graph.BatchSize(each_loss)
    return gradients


def main(epochs=40, max_norm=1.0, noise=1.0):
    images, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, digits, random_state=0)

    graph.seed(0)
    x = graph.Placeholder((64,), batched=True, name="x")
    label = graph.Placeholder((), batched=True, dtype="int64", name="label")
    model = nn.Sequential(nn.Dense(64, 32), graph.Tanh, nn.Dense(32, 10))
    logits = model(x)
    each_loss = nn.softmax_cross_entropy(logits, label)

    gradients = private_gradients(each_loss, list(model.variables.values()), max_norm, noise)
    step = graph.compile(graph.BatchMean(each_loss), updates=optim.SGD(1.0).apply(gradients))
    for epoch in range(1, epochs + 1):
        batches = graph.batches({x: train_x, label: train_y}, 128, shuffle=True, drop_last=True)
        losses = [step(batch) for batch in batches]
        if epoch % 10 == 0:
            print(f"epoch {epoch}: loss {np.mean(losses):.3f}")

    accuracy = np.mean(graph.run(graph.ArgMax(logits), {x: test_x}) == test_y)
    print(f"Accuracy on held-out images: {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    main()
