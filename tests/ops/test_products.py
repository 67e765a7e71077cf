"""Matmul and Einsum with random shapes and specs, against NumPy."""

import functools
import string

import numpy as np
import pytest

import graphc as graph
from tests.caps import capped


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


def built_or_none(spec, xs):
    try:
        return graph.Einsum(spec, *xs)
    except graph.GraphError:
        return None


def test_any_einsum_spec_is_refused_or_means_what_it_does_to_numpy(backend, effort, tmp_path):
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
        with capped(spec):
            node = built_or_none(spec, xs)
        if node is None:
            refused += 1
            if all(array.size for array in arrays):  # NumPy takes any diagonal of an empty array.
                with pytest.raises(ValueError):
                    numpys(*arrays)
            continue
        built.append((spec, node, numpys(*arrays)))
        feeds.update(zip(xs, arrays))
    assert min(len(built), refused) > (len(built) + refused) / 10
    graph.save(tmp_path / "all", nodes := [x for _, x, _ in built])
    assert [x.op for x in graph.load(tmp_path / "all").outputs] == [x.op for x in nodes]
    with capped("running them", seconds=10 * effort):
        values = graph.run(nodes, feeds)
    for (spec, _, expected), value in zip(built, values):
        np.testing.assert_allclose(value, expected, atol=1e-12, strict=True, err_msg=spec)


def one_at_a_time(terms, output, arrays):
    """`np.einsum` from the left, for more operands than it takes at once."""
    result, letters = arrays[0], terms[0]
    for position in range(1, len(terms)):
        later = output + "".join(terms[position + 1 :])
        kept = "".join(x for x in dict.fromkeys(letters + terms[position]) if x in later)
        result = np.einsum(f"{letters},{terms[position]}->{kept}", result, arrays[position])
        letters = kept
    return np.einsum(f"{letters}->{output}", result)


def test_einsum_of_many_operands_in_any_dtype_and_batch(backend, effort):
    rng = np.random.default_rng(3)
    for case in range((6 if backend == "numpy" else 1) * effort):
        letters = rng.permutation(list(string.ascii_letters))[: (52, 5, 20)[case % 3]]
        sizes = dict(zip(letters, rng.choice([1, 2, 2, 3], len(letters))))
        # Each term's letters lie near each other, so that there is a cheap order to find.
        starts = np.sort([*range(0, len(letters), 2), *rng.integers(len(letters), size=case % 50)])
        terms = ["".join([*letters[i : i + 3], *letters[i : i + rng.integers(2)]]) for i in starts]
        output = "".join(rng.permutation(letters)[: rng.integers(3)])
        dtype = rng.choice(["float64", "int64", "uint8", "bool"])
        shapes = [tuple(sizes[letter] for letter in term) for term in terms]
        xs = [graph.Placeholder(shape, rng.random() < 0.2, dtype) for shape in shapes]
        arrays = [rng.uniform(0.8, 3, (1,) * x.batched + x.shape).astype(dtype) for x in xs]
        spec = f"{','.join(terms)}->{output}"
        with capped(spec):
            value = graph.run(graph.Einsum(spec, *xs), dict(zip(xs, arrays)))
        expected = one_at_a_time(terms, output, list(map(np.reshape, arrays, shapes)))
        assert value.dtype == dtype
        np.testing.assert_allclose(value.reshape(expected.shape), expected, 1e-10, err_msg=spec)


def test_a_vast_einsum_spec_takes_little_time(backend):
    x, wide = graph.Placeholder(2), graph.Placeholder((1,) * 32)
    for spec in "i" * 10**6, "." * 10**6, "," * 10**6, "i->" + "i" * 10**6, "i" + "->" * 10**6:
        with capped(spec[:10]):
            assert built_or_none(spec, [x]) is None
    with capped("many operands"):
        assert graph.Einsum(",".join("i" * 2000), *[x] * 2000).shape == ()
        for output, expected in ("i", [1, 2.0**70]), ("", 2.0**70):
            y = graph.Einsum(",".join("i" * 70) + f"->{output}", *[x] * 70)
            np.testing.assert_equal(graph.run(y, {x: [1, 2]}), expected)
    with pytest.raises(graph.ShapeError, match="limit"):
        graph.Einsum("...,i", wide, x)
