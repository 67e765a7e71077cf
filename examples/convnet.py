"""Trains a small convolutional network on the digits. A second run resumes from its file."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from graphc import graph, nn, optim


def build():
    """The outputs and the updates of a new network."""
    graph.seed(0)
    with graph.default_dtype("float32"):
        image = graph.Placeholder((8, 8, 1), batched=True, name="image")
        label = graph.Placeholder((), batched=True, dtype="int64", name="label")
        model = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding="SAME", bias=False),
            nn.BatchNorm(16),
            graph.ReLU,
            nn.Conv2d(16, 32, 3, padding="SAME"),
            graph.ReLU,
            lambda x: graph.Flatten(graph.MaxPooling2d(x, 2)),
            nn.Dropout(0.25),
            nn.Dense(4 * 4 * 32, 10),
        )
    loss = graph.BatchMean(nn.softmax_cross_entropy(model(image, training=True), label))
    # The count of epochs is a Variable, so that it is saved with all the rest.
    epoch = graph.Variable((), 0, "int64", trainable=False, name="epoch")
    outputs = {"loss": loss, "digit": graph.ArgMax(model(image)), "epoch": epoch}
    return outputs, optim.Adam(3e-3).minimize(loss) | model.updates


def main(epochs=5, path="convnet.safetensors"):
    images, digits = load_digits(return_X_y=True)
    images = images.reshape(-1, 8, 8, 1) / 16
    train_x, test_x, train_y, test_y = train_test_split(images, digits, random_state=0)

    if Path(path).exists():
        saved = graph.load(path)
        outputs, updates = saved.outputs, saved.updates
    else:
        outputs, updates = build()
    step, epoch = graph.compile(outputs["loss"], updates=updates), outputs["epoch"]

    for _ in range(epochs):
        epoch.value += 1
        graph.seed(int(epoch.value))  # Shuffling and dropout then do not depend on any restart.
        batches = graph.batches({"image": train_x, "label": train_y}, 64, shuffle=True)
        print(f"epoch {epoch.value}: loss {np.mean([step(batch) for batch in batches]):.4f}")
        graph.save(path, outputs, updates)

    accuracy = np.mean(graph.run(outputs["digit"], {"image": test_x}) == test_y)
    print(f"Accuracy on held-out images: {accuracy:.2%}. The network is in {path}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--path", default="convnet.safetensors")
    main(**vars(parser.parse_args()))
