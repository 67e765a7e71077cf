"""Connectionist temporal classification (Graves et al. 2006)."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from graphc import graph
from graphc.errors import BoundsError
from graphc.ir import Node, NodeLike
from graphc.nn.checks import in_range, integers, shaped, within_length


def ctc(
    logits: NodeLike,
    labels: NodeLike,
    logit_length: NodeLike | None = None,
    label_length: NodeLike | None = None,
    blank: int = 0,
) -> Node:
    """Minus the log chance of `labels`, over all their alignments to `(time, classes)` logits.

    What lies past either length is padding, and may hold anything. Where no alignment fits, the
    loss is infinite and its gradient zero.
    """
    logits = shaped("ctc", logits, "time", "classes")
    labels = integers("The labels of ctc", shaped("ctc", labels, "labels")).astype(np.int64)
    time, classes = logits.shape
    if not isinstance(blank, Integral) or not -classes <= blank < classes:
        raise BoundsError(f"ctc needs a blank among its {classes} classes, not {blank!r:.60}")
    blank %= classes
    live = _counted("the logit_length of ctc", logit_length, time)
    spoken = _counted("the label_length of ctc", label_length, labels.size)

    symbols = _with_blanks(_checked_labels(labels, spoken, classes, blank), blank)
    log_chances = graph.LogSoftmax(graph.Where(live[:, None], logits, 0))
    emissions = graph.Gather(log_chances, symbols, 1)
    # A path may jump over the blank between two labels, unless they are the same.
    may_skip = graph.NotEqual(symbols, _shifted(symbols, 2, blank))

    def step(paths: Node, now: tuple[Node, Node]) -> tuple[Node, None]:
        emission, counts = now
        skips = graph.Where(may_skip, _shifted(paths, 2, -np.inf), -np.inf)
        arrivals = graph.LogSumExp(graph.Stack([paths, _shifted(paths, 1, -np.inf), skips]), 0)
        return graph.Where(counts, arrivals + emission, paths), None

    # paths[s] is the log chance of all paths that are at symbol s; they wait on the first blank.
    positions = np.arange(symbols.size)
    start = np.where(positions == 0, 0, -np.inf).astype(emissions.dtype)
    paths, _ = graph.Scan(step, graph.Constant(start), (emissions, live))

    last_blank = 2 * graph.ReduceSum(spoken.astype(np.int64), 0)
    ends = graph.Equal(positions, last_blank) | graph.Equal(positions, last_blank - 1)
    return -graph.LogSumExp(graph.Where(ends, paths, -np.inf))


def _counted(who: str, length: NodeLike | None, size: int) -> Node:
    return graph.Full((size,), True, bool) if length is None else within_length(who, length, size)


def _checked_labels(labels: Node, spoken: Node, classes: int, blank: int) -> Node:
    """The labels, with blanks for their padding. A blank among them is reported as -1."""
    suspects = graph.Where(graph.Equal(labels, blank), -1, labels)
    who = "the labels of ctc, where a blank counts as -1"
    return in_range(who, graph.Where(spoken, suspects, blank), classes)


def _with_blanks(labels: Node, blank: int) -> Node:
    """A blank before, between and after the labels."""
    pairs = graph.Pad(labels[:, None], [(0, 0), (1, 0)], blank)
    return graph.Pad(graph.Flatten(pairs), [(0, 1)], blank)


def _shifted(x: Node, by: int, fill: float) -> Node:
    return graph.Pad(x, [(by, 0)], fill)[: x.size]
