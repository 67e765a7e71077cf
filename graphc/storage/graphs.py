"""Whole graphs in files."""

from __future__ import annotations

import json
from collections.abc import Mapping

from graphc.ir import NodeLike, Variable
from graphc.runtime.forms import Fetches
from graphc.storage.decoding import Decoder
from graphc.storage.encoding import Encoder
from graphc.storage.files import Path, cannot_load, reading, write
from graphc.storage.model import Model
from graphc.storage.parameters import Invalid


def save(path: Path, outputs: Fetches, updates: Mapping[Variable, NodeLike] | None = None) -> None:
    """Writes the graph of `outputs` and `updates`, and its Variables' values, as one file.

    `outputs` is a node, or any nesting of lists, tuples and dicts of nodes. If the save fails or
    is killed, an old file at `path` stays whole.
    """
    encoder = Encoder(outputs, {} if updates is None else updates)
    text = json.dumps(encoder.document(), separators=(",", ":"), allow_nan=False)
    write(path, encoder.arrays, text)


def load(path: Path) -> Model:
    """Reads what `save` wrote, into new nodes and Variables. No code from the file is run.

    The result has `.outputs` in the form that was saved, `.updates`, and `.placeholders` and
    `.variables` by name.
    """
    with reading(path) as contents:
        text = contents.graph()
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            raise cannot_load(path, "its graph is not valid JSON") from None
        try:
            return Decoder(contents).model(document)
        except Invalid as error:
            raise cannot_load(path, str(error)) from None
