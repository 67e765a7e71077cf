"""Derivatives as textbooks give them, beside the graphs that they are derivatives of."""

import numpy as np

from graphc import graph
from graphc.graph import (
    BatchMean,
    BatchSum,
    Exp,
    Grad,
    Hessian,
    Jacobian,
    Log,
    LogDet,
    LogSoftmax,
    LogSumExp,
    Maximum,
    Norm,
    ReLU,
    Sigmoid,
    Sin,
    Softmax,
    Softplus,
    Solve,
    Sqrt,
    Tanh,
    Trace,
)

FEEDS = {}
_random = np.random.default_rng(0)


def leaf(name, *shape, batched=False):
    node = graph.Placeholder(shape, batched, name=name)
    value = _random.uniform(0.2, 1.2, (7,) * batched + shape)
    FEEDS[node] = (
        value + 3 * np.eye(3)
        if name in "AS"
        else value * (1 if not shape else _random.choice([-1, 1], value.shape))
    )
    return node


X, y, w, v = leaf("X", 5, 3), leaf("y", 5), leaf("w", 3), leaf("v", 3)
A, S, B, b, mu = leaf("A", 3, 3), leaf("S", 3, 3), leaf("B", 3, 3), leaf("b", 3), leaf("mu", 3)
W, Y, u, c = leaf("W", 3, 4), leaf("Y", 5, 4), leaf("u", 4), leaf("c", 4)
U, V = leaf("U", 5, 2), leaf("V", 4, 2)
s, r, lam, m, sigma = (leaf(name) for name in ("s", "r", "lam", "m", "sigma"))
x, t, k = leaf("x", 3, batched=True), leaf("t", batched=True), leaf("k", 4, batched=True)

squares = ((X @ w - y) ** 2).sum()
ridge = squares + lam * (w**2).sum()
logistic = (Softplus(X @ w) - y * (X @ w)).sum()
p = Sigmoid(X @ w)
likelihood = (y * Log(p) + (1 - y) * Log(1 - p)).sum()
network = 0.5 * ((Tanh(X @ W) @ u - y) ** 2).sum()
normal = (-Log(sigma) - (y - m) ** 2 / (2 * sigma**2)).sum()
one_normal = -Log(sigma) - (s - m) ** 2 / (2 * sigma**2)
gaussian = -0.5 * (v - mu) @ Solve(S, v - mu) - 0.5 * LogDet(S)
batch_logistic = BatchMean(Softplus(x @ w) - t * (x @ w))
batch_softmax = BatchMean(LogSumExp(x @ W + c) - k @ (x @ W + c))
batch_network = BatchMean(0.5 * (ReLU(x @ W) @ u - t) ** 2)

