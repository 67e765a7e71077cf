"""NumPy code that is given nodes builds graphs of the same meaning."""

import inspect

import numpy as np
import pytest
from scipy import special

from graphc import graph
from graphc.ops.counterparts import FUNCTIONS

RNG = np.random.default_rng(0)
ARRAYS = {
    "m": RNG.uniform(0.1, 0.9, (3, 4)),
    "v": RNG.uniform(0.1, 0.9, 4),
    "t": RNG.normal(size=(2, 4, 3)),
    "s": np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 2]]),
    "i": np.array([[3, 0], [1, 1], [2, -1]]),
}
UNARY = """abs fabs negative positive reciprocal square sqrt sign floor ceil rint exp exp2 expm1 log
    log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh isnan isinf isfinite
    logical_not"""
BINARY = """add subtract multiply divide floor_divide mod divmod power maximum minimum logaddexp
    arctan2 equal not_equal greater greater_equal less less_equal logical_and logical_or
    logical_xor matmul vecdot add.outer"""
REDUCTIONS = "sum mean prod max min amax amin any all argmax argmin var std"
EXPRESSIONS = [
    *(f"np.{name}(m)" for name in UNARY.split()),
    *(f"np.{name}(m, v)" for name in BINARY.split()),
    *(f"np.{name}(m)" for name in REDUCTIONS.split()),
    *(f"np.{name}(t, 1, keepdims=True)" for name in REDUCTIONS.split()),
    *(f"special.{name}(m)" for name in ("erf", "erfc", "expit", "log_expit", "gammaln", "psi")),
    *"""np.ones(4) - m; np.ones((2, 3)) @ m; np.float32(2) * m; np.ones(4) < v; np.bitwise_and(i, 2)
    np.invert(i); np.add.reduce(m); np.maximum.reduce(m, 1); np.logaddexp.reduce(m, axis=1)
    np.add.accumulate(m); np.sum(i, dtype='int8'); np.mean(a=i, axis=0, out=None)
    np.var(m, ddof=1); np.cumsum(m); np.cumsum(i, 1, 'int8'); np.diff(m, 2); np.diff(m > 0.5)
    np.sort(m, 0); np.sort(m, None); np.argsort(m, kind='stable'); np.where(m > 0.5, m, 0)
    np.clip(m, 0.3, None); np.clip(0.5, v, 0.7); np.round(t); np.around(t, 2); np.round(i * 7, -1)
    np.astype(m, 'float32'); np.copy(m); m + np.shape(m)[0] * np.ndim(m) * np.size(m)
    np.ones(4, np.result_type(i, 1)) + i[0, 0]
    np.linalg.norm(t); np.linalg.norm(v, 1); np.linalg.norm(m, np.inf); np.linalg.norm(m, 1)
    np.linalg.norm(m, 'fro'); np.linalg.norm(m, 3, 0, True); np.linalg.norm(t, -1, (2, 0))
    np.linalg.vector_norm(m, ord=1); np.einsum('ij,j', m, v, optimize=True); np.dot(m, v)
    np.dot(m, t); np.dot(2, m); np.inner(m, m); np.vdot(m, m); np.tensordot(t, m.T)
    np.linalg.tensordot(m, t, axes=([1, 0], [1, 2])); np.outer(m, v); np.linalg.outer(v, v)
    np.linalg.matmul(m, v); np.linalg.vecdot(m, v); np.linalg.cholesky(s); np.linalg.inv(s)
    np.linalg.cholesky(s, upper=True); np.linalg.solve(s, m); np.linalg.slogdet(-s)
    np.linalg.slogdet(0 * s); np.linalg.diagonal(t); np.linalg.trace(t, offset=1); np.diag(m, 1)
    np.diag(v); np.diag(v, -2); np.diag(i[0], 1); np.diagonal(t, 1, 1, 2); np.trace(t); np.tril(m)
    np.triu(m, k=1); np.reshape(m, (2, -1)); np.ravel(t); np.transpose(a=t)
    np.matrix_transpose(t); np.linalg.matrix_transpose(t); np.swapaxes(t, axis1=0, axis2=1)
    np.moveaxis(t, 0, -1); np.expand_dims(m, 1); np.squeeze(m[None]); np.atleast_1d(v[0])
    np.atleast_2d(v); np.broadcast_to(v, (2, 4)); np.broadcast_arrays(m, v); np.pad(m, (1, 2))
    np.pad(v, 1, constant_values=7); np.flip(m); np.flipud(m); np.fliplr(m); np.roll(m, 5)
    np.roll(t, (1, -1), (1, 2)); np.concatenate([m, np.ones((1, 4))]); np.stack([v, v], 1)
    np.concatenate([m, v], None); np.hstack([v, 1.0]); np.hstack([m, m]); np.vstack([m, v])
    np.column_stack([v, m.T]); np.split(m, 2, 1); np.array_split(v, 3); np.tile(v, (2, 2))
    np.repeat(m, 2); np.repeat(m, [1, 0, 2], 0); np.take(m, i); np.take(m, i, 1)
    np.take_along_axis(m, i, 1); np.zeros_like(i); np.ones_like(m, dtype=bool)
    np.full_like(i, 2.5); np.sum(t, 1, None, None, True); np.var(m, 0, None, None, 1)
    np.max(m, 0, None, True); np.std(m, correction=1); np.ravel(m, order='C'); np.ravel(m, 'C')
    np.tile(A=v, reps=2); np.linalg.solve(s, b=m); np.split(m, indices_or_sections=2, axis=1)
    np.take(m, i, None, None, 'raise'); np.zeros_like(m, None, 'K', False); np.copy(m, 'F')
    np.stack([v, v], 0, None, casting='same_kind'); np.hstack([i, i], dtype='f4')
    np.vstack([i, i], dtype='f4'); np.atleast_2d(v, v[0], m); np.trace(i, dtype='f4')
    np.linalg.trace(i, dtype='f4'); np.linalg.vecdot(m, m, axis=0); np.pad(v, 1, 'constant')
    np.broadcast_to(v, (2, 4), True); np.rint(i); np.fabs(i.astype('i2')); np.divmod(7, v)
    np.exp2(i.astype('i2')); np.add.outer(i, i, dtype='f4'); special.log1p(v); special.expm1(v)
    m.var(0, 'f8', ddof=1); m.sum(out=None); m.argsort(0, 'stable')
    m.argsort(kind='stable'); m.astype('f4', copy=False)
    m.ravel(order='C'); np.sort(m, 0, 'mergesort'); np.concatenate(t); np.stack(m, 1)""".replace(
        "\n    ", "; "
    ).split("; "),
]
SINCE_NUMPY_2_1 = ["np.cumulative_sum(m, axis=1)", "np.unstack(m, axis=1)"]
EXPRESSIONS += SINCE_NUMPY_2_1 if hasattr(np, "unstack") else []


