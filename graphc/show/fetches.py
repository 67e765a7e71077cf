"""Takes fetches in every form that `run` does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphc.ir import Node
from graphc.runtime.forms import Form, signature

Fetches = TypeVar("Fetches")


def nodes_in(fetches: Any) -> list[Node]:
    """The nodes in any nesting, less the gradients that run as None."""
    return Form(signature(fetches)).outputs


def with_nodes(fetches: Fetches, change: Callable[[list[Node]], Sequence[Node]]) -> Fetches:
    """The fetches in the same form, with their nodes changed. What runs as None becomes None."""
    form = Form(signature(fetches))
    changed: Fetches = form.rebuild(change(form.outputs))
    return changed
