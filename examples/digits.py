"""Trains a classifier of handwritten digits, and prints its accuracy on held-out images."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from graphc import graph, nn, optim


def main(epochs: int = 60, seed: int = 0) -> float:
    images, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        images / 16, digits, test_size=0.25, random_state=0, stratify=digits
    )

    # A graph describes one example: 64 pixels and a label.
    graph.seed(seed)
    with graph.default_dtype("float32"):
        x = graph.Placeholder((64,), batched=True, name="x")
        label = graph.Placeholder((), batched=True, dtype="int64", name="label")
        model = nn.Sequential(nn.Dense(64, 256), graph.ReLU, nn.Dropout(0.3), nn.Dense(256, 10))

    loss = graph.BatchMean(nn.softmax_cross_entropy(model(x, training=True), label))
    accuracy = graph.BatchMean(graph.ArgMax(model(x)) == label)

    # The loss, its gradients and Adam's update compile into one program.
    step = graph.compile(loss, updates=optim.Adam(3e-3).minimize(loss))

    with trange(epochs, desc="training", unit="epoch") as bar:
        for _ in bar:
            batches = graph.batches({x: train_x, label: train_y}, 64, shuffle=True)
            bar.set_postfix(loss=np.mean([step(batch) for batch in batches]), refresh=False)

    score = float(graph.run(accuracy, {x: test_x, label: test_y}))
    print(f"Accuracy on {len(test_y)} held-out images: {score:.2%}")
    return score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
