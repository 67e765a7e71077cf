"""Losses. Each gives one value per example: by default, the sum over its elements."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from graphc import graph
from graphc.errors import GraphError, ShapeError
from graphc.ir import Node, NodeLike, as_node, label
from graphc.nn.checks import check_positive, in_range, real, shaped

Reduction: TypeAlias = Literal["sum", "mean"] | None
"""How the elements of one example combine. None keeps them apart, to be masked or weighted."""


def softmax_cross_entropy(logits: NodeLike, labels: NodeLike, *, reduce: Reduction = "sum") -> Node:
    """Minus the log chance of the labels, with the classes on the last axis of `logits`.

    Labels are class numbers, without that axis, or one-hot rows or chances, with it.
    """
    logits, labels = shaped("softmax_cross_entropy", logits, ..., "classes"), as_node(labels)
    log_chances = graph.LogSoftmax(logits)
    if labels.shape == logits.shape:
        chances = labels.astype(log_chances.dtype)
        # A class that is masked with -inf, and has no chance, adds nothing.
        ruled_out = graph.Equal(chances, 0) & graph.Equal(log_chances, -np.inf)
        terms = chances * graph.Where(ruled_out, 0, log_chances)
        return _reduced(-graph.ReduceSum(terms, -1), reduce)
    if labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"softmax_cross_entropy of {label(logits)} needs class numbers of shape "
            f"{logits.shape[:-1]} or one-hot labels of shape {logits.shape}, "
            f"but got {label(labels)}"
        )
    classes = in_range("the labels of softmax_cross_entropy", labels, logits.shape[-1])
    return _reduced(-graph.TakeAlongAxis(log_chances, classes[..., None], -1)[..., 0], reduce)


def sigmoid_cross_entropy(logits: NodeLike, labels: NodeLike, *, reduce: Reduction = "sum") -> Node:
    """Minus the log chance of labels that are 0 or 1, or chances between them."""
    logits, labels = _matched("sigmoid_cross_entropy", real(logits), labels)
    chances = _chances("the labels of sigmoid_cross_entropy", labels, logits)
    # Neither term cancels the other, so that the smallest losses keep their digits.
    terms = chances * graph.Softplus(-logits) + (1 - chances) * graph.Softplus(logits)
    return _reduced(terms, reduce)


def squared_error(prediction: NodeLike, target: NodeLike, *, reduce: Reduction = "sum") -> Node:
    """`(prediction - target) ** 2`."""
    return _reduced(graph.Square(_error("squared_error", prediction, target)), reduce)


def absolute_error(prediction: NodeLike, target: NodeLike, *, reduce: Reduction = "sum") -> Node:
    """`abs(prediction - target)`."""
    return _reduced(graph.Abs(_error("absolute_error", prediction, target)), reduce)


def huber(
    prediction: NodeLike, target: NodeLike, delta: float | Node = 1.0, *, reduce: Reduction = "sum"
) -> Node:
    """Half the squared error up to `delta`, and a straight line beyond."""
    check_positive("huber", delta=delta)
    error = _error("huber", prediction, target)
    slope = graph.Clip(error, -delta, delta)
    return _reduced(slope * (error - 0.5 * slope), reduce)


def contrastive(a: NodeLike, b: NodeLike, same: NodeLike, margin: float | Node = 1.0) -> Node:
    """`(same * d**2 + (1 - same) * max(margin - d, 0)**2) / 2` at the distance `d` of `a` from `b`.

    From Hadsell et al. 2006. `same` is 1 for a matching pair and 0 for another.
    """
    check_positive("contrastive", margin=margin)
    error = _error("contrastive", a, b)
    distance = graph.Norm(error)
    same = _chances("the same of contrastive", shaped("contrastive's same", same), distance)
    # The weight comes first: the square alone may overflow, and 0 times that is NaN.
    pull = graph.ReduceSum(same / 2 * error * error, None, False)
    push = graph.Square(graph.Maximum(margin - distance, 0))
    return pull + (1 - same) / 2 * push


def _matched(who: str, prediction: NodeLike, target: NodeLike) -> tuple[Node, Node]:
    """Broadcasting `(k, 1)` against `(k,)` would give a loss that is wrong but looks right."""
    prediction, target = as_node(prediction), as_node(target)
    if prediction.shape != target.shape and target.shape:
        raise ShapeError(
            f"{who} needs equal shapes, but got {label(prediction)} and {label(target)}"
        )
    return prediction, target


def _error(who: str, prediction: NodeLike, target: NodeLike) -> Node:
    prediction, target = _matched(who, prediction, target)
    if target.dtype.kind != "f":
        prediction = real(prediction)
        target = target.astype(prediction.dtype)
    return prediction - target


def _chances(who: str, labels: Node, like: Node) -> Node:
    """Binary labels as floats. Whole ones are checked, which catches the habit of -1 and 1."""
    if labels.dtype.kind in "iu":
        labels = in_range(who, labels, 2)
    return labels.astype(like.dtype)


def _reduced(losses: Node, reduce: Reduction) -> Node:
    if reduce not in ("sum", "mean", None):
        raise GraphError(f'reduce must be "sum", "mean" or None, not {reduce!r:.60}')
    if reduce is None or not losses.shape:
        return losses
    return (graph.ReduceSum if reduce == "sum" else graph.ReduceMean)(losses, None, False)