def parts(value):
    return list(value) if isinstance(value, tuple | list) else [value]


def evaluate(expression, names):
    return parts(eval(expression, {"np": np, "special": special}, names))


def test_each_expression_means_what_it_means_to_numpy(backend):
    nodes = {name: graph.Placeholder(x.shape, True, x.dtype) for name, x in ARRAYS.items()}
    feeds = {nodes[name]: np.stack([x, x]) for name, x in ARRAYS.items()}
    results = graph.run({text: evaluate(text, nodes) for text in EXPRESSIONS}, feeds)
    for text in EXPRESSIONS:
        for result, expected in zip(results[text], evaluate(text, ARRAYS), strict=True):
            twice = np.stack([expected, expected])
            np.testing.assert_allclose(result, twice, 1e-12, 1e-14, err_msg=text, strict=True)


def test_every_counterpart_is_among_the_expressions():
    text = " ".join(EXPRESSIONS + SINCE_NUMPY_2_1)
    assert [name for name in FUNCTIONS if f"np.{name}(" not in text] == []


def test_numpys_own_defaults_may_be_passed_on():
    m = graph.Placeholder((3, 4))
    for function in np.sum, np.mean, np.max, np.var, np.diff, np.sort, np.ones_like, np.trace:
        _, *optional = inspect.signature(function).parameters.values()
        assert function(m, **{p.name: p.default for p in optional}).op == function(m).op


def test_scipys_functions_take_small_integers_at_full_precision():
    counts = np.uint8([1, 3, 200])
    for function in special.gammaln, special.log_expit:
        result = graph.run(function(graph.Constant(counts)))
        np.testing.assert_allclose(result, function(counts.astype(float)), 1e-14)


def test_a_weak_node_counts_as_a_python_number():
    n = graph.BatchSize(graph.Placeholder(batched=True))
    assert np.result_type(n, np.float32) == np.result_type(1, np.float32)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("np.median(m)", "np.median has no counterpart"),
        ("np.linalg.svd(m)", "np.linalg.svd has no counterpart"),
        ("np.fft.fft(m)", "np.fft.fft has no counterpart"),
        ("np.cbrt(m)", "np.cbrt has no counterpart"),
        ("special.j0(m)", "j0 has no counterpart"),
        ("np.multiply.accumulate(m)", "np.multiply.accumulate has no counterpart"),
        ("np.exp(m, where=True)", "np.exp.*where"),
        ("np.sum(m, initial=1)", "np.sum.*initial"),
        ("np.where(m)", "np.where"),
        ("np.ones(4).__iadd__(m)", "np.add cannot write a node into an array"),
        ("np.pad(m, 1, 'reflect')", "np.pad with mode='reflect'"),
        ("np.reshape(m, -1, order='F')", "np.reshape with order='F'"),
        ("np.ravel(m, 'F')", "np.ravel with order='F'"),
        ("m.flatten(order='F')", "ravel with order='F'"),
        ("np.take(m, 0, mode='clip')", "np.take with mode='clip'"),
        ("np.sum(m, 0, None, np.ones(4))", "np.sum cannot write a node into an array"),
        ("np.zeros(shape=3, like=m)", "np.zeros has no counterpart"),
        # Unlike LogGamma, this is NaN below 0. A ufunc's name alone does not say what it is.
        ("special.loggamma(m)", "scipy.special.loggamma has no counterpart"),
        ("np.linalg.norm(m, 2)", "np.linalg.norm of a matrix with ord=2"),
    ],
)
def test_what_has_no_counterpart_is_a_type_error_that_names_it(expression, message):
    with pytest.raises(TypeError, match=message):
        evaluate(expression, {"m": graph.Placeholder((3, 4))})


def test_a_node_remembers_the_line_that_called_numpy():
    y = np.linalg.norm(graph.Placeholder(3))
    assert y.source.text.startswith("y = np.linalg.norm")


def test_a_mean_of_one_number_for_each_example_warns():
    with pytest.warns(UserWarning, match="BatchMean"):
        assert np.mean(graph.Placeholder((), True)).batched