CASES = {
    "least squares": (Grad(squares, w), "2 * X.T @ (X @ w - y)"),
    "least squares, residual turned": (
        Grad(0.5 * ((y - X @ w) ** 2).sum(), w),
        "X.T @ (X @ w - y)",
    ),
    "least squares as a dot product": (Grad((X @ w - y) @ (X @ w - y), w), "2 * X.T @ (X @ w - y)"),
    "least squares as a norm": (Grad(Norm(X @ w - y) ** 2, w), "2 * X.T @ (X @ w - y)"),
    "mean squared error": (Grad(((X @ w - y) ** 2).mean(), w), "2 * X.T @ (X @ w - y) / 5"),
    "least squares Hessian": (Hessian(squares, w), "2 * X.T @ X"),
    "ridge": (Grad(ridge, w), "2 * (X.T @ (X @ w - y) + lam * w)"),
    "ridge Hessian": (Hessian(ridge, w), "2 * (X.T @ X + lam * eye(3))"),
    "lasso": (Grad(0.5 * squares + lam * abs(w).sum(), w), "X.T @ (X @ w - y) + lam * sign(w)"),
    "matrix least squares": (Grad(((X @ W - Y) ** 2).sum(), W), "2 * X.T @ (X @ W - Y)"),
    "matrix factorisation": (Grad(((U @ V.T - Y) ** 2).sum(), V), "2 * (U @ V.T - Y).T @ U"),
    "logistic regression": (Grad(logistic, w), "X.T @ (sigmoid(X @ w) - y)"),
    "logistic likelihood": (Grad(likelihood, w), "X.T @ (y - sigmoid(X @ w))"),
    "logistic margins": (
        Grad(Log(1 + Exp(-y * (X @ w))).sum(), w),
        "-X.T @ (y * sigmoid(-y * (X @ w)))",
    ),
    "logistic Hessian": (Hessian(logistic, w), "p = sigmoid(X @ w)\nX.T @ diag(p * (1 - p)) @ X"),
    "Poisson regression": (Grad((Exp(X @ w) - y * (X @ w)).sum(), w), "X.T @ (exp(X @ w) - y)"),
    "hinge loss": (
        Grad(Maximum(1 - y * (X @ w), 0).sum(), w),
        "-X.T @ (y * (1 - y * (X @ w) > 0))",
    ),
    "softmax regression": (
        Grad(LogSumExp(X @ W, 1).sum() - (Y * (X @ W)).sum(), W),
        "X.T @ (softmax(X @ W, axis=1) - Y)",
    ),
    "cross-entropy": (Grad(-(v * LogSoftmax(w)).sum(), w), "sum(v) * softmax(w) - v"),
    "log-sum-exp": (Grad(Log(Exp(w).sum()), w), "softmax(w)"),
    "log-sum-exp Hessian": (Hessian(LogSumExp(w), w), "p = softmax(w)\ndiag(p) - outer(p, p)"),
    "softmax Jacobian": (Jacobian(Softmax(w), w), "p = softmax(w)\ndiag(p) - outer(p, p)"),
    "layer Jacobian": (Jacobian(Tanh(X @ w), w), "diag(1 - tanh(X @ w) ** 2) @ X"),
    "linear Jacobian": (Jacobian(X @ w + y, w), "X"),
    "quadratic form": (Grad(w @ A @ w, w), "(A + A.T) @ w"),
    "quadratic form Hessian": (Hessian(w @ A @ w, w), "A + A.T"),
    "quadratic function": (Grad(0.5 * w @ (A @ w) - b @ w, w), "0.5 * (A + A.T) @ w - b"),
    "bilinear form": (Grad(w @ A @ v, A), "outer(w, v)"),
    "trace of a product": (Grad(Trace(A @ B), A), "B.T"),
    "trace of a quadratic": (Grad(Trace(W.T @ A @ W), W), "(A + A.T) @ W"),
    "trace of an inverse": (Grad(Trace(graph.Inverse(A)), A), "Z = linalg.inv(A)\n-(Z @ Z).T"),
    "log-determinant": (Grad(LogDet(A), A), "linalg.inv(A).T"),
    "network, output layer": (Grad(network, u), "H = tanh(X @ W)\nH.T @ (H @ u - y)"),
    "network, hidden layer": (
        Grad(network, W),
        "H = tanh(X @ W)\nX.T @ (outer(H @ u - y, u) * (1 - H ** 2))",
    ),
    "normal mean": (Grad(normal, m), "sum(y - m) / sigma ** 2"),
    "normal deviation": (Grad(normal, sigma), "sum((y - m) ** 2) / sigma ** 3 - 5 / sigma"),
    "one normal's deviation": (Grad(one_normal, sigma), "(s - m) ** 2 / sigma ** 3 - 1 / sigma"),
    "Gaussian mean": (Grad(gaussian, mu), "P = linalg.inv(S)\n0.5 * (P + P.T) @ (v - mu)"),
    "Gaussian covariance": (
        Grad(gaussian, S),
        "P = linalg.inv(S)\nd = v - mu\n0.5 * (outer(P.T @ d, P @ d) - P.T)",
    ),
    "norm": (Grad(Norm(w), w), "w / linalg.norm(w)"),
    "norm by hand": (Grad(Sqrt((w * w).sum()), w), "w / sqrt(w @ w)"),
    "norm Hessian": (Hessian(Norm(w), w), "n = linalg.norm(w)\neye(3) / n - outer(w, w) / n ** 3"),
    "1-norm": (Grad(Norm(w, p=1), w), "sign(w)"),
    "variance": (Grad(graph.Variance(y), y), "2 * (y - mean(y)) / 5"),
    "polynomial": (Grad(s**3 + 2 * s**2 - 5 * s + 1, s), "3 * s ** 2 + 4 * s - 5"),
    "product rule": (Grad(s * Exp(s), s), "(1 + s) * exp(s)"),
    "quotient rule": (Grad(s / (1 + s**2), s), "(1 - s ** 2) / (1 + s ** 2) ** 2"),
    "chain rule": (Grad(Sin(s**2), s), "2 * s * cos(s ** 2)"),
    "entropy": (Grad(s * Log(s), s), "log(s) + 1"),
    "self power": (Grad(s**s, s), "s ** s * (log(s) + 1)"),
    "power rule": (Grad(s**r, s), "r * s ** (r - 1)"),
    "bell, second derivative": (Hessian(Exp(-(s**2) / 2), s), "(s ** 2 - 1) * exp(-s ** 2 / 2)"),
    "tanh, second derivative": (Hessian(Tanh(s), s), "-2 * tanh(s) * (1 - tanh(s) ** 2)"),
    "Rosenbrock": (
        Grad(100 * (r - s**2) ** 2 + (1 - s) ** 2, s),
        "-400 * s * (r - s ** 2) - 2 * (1 - s)",
    ),
    "batched least squares": (
        Grad(BatchSum((x @ w - t) ** 2), w),
        "2 * batch_sum((x @ w - t) * x)",
    ),
    "batched logistic regression": (
        Grad(batch_logistic, w),
        "batch_mean((sigmoid(x @ w) - t) * x)",
    ),
    "batched logistic Hessian": (
        Hessian(batch_logistic, w),
        "p = sigmoid(x @ w)\nbatch_mean(p * (1 - p) * outer(x, x))",
    ),
    "batched ridge": (
        Grad(BatchMean((x @ w - t) ** 2) + lam * w @ w, w),
        "2 * (batch_mean((x @ w - t) * x) + lam * w)",
    ),
    "batched softmax weights": (
        Grad(batch_softmax, W),
        "batch_mean(outer(x, softmax(x @ W + c) - k))",
    ),
    "batched softmax bias": (Grad(batch_softmax, c), "batch_mean(softmax(x @ W + c) - k)"),
    "batched network": (
        Grad(batch_network, W),
        "batch_mean((relu(x @ W) @ u - t) * outer(x, u * (x @ W >= 0)))",
    ),
    "per example": (Grad((x @ w - t) ** 2, w, per_example=True), "2 * (x @ w - t) * x"),
}
