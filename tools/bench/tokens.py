"""Compares a decoder's time for a token with that of reading its weights and its cache once.

Usage: python -m tools.bench.tokens LIBRARY

The library is for cpu, with its weights inside. It keeps a state, and takes tokens and a mask.
"""

import argparse
import re
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

import tecc
from tecc._programs import program

PROMPT_PIECE = 128
# tecc-run's bandwidth is the best of as many reads.
TOKENS_IN_A_TURN = 5


def bytes_a_second(library: Path, threads: int) -> float:
    command = [str(program("tecc-run")), str(library), "--profile", "--runs=1"]
    printed = subprocess.check_output([*command, f"--threads={threads}"], text=True)
    return 1e9 * float(re.findall(r"(\d+) GB/s from main memory", printed)[0])


def step(state: tecc.State, count: int) -> float:
    """Gives the seconds that so many more tokens took."""
    tokens = np.ones((1, count), np.int64)
    mask = np.ones((1, state.length + count), np.int64)
    start = time.perf_counter()
    state(tokens, mask)
    return time.perf_counter() - start


def token_seconds(state: tecc.State) -> list[float]:
    length, samples = state.length, []
    for _ in range(TOKENS_IN_A_TURN):
        samples.append(step(state, 1))
        state.truncate(length)
    return samples


def table_row(library: Path, threads: int, length: int, rounds: int) -> str:
    model = tecc.load(library, threads=threads)
    state = model.new_state()
    while state.length < length:
        step(state, min(PROMPT_PIECE, length - state.length))
    size = library.stat().st_size + sum(state[info.name].nbytes for info in model.states)
    # Other work on the machine moves both, so each turn is set against the reading before it.
    turns = []
    for _ in range(rounds):
        bandwidth, seconds = bytes_a_second(library, threads), token_seconds(state)
        best, typical, reading = min(seconds), statistics.median(seconds), size / bandwidth
        turns.append([bandwidth / 1e9, best * 1e3, best / reading, typical / reading])
    figures = " | ".join(f"{figure:.2f}" for figure in np.median(turns, axis=0))
    return f"| {threads} | {length} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 2048])
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    print("| Threads | Length | Best GB/s | Best token, ms | Its ratio | The median token's |")
    print("|--:" * 6 + "|")
    for threads in options.threads:
        for length in options.lengths:
            print(table_row(options.library, threads, length, options.rounds), flush=True)


if __name__ == "__main__":
    main()
