"""Continues a text with a compiled distilgpt2, always taking the likeliest token."""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import tecc

PROMPT = "The best way to learn a new language is"


def greedy_tokens(library: Path, config: dict[str, Any], prompt: list[int]) -> Iterator[int]:
    """Ends with the text, or when the model's context is full."""
    heads = config["n_head"]
    empty = np.zeros((1, heads, 0, config["n_embd"] // heads), np.float32)
    cache = [empty] * 2 * config["n_layer"]
    model = tecc.load(library)
    unseen = prompt
    for length in range(len(prompt), config["n_positions"] + 1):
        ids = np.array([unseen], np.int64)
        mask = np.ones((1, length), np.int64)
        positions = np.arange(length - len(unseen), length, dtype=np.int64)[None]
        logits, *cache = model(ids, mask, positions, *cache)
        token = int(logits[0, -1].argmax())
        if token == config["eos_token_id"]:
            return
        yield token
        unseen = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the exported model's")
    parser.add_argument("library", type=Path)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=32, help="the most to add")
    parser.add_argument("--ids", action="store_true", help="print all token ids in place of text")
    options = parser.parse_args()

    config = json.loads((options.folder / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    if not 0 < len(prompt) <= config["n_positions"]:
        parser.error(f"the prompt must have 1 to {config['n_positions']} tokens")
    ids = [*prompt, *islice(greedy_tokens(options.library, config, prompt), options.tokens)]
    print(ids if options.ids else tokenizer.decode(ids))


if __name__ == "__main__":
    main()
