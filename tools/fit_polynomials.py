"""Writes graphc/backends/scalar/coefficients.py. Needs mpmath, and takes a few seconds.

Each polynomial is a near-minimax fit by Lawson's reweighted least squares. Its coefficients are
rounded one at a time, lowest first, and the rest are fitted again to make up for each rounding.
"""

import textwrap
from itertools import pairwise
from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
OUTPUT = Path(__file__).parent.parent / "graphc/backends/scalar/coefficients.py"
PRECISION = {4: 24, 8: 53}  # By the size of the float in bytes.
TANH_INDEX, TANH_LIMIT = (6.4, -0.335), 9.5


def rounded(number, size):
    with mp.workprec(PRECISION[size]):
        return float(+number)


def fit(function, low, high, terms, size, scale=None, fixed=()):
    """Coefficients that minimise the error divided by `scale`, by default the function itself."""
    count = 4 * terms + 8
    nodes = [mp.cospi(mp.mpf(2 * k + 1) / (2 * count)) for k in range(count)]
    points = [(low + high + (high - low) * node) / 2 for node in nodes]
    scales = [(scale or function)(x) for x in points]
    rows = [[x**power / s for power in range(terms)] for x, s in zip(points, scales)]
    values = [function(x) / s for x, s in zip(points, scales)]

    def equations(weights):
        columns = list(zip(*rows))
        weighted = [[w * entry for w, entry in zip(weights, column)] for column in columns]
        gram = [[mp.fdot(left, right) for right in columns] for left in weighted]
        return gram, [mp.fdot(left, values) for left in weighted]

    def solve(gram, moments, known):
        start = len(known)
        targets = [m - mp.fdot(row, known) for row, m in zip(gram[start:], moments[start:])]
        return [*known, *mp.lu_solve([row[start:] for row in gram[start:]], targets)]

    def errors(coefficients):
        return [abs(mp.fdot(row, coefficients) - value) for row, value in zip(rows, values)]

    weights, known = [1] * count, list(fixed)
    for _ in range(6):
        misses = errors(solve(*equations(weights), known))
        weights = [weight * miss / max(misses) for weight, miss in zip(weights, misses)]
    system = equations(weights)
    while len(known) < terms:
        known.append(rounded(solve(*system, known)[len(known)], size))
    print(f"{float(max(errors(known)) * 2 ** PRECISION[size]):.2f}", end=" ", flush=True)
    return tuple(map(float, known))


def by_size(function, low, high, terms, **options):
    """One fit for float32 and one for float64."""
    return {size: fit(function, low, high, n, size, **options) for size, n in zip((4, 8), terms)}


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def parts(number, size, widths):
    """Positive floats of so many significant bits each, whose sum is nearly the number."""
    result = []
    for width in widths:
        step = mp.ldexp(1, mp.frexp(number)[1] - min(width, PRECISION[size]))
        result.append(float(mp.floor(number / step) * step))
        number -= result[-1]
    return tuple(result)


def piecewise(pieces):
    """One table for each power, from 31 pieces and a last one that is 1."""
    return tuple(zip(*pieces, (1.0, 0.0, 0.0, 0.0, 0.0)))


def tanh_pieces():
    slope, bend = TANH_INDEX
    edges = [(mp.sqrt(slope**2 + 4 * bend * (k + 0.5)) - slope) / (2 * bend) for k in range(31)]
    first = fit(mp.tanh, 0, edges[0], 5, 4, fixed=(0, 1))
    return piecewise([first, *(fit(mp.tanh, a, b, 5, 4) for a, b in pairwise(edges))])


def erf_pieces():
    first = fit(mp.erf, 0, 1 / 16, 5, 4, fixed=(0,))
    others = (fit(lambda r, k=k: mp.erf(k / 8 + r), -1 / 16, 1 / 16, 5, 4) for k in range(1, 31))
    return piecewise([first, *others])


def atanh_tail(limit, terms):
    tail = of_square(lambda s: (2 * mp.atanh(s) / s - 2) / s**2)
    return by_size(tail, 0, mp.mpf(limit) ** 2, terms, scale=lambda z: 2 / z)


def scaled_erfc(t):
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def log_erfc(size, terms, limit):
    def function(t):
        return mp.log(mp.erfc(1 + t))

    return fit(function, 0, limit - 1, terms, size, scale=lambda t: 1 / mp.erfc(1 + t))


def inverse_pi_words():
    with mp.workprec(1400):
        whole = int(mp.ldexp(1 / (2 * mp.pi), 64 * 19))
    return (0, *((whole >> 64 * k) % 2**64 for k in reversed(range(19))), *[0] * 12)


