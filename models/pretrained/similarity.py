"""Ranks sentences by how close their meaning is to the first one's, with a compiled MiniLM."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import tecc

SENTENCES = (
    "A cat is sleeping on the sofa.",
    "Interest rates rose again this quarter.",
    "The kitten naps on the couch.",
    "A dog runs through the park.",
)
MOST_TOKENS = 512  # the model has no later positions


def encode(vocabulary: Path, sentences: Sequence[str]) -> list[NDArray[np.int64]]:
    """The model's inputs: token ids, attention mask and token types."""
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    rows = tokenizer.encode_batch(list(sentences))
    fields = "ids", "attention_mask", "type_ids"
    return [np.array([getattr(row, field) for row in rows], np.int64) for field in fields]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the exported model's")
    parser.add_argument("library", type=Path)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    options = parser.parse_args()
    if len(options.sentences) < 2:
        parser.error("give at least two sentences")

    ids, mask, types = encode(options.folder / "tokenizer.json", options.sentences)
    tokens = tecc.load(options.library)(ids, mask, types)
    sums = (tokens * mask[..., None]).sum(axis=1)
    embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    cosines = embeddings @ embeddings[0]
    for index in np.argsort(-cosines):
        print(f"{cosines[index]:6.3f}  {options.sentences[index]}")


if __name__ == "__main__":
    main()
