"""The source of the few functions that NumPy lacks, for `to_python` to put beside a graph's."""

_SIGMOID = """def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)"""

_SOFTPLUS = """def softplus(x):
    return np.logaddexp(x, 0)"""

_FROM_MATH = """def {0}(x):
    return np.vectorize(math.{0}, otypes=[x.dtype])(x)"""

_GAMMALN = """def gammaln(x):
    infinite = ((x <= 0) & (x == np.floor(x))) | (x > np.float64(2.5e305))
    values = np.vectorize(math.lgamma, otypes=[x.dtype])(np.where(infinite, 1, x))
    return np.where(infinite, np.inf, values)"""

_POLYGAMMA = """def polygamma(n, x):
    # Reflect what is negative, step up by 20, and finish with the asymptotic series.
    z = np.where(x < 0, 1 - np.float64(x), np.float64(x))
    total = sum(math.factorial(n) / (z + k) ** (n + 1) for k in range(20))
    z = z + 20
    total += math.factorial(n - 1) / z**n if n else -np.log(z)
    total += math.factorial(n) / (2 * z ** (n + 1))
    numbers = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
    for k, bernoulli in zip(range(2, 14, 2), numbers):
        total += bernoulli * math.factorial(k + n - 1) / math.factorial(k) / z ** (k + n)
    cotangent = np.polynomial.Polynomial([0, np.pi])
    for _ in range(n):
        cotangent = cotangent.deriv() * np.polynomial.Polynomial([-np.pi, 0, -np.pi])
    reflected = -total - cotangent(1 / np.tan(np.pi * (np.float64(x) - np.round(x))))
    return np.where(x < 0, reflected, (-1) ** (n + 1) * total).astype(x.dtype)"""

_SCATTER_ADD = """def scatter_add(indices, values, axis, shape):
    indices, values = np.broadcast_arrays(indices, values)
    where = list(np.ix_(*map(np.arange, shape)))
    where[axis] = indices
    total = np.zeros(shape, values.dtype)
    np.add.at(total, tuple(where), values)
    return total"""

HELPERS = {
    "sigmoid": _SIGMOID,
    "softplus": _SOFTPLUS,
    "erf": _FROM_MATH.format("erf"),
    "erfc": _FROM_MATH.format("erfc"),
    "gammaln": _GAMMALN,
    "polygamma": _POLYGAMMA,
    "scatter_add": _SCATTER_ADD,
}
