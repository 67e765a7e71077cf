"""Scores every row of a file that may be larger than memory, and writes the scores to another.

The score is a row's Mahalanobis distance from the mean of the whole file. The graph says only
that. graphc works out that it takes three passes, and reads the file in chunks.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from graphc import graph


def score_file(source, target):
    """Scores a .npy file of rows into a new one. Returns the worst row's position and its score."""
    rows = np.load(source, mmap_mode="r")
    x = graph.Placeholder(rows.shape[1:], batched=True, name="x")
    centred = x - graph.BatchMean(x)
    precision = graph.Inverse(graph.BatchMean(graph.Outer(centred, centred)))
    score = graph.Sqrt(centred @ precision @ centred)

    scores = open_memmap(target, "w+", np.float32, (len(rows),))
    graph.run(score, {x: rows}, out={score: scores}, progress=True)
    scores.flush()
    return int(scores.argmax()), float(scores.max())


def write_sample(path, count, features=8):
    """Correlated noise, with an outlier a third of the way through."""
    rng = np.random.default_rng(0)
    mixing = np.eye(features) + 0.5
    rows = open_memmap(path, "w+", np.float32, (count, features))
    for block in np.array_split(rows, max(1, count // 500_000)):
        block[:] = rng.standard_normal(block.shape) @ mixing
    rows[count // 3, 0] += 20
    rows.flush()


def main(source=None, target=None, count=10_000_000):
    with tempfile.TemporaryDirectory() as folder:
        if source is None:
            source = Path(folder, "rows.npy")
            write_sample(source, count)
        position, score = score_file(source, target or Path(folder, "scores.npy"))
    print(f"the most unusual row is {position}, at a distance of {score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a .npy file of rows; by default a sample")
    parser.add_argument("target", nargs="?", help="a new .npy file for the scores")
    arguments = parser.parse_args()
    if arguments.target and Path(arguments.target).exists():
        parser.error(f"{arguments.target} exists already")
    main(arguments.source, arguments.target)