def definitions():
    """Each name with its comment and its value."""
    half_ln2, quarter_pi = 1.001 * mp.ln2 / 2, 1.01 * mp.pi / 4
    yield (
        "LN2",
        "log(2), with a first part so short that its products with exponents are exact.",
        {4: parts(+mp.ln2, 4, (15, 24)), 8: parts(+mp.ln2, 8, (36, 53))},
    )
    yield (
        "EXP",
        "exp(r) for |r| <= log(2) / 2.",
        by_size(mp.exp, -half_ln2, half_ln2, (6, 12), fixed=(1,)),
    )
    yield (
        "EXP_NARROW",
        "exp(r) for |r| <= log(2) / 32.",
        fit(mp.exp, -half_ln2 / 16, half_ln2 / 16, 7, 8, fixed=(1,)),
    )
    yield "SIXTEENTHS", "2 ** (k / 16).", tuple(float(2 ** (mp.mpf(k) / 16)) for k in range(16))
    yield (
        "EXPM1",
        "(expm1(r) - r) / r**2 for |r| <= log(2) / 2.",
        by_size(
            lambda r: (mp.expm1(r) - r) / r**2, -half_ln2, half_ln2, (5, 10), scale=lambda r: 1 / r
        ),
    )
    yield "ATANH", "(2 atanh(s) / s - 2) / s**2 in s**2, for |s| <= 1/5.", atanh_tail(0.2, (3, 7))
    yield "ATANH_WIDE", "The same for |s| <= 1/3.", atanh_tail(1 / 3, (4, 10))
    yield (
        "ATANH_REST",
        "(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5 in s**2, for |s| <= 1/5.",
        fit(of_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5), 0, 0.04, 8, 8),
    )
    yield "TANH_INDEX", "The piece of x is round(x * (a + b * x)),", TANH_INDEX
    yield "TANH_LIMIT", "up to this x.", TANH_LIMIT
    yield "TANH_PIECES", "tanh(x) in float32: for each power of x, every piece's.", tanh_pieces()
    yield (
        "SINH",
        "sinh(x) / x in x**2, for |x| <= 1.",
        fit(of_square(lambda x: mp.sinh(x) / x), 0, 1, 8, 8, fixed=(1,)),
    )
    yield (
        "HALF_PI",
        "pi / 2 in three parts.",
        {size: parts(mp.pi / 2, size, (53, 53, 53)) for size in PRECISION},
    )
    yield "TURNS", "1 / (2 pi) in words of 64 bits, from its whole part.", inverse_pi_words()
    yield (
        "SIN",
        "sin(r) / r in r**2, for |r| <= pi / 4.",
        by_size(of_square(mp.sinc), 0, quarter_pi**2, (4, 7), fixed=(1,)),
    )
    yield (
        "COS",
        "cos(r) in r**2, for |r| <= pi / 4.",
        by_size(of_square(mp.cos), 0, quarter_pi**2, (5, 8), fixed=(1,)),
    )
    yield (
        "ARCTAN",
        "(arctan(x) - x) / x**3 in x**2, for |x| <= 1.",
        fit(of_square(lambda x: (mp.atan(x) - x) / x**3), 0, 1, 20, 8, scale=lambda z: 1 / z),
    )
    yield "ERF_PIECES", "erf(k / 8 + r) in float32: for each power of r, every k's.", erf_pieces()
    yield (
        "ERF",
        "erf(x) / x - 1 in x**2, for |x| <= 1.",
        by_size(of_square(lambda x: mp.erf(x) / x - 1), 0, 1, (7, 12), scale=lambda z: 1),
    )
    yield (
        "LOG_ERFC",
        "log(erfc(1 + t)), as closely as erf needs it before it reaches 1.",
        {
            4: log_erfc(4, 6, 4),
            8: log_erfc(8, 16, 6),
        },
    )
    yield (
        "ERFC",
        "(1 + 2 x) exp(x**2) erfc(x) - 1 in (x - 4) / (x + 4), for 0 <= x <= 28.",
        fit(lambda t: scaled_erfc(t) - 1, -1, 0.75, 23, 8, scale=scaled_erfc),
    )
    yield (
        "LOGGAMMA",
        "loggamma(2 + t) / (t (t + 1)) for |t| <= 1.",
        fit(lambda t: mp.loggamma(2 + t) / (t * (t + 1)), -1, 1, 29, 8),
    )
    root = mp.findroot(mp.digamma, 1.5)
    yield "DIGAMMA_ROOT", "The positive zero of digamma, in two parts.", parts(root, 8, (53, 53))
    yield (
        "DIGAMMA",
        "(2 + t) digamma(2 + t) / (2 + t - root) for |t| <= 1.",
        fit(lambda t: (2 + t) * mp.digamma(2 + t) / (2 + t - root), -1, 1, 22, 8),
    )
    yield (
        "BERNOULLI",
        "B(2), B(4) and so on.",
        tuple(float(mp.bernoulli(2 * k)) for k in range(1, 11)),
    )


def spell(value, indent=""):
    inner = indent + "    "
    if isinstance(value, dict):
        entries = (f"{inner}{key}: {spell(entry, inner)},\n" for key, entry in value.items())
        return f"{{\n{''.join(entries)}{indent}}}"
    if not isinstance(value, tuple) or len(value) <= 3:
        return repr(value)
    if isinstance(value[0], tuple):
        body = "\n".join(f"{inner}{spell(row, inner)}," for row in value)
    else:
        numbers = " ".join(f"{number!r}," for number in value)
        body = textwrap.fill(numbers, 100, initial_indent=inner, subsequent_indent=inner)
    return f"(\n{body}\n{indent})"


def main():
    lines = [
        '"""Generated by tools/fit_polynomials.py.\n',
        "Polynomials have their constant term first. A dict is keyed by the float's size in bytes.",
        '"""\n\n# fmt: off',
    ]
    print("The largest errors, in units of the rounding error:")
    for name, comment, value in definitions():
        print(name)
        lines.append(f"\n# {comment}\n{name} = {spell(value)}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
