"""Matmul and Einsum with random shapes and specs, against NumPy."""

import functools

import numpy as np

import graphc as graph


def stack_of(rng):
    """Leading axes that broadcast to (2, 3)."""
    return tuple(np.where(rng.random(2) < 0.3, 1, (2, 3)))[rng.integers(3) :]


def check(ours, numpys, shapes, rng):
    arrays = [rng.normal(size=shape) for shape in shapes]
    xs = [graph.Placeholder(shape) for shape in shapes]
    y, expected = ours(*xs), numpys(*arrays)
    weights = rng.normal(size=y.shape)
    value, slopes = graph.run((y, graph.Grad(y, xs, grad_y=weights)), dict(zip(xs, arrays)))
    np.testing.assert_allclose(value, expected, atol=1e-12, strict=True)
    # A product is linear in each operand, so a gradient gives its value at any other operand.
    for position, slope in enumerate(slopes):
        others = list(arrays)
        others[position] = rng.normal(size=shapes[position])
        wanted = np.sum(numpys(*others) * weights)
        np.testing.assert_allclose(np.sum(slope * others[position]), wanted, atol=1e-10)


def test_matmul_of_vectors_matrices_and_stacks(backend, effort):
    rng = np.random.default_rng(0)
    for _ in range(20 * effort):
        rows, inner, columns = rng.choice([0, 1, 2, 3, 5], 3)
        shapes = [
            (inner,) if rng.random() < 0.3 else stack_of(rng) + matrix
            for matrix in ((rows, inner), (inner, columns))
        ]
        check(graph.Matmul, np.matmul, shapes, rng)


def test_einsum_with_repeats_ellipses_and_implicit_outputs(backend, effort):
    rng = np.random.default_rng(1)
    for _ in range(20 * effort):
        sizes = dict(zip("ijK", rng.integers(1, 5, 3)))
        terms = [
            "".join(rng.choice(list(sizes), n)) for n in rng.integers(4, size=rng.integers(1, 4))
        ]
        output = "".join(rng.permutation(sorted(set("".join(terms))))[:2])
        spec = ",".join("..." + term for term in terms) + rng.choice(["", f"->{output}..."])
        shapes = [stack_of(rng) + tuple(sizes[letter] for letter in term) for term in terms]
        check(
            functools.partial(graph.Einsum, spec), functools.partial(np.einsum, spec), shapes, rng
        )
