"""Ranks a sentence's tokens by their effect on its similarity to another sentence.

The model is a published ONNX file. Once imported it is an ordinary graph, so the similarity can be
differentiated with respect to a value inside it: the embedding of each token.
"""

import argparse
import json
import re
import unicodedata
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from graphc import graph, onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
EMBEDDINGS = "/embeddings/word_embeddings/Gather_output_0"


def word_pieces(sentence: str, vocabulary: dict[str, int]) -> list[str]:
    """BERT's tokens for text in an alphabet: of each word, the longest known pieces in turn."""
    letters = unicodedata.normalize("NFD", sentence.lower())
    tokens = ["[CLS]"]
    for word in re.findall(
        r"[^\W_]+|\S", "".join(c for c in letters if not unicodedata.combining(c))
    ):
        prefix = ""
        while word:
            ends = (end for end in range(len(word), 0, -1) if prefix + word[:end] in vocabulary)
            end = next(ends, 0)
            tokens.append(prefix + word[:end] if end else "[UNK]")
            word, prefix = word[end:] if end else "", "##"
    return [*tokens, "[SEP]"]


def tokenize(sentences: list[str]) -> tuple[list[list[str]], dict[str, np.ndarray]]:
    """Each sentence's tokens, and the padded batch that the model takes."""
    settings = Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes()
    vocabulary = json.loads(settings)["model"]["vocab"]
    tokens = [word_pieces(sentence, vocabulary) for sentence in sentences]
    ids = np.zeros((len(tokens), max(map(len, tokens))), np.int64)  # 0 is the padding.
    for row, each in zip(ids, tokens):
        row[: len(each)] = [vocabulary[token] for token in each]
    return tokens, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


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
