"""Ranks a sentence's tokens by their effect on its similarity to another sentence.

The model is a published ONNX file. Once imported it is an ordinary graph, so the similarity can be
differentiated with respect to a value inside it: the embedding of each token.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from graphc import graph, onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
EMBEDDINGS = "/embeddings/word_embeddings/Gather_output_0"


def tokenize(sentences: list[str]) -> tuple[list[list[str]], dict[str, np.ndarray]]:
    """Each sentence's tokens, and the padded batch that the model takes."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    feeds = {
        "input_ids": np.array([each.ids for each in encoded]),
        "attention_mask": np.array([each.attention_mask for each in encoded]),
        "token_type_ids": np.array([each.type_ids for each in encoded]),
    }
    return [each.tokens[: sum(each.attention_mask)] for each in encoded], feeds


def main(
    sentence: str = "Yesterday my neighbour's dog barked at the postman",
    other: str = "A puppy is making noise",
) -> tuple[float, list[tuple[str, float]]]:
    (tokens, _), feeds = tokenize([sentence, other])
    shapes = {name: array.shape[1:] for name, array in feeds.items()}
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), shapes)

    # A sentence's vector is the direction of the sum of its tokens' states.
    mask = graph.Cast(model.placeholders["attention_mask"], "float32")
    total = mask @ model.outputs["last_hidden_state"]
    vectors = graph.BatchToAxis(total / graph.Norm(total), 2)
    similarity = vectors[0] @ vectors[1]

    # How fast the similarity falls as each token's embedding fades: gradient times input.
    embeddings = model.nodes[EMBEDDINGS]
    effects = graph.ReduceSum(graph.Grad(similarity, embeddings) * embeddings, -1)
    value, (effect, _) = graph.run((similarity, effects), feeds)

    words = list(zip(tokens, map(float, effect)))[1:-1]  # Without the two markers.
    ranking = sorted(words, key=lambda pair: -abs(pair[1]))
    print(f"similarity to {other!r}: {value:.3f}")
    for token, amount in ranking:
        print(f"{amount:+8.4f}  {token}")
    return float(value), ranking


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentence", nargs="?", default=argparse.SUPPRESS)
    parser.add_argument("other", nargs="?", default=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
