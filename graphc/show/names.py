"""Users' names, made safe: as Python identifiers, and as text on one line."""

from __future__ import annotations

import itertools
import keyword
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from graphc.ir import topological
from graphc.show.code import Code
from graphc.show.lines import Line


def printable(text: str, limit: int | None = None) -> str:
    """The text with line breaks and other controls as escapes, cut to `limit` characters."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return shown if limit is None or len(shown) <= limit else shown[: limit - 3] + "..."


def identifier(name: str) -> str:
    """The Python name that is nearest to `name`."""
    # Python compares names in this normal form, so two that differ only before it would clash.
    normal = unicodedata.normalize("NFKC", name)
    text = "".join(c if f"_{c}".isidentifier() else "_" for c in normal)
    if not text.isidentifier():
        text = f"_{text}"
    return f"{text}_" if keyword.iskeyword(text) or text == "__debug__" else text


def distinct_names(
    first: Sequence[Code], lines: Iterable[Line], reserved: Iterable[str] | None = None
) -> dict[Code, str]:
    """A different identifier for each symbol; those in `first` have the first choice.

    None is one of the `reserved` words, which by default are the functions that the lines call.
    """
    codes = topological(x for line in lines for x in (line.target, line.value) if x is not None)
    if reserved is None:
        reserved = (x.text.partition(".")[0] for x in codes if x.kind in ("call", "word"))
    taken = set(reserved)
    names: dict[Code, str] = {}
    for code in first:
        if code.text == identifier(code.text) and code.text not in taken:
            names[code] = code.text
            taken.add(code.text)
    candidates: dict[str, Iterator[str]] = {}
    for code in (*first, *codes):
        if code.kind == "symbol" and code not in names:
            options = candidates.setdefault(code.text, _variants(code.text))
            names[code] = next(name for name in options if name not in taken)
            taken.add(names[code])
    return names


def _variants(wanted: str) -> Iterator[str]:
    stem = identifier(wanted.removesuffix("#"))
    if wanted.endswith("#"):
        return (f"{stem}{number}" for number in itertools.count(1))
    return itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
