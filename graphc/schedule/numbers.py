"""Lets kernels that differ only in their numbers share code, as an unrolled loop's steps do."""

from __future__ import annotations

from collections.abc import Iterable

from graphc.schedule.kernel import Kernel, Term
from graphc.schedule.plan import Launch


def pass_numbers(launches: Iterable[Launch]) -> None:
    """Moves each literal in which such kernels differ to their launches."""
    families: dict[Kernel, list[Launch]] = {}
    for launch in launches:
        families.setdefault(_without_numbers(launch.kernel), []).append(launch)
    for family in families.values():
        kernel, varying = family[0].kernel, 0
        terms = list(kernel.terms)
        for position, column in enumerate(zip(*(launch.kernel.terms for launch in family))):
            if column.count(column[0]) < len(column):
                terms[position] = Term("number", column[0].dtype, params=(varying,))
                varying += 1
                for launch, term in zip(family, column):
                    launch.numbers += term.params
        kernel = kernel._replace(terms=tuple(terms))
        for launch in family:
            launch.kernel = kernel


def _without_numbers(kernel: Kernel) -> Kernel:
    # A known exponent gets other code, and so other roundings.
    exponents = {term.args[1] for term in kernel.terms if term.op == "power"}
    terms = (
        Term(x.op, x.dtype) if x.op == "literal" and position not in exponents else x
        for position, x in enumerate(kernel.terms)
    )
    return kernel._replace(terms=tuple(terms))
