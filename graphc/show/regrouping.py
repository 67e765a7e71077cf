"""The last touches to a line of a formula: fewer brackets, signs, transposes and casts."""

from __future__ import annotations

from graphc.show.code import Code, call, real, transposed, unary

_SYMMETRIC = ("eye", "diag")
_REDUCTIONS = ("sum", "mean", "max", "min", "var", "std", "logsumexp", "linalg.norm")


def regrouped(code: Code) -> Code:
    """The same value. A line is short, so recursion is safe here."""
    return _without_casts(_regrouped(code))


def _regrouped(code: Code) -> Code:
    code = code.with_inputs(map(_regrouped, code.inputs))
    if code.kind == "real":
        return _joined(code.inputs[0], code.text, code.inputs[1])
    if code.is_a("unary", "-"):
        return _negated(code.inputs[0]) or _signed(code.inputs[0])
    if code.is_a("attribute", "T"):
        return _turned(code.inputs[0])
    return _kept_axis(code) if code.kind == "index" else code


def _joined(a: Code, sign: str, b: Code) -> Code:
    """`a + (b - c)` is `a + b - c`, and `2 * (A @ x)` is `2 * A @ x`."""
    if b.kind == "real":
        inner, last = b.inputs
        if sign == "+" and b.text in "+-":
            return _joined(_joined(a, "+", inner), b.text, last)
        if sign == "*" and (b.text in "*/" or (b.text == "@" and not a.ndim)):
            return real(_joined(a, "*", inner), b.text, last)
    if sign == "+" and a.is_a("attribute", "T") and a.inputs[0] is b:
        return real(b, "+", a)
    if sign == "@" and (solved := _solved(a, b)):
        return solved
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


def _solved(a: Code, b: Code) -> Code | None:
    """`inv(A) @ b` is `solve(A, b)`."""
    inverse = a.inputs[0] if a.is_a("attribute", "T") else a
    if not inverse.is_a("call", "linalg.inv") or a.ndim != 2 or b.ndim > 2:
        return None
    matrix = inverse.inputs[0] if inverse is a else transposed(inverse.inputs[0], (1, 0))
    return call("linalg.solve", matrix, b).with_ndim(b.ndim)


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
                [*code.inputs[:position], opposite, *code.inputs[position + 1 :]]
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
    if code.ndim == 0 or code.is_a("call", *_SYMMETRIC):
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


def _kept_axis(code: Code) -> Code:
    """`sum(x, axis=1)[:, None]` is `sum(x, axis=1, keepdims=True)`."""
    reduced, *items = code.inputs
    if reduced.is_a("real", "*", "/") and not all(x.ndim for x in reduced.inputs):
        parts = (_kept_axis(code.with_inputs([x, *items])) if x.ndim else x for x in reduced.inputs)
        pushed = reduced.with_inputs(parts)
        is_kept = any(
            x.kind == "call" and x.ndim == code.ndim > reduced.ndim for x in pushed.inputs
        )
        return pushed.with_ndim(code.ndim) if is_kept else code
    if not reduced.is_a("call", *_REDUCTIONS) or not reduced.inputs[-1].is_a("keyword", "axis"):
        return code
    axis = reduced.inputs[-1].inputs[0].text
    if not axis.isdigit() or [x.text for x in items] != [":"] * int(axis) + ["None"]:
        return code
    return call(reduced.text, *reduced.inputs, keepdims=True).with_ndim(code.ndim)
