"""A graph as networkx sees it."""

from __future__ import annotations

from typing import Any

from graphc.ir import topological
from graphc.runtime.editing import nodes_in


def to_networkx(fetches: Any) -> Any:
    """A `networkx.MultiDiGraph` whose nodes are the graph's own, with edges from input to user.

    Nodes have the attributes `op` (its name), `shape`, `dtype`, `batched` and `name`. An edge's
    key, and its attribute `position`, tell which input it is.
    """
    import networkx

    network = networkx.MultiDiGraph()
    for node in topological(nodes_in(fetches)):
        network.add_node(
            node,
            op=node.op.name,
            shape=node.shape,
            dtype=node.dtype,
            batched=node.batched,
            name=node.name,
        )
        for position, child in enumerate(node.inputs):
            network.add_edge(child, node, key=position, position=position)
    return network
