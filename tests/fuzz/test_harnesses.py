"""The fuzzers' harnesses and seeds work. `./dev fuzz` does the fuzzing."""

import functools
import random

import pytest

from tests.fuzz import seeds
from tests.harness import BUILD, run

CASES = random.Random(0).sample(seeds.CASES, 12)
SAMPLES = {
    "importer": functools.partial(seeds.importer_seeds, CASES),
    "ir_parser": functools.partial(seeds.ir_parser_seeds, CASES),
    "npy": seeds.npy_seeds,
}


@pytest.mark.parametrize("harness", seeds.SEEDS)
def test_seeds_and_their_halves_pass(harness, tmp_path):
    whole = list(SAMPLES[harness]())
    seeds.write_seeds([*whole, *(seed[: len(seed) // 2] for seed in whole)], tmp_path)
    files = list(tmp_path.iterdir())
    assert len(files) >= 10
    run(BUILD / f"tests/bin/fuzz-{harness}", *files)
