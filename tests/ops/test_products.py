"""Matmul and Einsum with random shapes and specs, against NumPy."""

import functools

import numpy as np
import pytest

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


def mangled(rng, spec):
    """The spec with a few characters put in or taken out."""
    pieces = [*"ijK,.->1é \n", "...", "->", "", "", ""]
    for _ in range(rng.choice([0, 1, 1, 2])):
        place = rng.integers(len(spec) + 1)
        spec = spec[:place] + rng.choice(pieces) + spec[place + rng.integers(2) :]
    return spec


def test_any_einsum_spec_is_refused_or_means_what_it_does_to_numpy(backend, effort):
    rng = np.random.default_rng(2)
    built, refused, feeds = [], 0, {}
    # Reading a spec is the same for every back end, and compiling is slow.
    for _ in range((600 if backend == "numpy" else 60) * effort):
        sizes = dict(zip("ijK", rng.integers(4, size=3)))
        terms = [rng.choice([*sizes, "..."], n) for n in rng.integers(4, size=rng.integers(1, 4))]
        output = "".join(rng.permutation([*sizes, "..."])[: rng.integers(4)])
        spec = mangled(rng, ",".join(map("".join, terms)) + rng.choice(["", f"->{output}"]))
        shapes = [
            [n for x in term for n in ([sizes[x]] if x in sizes else stack_of(rng))]
            for term in terms
        ]
        arrays = [rng.normal(size=[1 if rng.random() < 0.1 else n for n in x]) for x in shapes]
        xs = [graph.Placeholder(array.shape) for array in arrays]
        numpys = functools.partial(np.einsum, spec.replace(" ", ""))  # As its `optimize` reads it.
        try:
            node = graph.Einsum(spec, *xs)
        except graph.GraphError:
            refused += 1
            if all(array.size for array in arrays):  # NumPy takes any diagonal of an empty array.
                with pytest.raises(ValueError):
                    numpys(*arrays)
            continue
        built.append((spec, node, numpys(*arrays)))
        feeds.update(zip(xs, arrays))
    assert min(len(built), refused) > (len(built) + refused) / 10
    for (spec, _, expected), value in zip(built, graph.run([x for _, x, _ in built], feeds)):
        np.testing.assert_allclose(value, expected, atol=1e-12, strict=True, err_msg=spec)
