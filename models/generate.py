"""Continues a text with a decoder that was compiled with `--state auto --last logits:1`."""

import argparse
from collections.abc import Iterator
from itertools import islice, takewhile

import numpy as np
from tokenizers import Tokenizer

import tecc


def greedy_tokens(model: tecc.Model, prompt: list[int]) -> Iterator[int]:
    state = model.new_state()
    unseen = prompt
    while True:
        seen, total = state.length, state.length + len(unseen)
        known = {
            "input_ids": np.array([unseen]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
            "use_cache_branch": np.array([seen > 0]),
        }
        logits = state.run({info.name: known[info.name] for info in model.inputs})["logits"]
        unseen = [int(logits.argmax())]
        yield unseen[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=32, help="the most to add")
    parser.add_argument("--end", default="<|endoftext|>", help="the token that ends a text")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(options.tokenizer)
    prompt, end = tokenizer.encode(options.prompt).ids, tokenizer.token_to_id(options.end)
    tokens = islice(greedy_tokens(tecc.load(options.library), prompt), options.tokens)
    print(tokenizer.decode([*prompt, *takewhile(lambda token: token != end, tokens)]))


if __name__ == "__main__":
    main()
