"""The last touches to a line of a formula: fewer brackets, signs, transposes and casts."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.show.code import Code, call, real, transposed, unary

_REDUCTIONS = ("sum", "mean", "max", "min", "var", "std", "logsumexp", "linalg.norm")


def regrouped(code: Code) -> Code:
    """The same value. A line is short, so recursion is safe here."""
    return _without_casts(_regrouped(code))


def _regrouped(code: Code) -> Code:
    match code := code.with_inputs(map(_regrouped, code.inputs)):
        case Code("real", sign, [a, b]):
            return _joined(a, sign, b)
        case Code("unary", "-", [x]):
            return _negated(x) or _signed(x)
        case Code("attribute", "T", [x]):
            return _turned(x)
        case Code("index", _, [x, *items]):
            return _kept_axis(x, items) or code
    return code


def _joined(a: Code, sign: str, b: Code) -> Code:
    """`a + (b - c)` is `a + b - c`, `2 * (A @ x)` is `2 * A @ x`, and `inv(A) @ b` is `solve`."""
    if b.kind == "real":
        goes_on = (
            b.text in "+-" if sign == "+" else b.text in "*/" or (b.text == "@" and not a.ndim)
        )
        if sign in "+*" and goes_on:
            return real(_joined(a, sign, b.inputs[0]), b.text, b.inputs[1])
    turned = a.is_a("attribute", "T")
    plain = a.inputs[0] if turned else a
    if sign == "+" and turned and plain is b:
        return real(b, "+", a)
    if sign == "@" and plain.is_a("call", "linalg.inv") and a.ndim == 2 >= b.ndim:
        matrix = transposed(plain.inputs[0], (1, 0) if turned else (0, 1))
        return call("linalg.solve", matrix, b).with_ndim(b.ndim)
    return real(a, sign, b)


def _without_casts(code: Code) -> Code:
    """NumPy converts an integer or a bool by itself, where it meets a float."""
    inputs = [_without_casts(x) for x in code.inputs]
    if code.kind == "real":
        a, b = inputs
        if _is_cast(a) and _is_float(b):
            inputs[0] = a.inputs[0]
        elif _is_cast(b) and _is_float(a):
            inputs[1] = b.inputs[0]
    return code.with_inputs(inputs)


def _is_cast(code: Code) -> bool:
    return code.is_a("method", "astype") and code.inputs[1].text == "float64"


def _is_float(code: Code) -> bool:
    """False for what may be written with whole numbers alone."""
    if code.is_a("call", "where", "full"):
        return any(map(_is_float, code.inputs[1:]))
    if code.kind in ("real", "unary"):
        return any(map(_is_float, code.inputs))
    return not code.text.isdigit()


def _negated(code: Code) -> Code | None:
    """`-code` with no sign in front, if it has a difference as a factor."""
    if code.is_a("unary", "-"):
        return code.inputs[0]
    if code.is_a("call", "outer", "batch_sum", "batch_mean", "sum", "mean", "diag"):
        positions = range(len(code.inputs) if code.text == "outer" else 1)
    elif code.is_a("real", "*", "/", "@"):
        positions = range(1 if code.text == "/" else 2)
    elif code.is_a("real", "-") and not code.inputs[0].is_a("real", "+"):
        a, b = code.inputs
        return None if a.kind == "literal" or a.is_a("real", "-") else real(b, "-", a)
    else:
        return None
    for position in positions:
        if opposite := _negated(code.inputs[position]):
            return code.with_inputs(
                opposite if i == position else x for i, x in enumerate(code.inputs)
            )
    return None


def _signed(code: Code) -> Code:
    """`-(a * b)` is `-a * b`, and `-(a + b)` is `-a - b`."""
    if code.is_a("real", "+"):
        return real(_signed(code.inputs[0]), "-", code.inputs[1])
    if code.is_a("real", "*", "/", "@"):
        return code.with_inputs([_signed(code.inputs[0]), code.inputs[1]])
    return unary("-", code)


def _turned(code: Code) -> Code:
    """The transpose of a matrix, pushed inwards wherever that saves transposes."""
    if code.ndim == 0 or code.is_a("call", "eye", "diag"):
        return code
    if code.is_a("call", "outer"):
        return code.with_inputs(code.inputs[::-1])
    plain = transposed(code, (1, 0))
    if code.kind not in ("real", "unary") or any(x.ndim not in (0, 2) for x in code.inputs):
        return plain
    turned = [_turned(x) for x in code.inputs]
    if code.text == "+" and set(turned) == set(code.inputs):
        return code
    pushed = code.with_inputs(turned[::-1] if code.text == "@" else turned)
    return min(plain, pushed, key=_transposes)


def _transposes(code: Code) -> int:
    return code.is_a("attribute", "T") + sum(map(_transposes, code.inputs))


def _kept_axis(reduced: Code, items: Sequence[Code]) -> Code | None:
    """`sum(x, axis=1)[:, None]` is `sum(x, axis=1, keepdims=True)`, beside scalars too."""
    match reduced:
        case Code("real", "*" | "/" as sign, [a, b]) if not (a.ndim and b.ndim):
            left, right = (_kept_axis(x, items) if x.ndim else x for x in (a, b))
            return real(left, sign, right) if left and right and reduced.ndim else None
        case Code("call", name, [*_, Code("keyword", "axis", [axis])]) if name in _REDUCTIONS:
            if axis.text.isdigit() and [x.text for x in items] == [":"] * int(axis.text) + ["None"]:
                return call(name, *reduced.inputs, keepdims=True).with_ndim(reduced.ndim + 1)
    return None
