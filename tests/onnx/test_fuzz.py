"""Whatever a model holds, it loads as a sound graph or raises a GraphError, and does so quickly."""

import math
import random
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, numpy_helper

from graphc import graph
from graphc import onnx as graphc_onnx
from tests.caps import capped, is_small
from tests.onnx import conformance
from tests.onnx.models import convnet, normal, parse, transformer
from tests.onnx.test_load import BATCH_PATTERNS, INTEGERS

SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas()}
WHOLES = [0, 1, -1, 2, 3, -2, -7, 40, 10**6, 2**31, 2**62, -(2**63)]
REALS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e7, 1e30, math.inf, math.nan]
TEXTS = ["", "SAME_UPPER", "VALID", "reflect", "cubic", "reverse", "Relu", "ii", "...,i->", "é"]
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]


@cache
def originals():
    """Whole models, and a case for each set of attributes that each operator has."""
    models = [convnet(), transformer()]
    for formal in models[1].graph.input:
        formal.type.tensor_type.shape.dim[1].dim_value = 3
    for nodes in BATCH_PATTERNS.values():
        text = f"(float[n, 4, 6] x) => (float[] y) {{ {nodes} }}"
        models.append(parse(text, w=normal(6, 6), **INTEGERS))

    def trait(node, dtypes):
        return node.op_type, len(node.input), *(attribute.name for attribute in node.attribute)

    whole = [case for case in conformance.cases() if "_expanded" not in case.name]
    for case in conformance.covering(filter(conformance.has_plain_arrays, whole), trait):
        models += [conformance.with_weights(case, [0], batched)[0] for batched in (False, True)]
    return [model.SerializeToString() for model in models]


def mutate(model, rng):
    """Changes one operator, wire, attribute, stored tensor, size or opset."""
    bodies = [a.g for node in model.graph.node for a in node.attribute if a.g.node]
    owner = rng.choice([model.graph, *bodies])
    node, weights = rng.choice(owner.node), model.graph.initializer
    names = ["", *rng.choice(owner.node).output, *(x.name for x in [*weights, *owner.input])]
    dims = [dim for formal in model.graph.input for dim in formal.type.tensor_type.shape.dim]
    match rng.randrange(12):
        case 0:
            node.op_type = rng.choice(sorted(SCHEMAS))
        case 1:
            mutate_list(node.input, names, rng)
        case 2:
            mutate_list(node.output, [*names, "more"], rng)
        case 3 | 4 | 5 if node.op_type in SCHEMAS:
            mutate_attribute(node, rng)
        case 6 | 7 | 8 if weights:
            mutate_tensor(rng.choice(weights), rng)
        case 9 | 10 if dims:
            rng.choice(dims).dim_value = rng.choice(WHOLES)
        case _:
            model.opset_import[0].version = rng.randrange(32)


def mutate_list(items, choices, rng):
    kind = rng.randrange(4) if items else 0
    if kind == 0:
        items.append(rng.choice(choices))
    elif kind == 1:
        del items[rng.randrange(len(items))]
    else:
        items[rng.randrange(len(items))] = rng.choice(choices)


def mutate_attribute(node, rng):
    formals = SCHEMAS[node.op_type].attributes
    if formals and rng.random() < 0.4:
        name = rng.choice(sorted(formals))
        node.attribute.append(AttributeProto(name=name, type=int(formals[name].type)))
    if not node.attribute:
        return
    attribute = rng.choice(node.attribute)
    attribute.i, attribute.f = rng.choice(WHOLES), rng.choice(REALS)
    attribute.s = rng.choice(TEXTS).encode()
    mutate_list(attribute.ints, WHOLES, rng)
    mutate_list(attribute.floats, REALS, rng)
    mutate_list(attribute.strings, [attribute.s], rng)
    if attribute.HasField("t"):
        mutate_tensor(attribute.t, rng)
    if rng.random() < 0.1:
        node.attribute.remove(attribute)


def mutate_tensor(tensor, rng):
    try:
        array = numpy_helper.to_array(tensor).copy()
    except (KeyError, TypeError, ValueError):
        return  # An earlier change has broken it.
    match rng.randrange(7):
        case 0:
            tensor.data_type = rng.randrange(30)
            return
        case 1:
            mutate_list(tensor.dims, WHOLES, rng)
            return
        case 2:
            array = array.astype(rng.choice(DTYPES))
        case 3:
            shape = list(array.shape)
            mutate_list(shape, [0, 1, 2, 3], rng)
            array = np.resize(array, shape)
        case _ if array.size:
            number = np.array(rng.choice(REALS if array.dtype.kind == "f" else WHOLES))
            array.flat[rng.randrange(array.size)] = number.astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def mutant(rng):
    data = bytearray(rng.choice(originals()))
    if rng.random() < 0.1:
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)
    model = onnx.load_from_string(bytes(data))
    for _ in range(rng.choice([1, 1, 2, 3])):
        mutate(model, rng)
    return model.SerializeToString()


def outcome(seed):
    """How far a mutated model gets."""
    rng = random.Random(seed)
    data, batched, frozen = mutant(rng), rng.random() < 0.1 or None, rng.random() < 0.3
    with capped(f"seed {seed}"):
        try:
            model = graphc_onnx.load(data, batched=batched, frozen=frozen)
            leaves, outputs = list(model.placeholders.values()), list(model.outputs.values())
            if not is_small(outputs + leaves):
                return "loaded"
            feeds = {x: np.ones((2,) * x.batched + x.shape, x.dtype) for x in leaves}
            results = graph.run(outputs, feeds, backend="numpy")
        except graph.GraphError as error:
            return type(error)
        for node, result in zip(outputs, results):
            assert (result.shape[node.batched :], result.dtype) == (node.shape, node.dtype)
    return "ran"


@pytest.mark.filterwarnings("ignore")
def test_each_mutated_model_is_sound_or_refused(effort):
    outcomes = Counter(map(outcome, range(700 * effort)))
    assert min(outcomes[x] for x in ("ran", graph.GraphError, graph.FormatError)) > 35 * effort
