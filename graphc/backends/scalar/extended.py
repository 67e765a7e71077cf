"""Numbers with about twice a float64's precision, for results that magnify rounding errors."""

from __future__ import annotations

from graphc.backends.scalar.protocol import Value


class Extended:
    """The unevaluated sum of a float64 and a far smaller one. Both must be finite."""

    def __init__(self, head: Value, tail: Value) -> None:
        self.head, self.tail = head, tail

    @staticmethod
    def of(x: Value) -> Extended:
        return Extended(x, x.like(0))

    @staticmethod
    def sum(a: Value, b: Value | float) -> Extended:
        """`a + b` exactly."""
        head = a + b
        from_b = head - a
        return Extended(head, (a - (head - from_b)) + (b - from_b))

    @staticmethod
    def product(a: Value, b: Value) -> Extended:
        """`a * b` exactly, if neither is near the ends of the range."""
        head = a * b
        if a.fn.has_fma:
            return Extended(head, a.fn.fma(a, b, -head))
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        tail = a_high * b_high - head + a_high * b_low + a_low * b_high + a_low * b_low
        return Extended(head, tail)

    def __add__(self, other: Extended) -> Extended:
        heads = Extended.sum(self.head, other.head)
        return Extended(heads.head, heads.tail + (self.tail + other.tail))

    def __mul__(self, other: Extended) -> Extended:
        heads, fma = Extended.product(self.head, other.head), self.head.fn.fma
        tail = fma(self.head, other.tail, fma(self.tail, other.head, heads.tail))
        return Extended(heads.head, tail)

    def __truediv__(self, other: Extended) -> Extended:
        quotient = self.head / other.head
        back = Extended.product(quotient, other.head)
        rest = self.head - back.head - back.tail + self.tail - quotient * other.tail
        return Extended(quotient, rest / other.head)

    def times(self, factor: Value | float) -> Extended:
        """The product with zero or a power of two of either sign, which is exact."""
        return Extended(self.head * factor, self.tail * factor)

    def rounded(self) -> Value:
        return self.head + self.tail


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of 26 bits each, whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high
