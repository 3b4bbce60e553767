"""Calls that only the generated code can refuse. Each gets a status and a message, leaves nothing
allocated, and is followed by a good call. abi_test.cpp has those that the runtime refuses."""

import numpy as np
import pytest

from tests.harness import one_arch
from tests.runtime.recording import (
    BAD_DATA,
    OUT_OF_MEMORY,
    WRONG_SHAPE,
    WRONG_TYPE,
    Failure,
    record,
    stress,
)

WILD_INDICES = [3, -4, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]
TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def replay(compile_model, target, tmp_path):
    def compile_and_replay(graph, good, *bad):
        library = compile_model(graph, *one_arch(target)).library
        calls = [call for each in bad for call in (each, good)] or [good]
        recording = record(tmp_path / "calls.bin", calls, len(good[1]))
        stress("serial", 2 * len(calls), library, recording, target=target)

    return compile_and_replay


def test_an_index_out_of_range_in_any_op(replay):
    graph = """g (float[n, 2] x, int64[1, 1] a, int64[1, 1] b, int64[1, 1] c, int64[1, 1] d,
                  int64[1, 1] e)
      => (float[1, 1, 2] p, float[1, 1] q, float[1, 2] r, float[n, 2] s, float[n, 2] t)
      <float[1, 1] one = {9}, float[1, 2] row = {8, 9}> {
      p = Gather(x, a)  q = GatherElements(x, b)  r = GatherND(x, c)
      s = ScatterElements(x, d, one)  t = ScatterND(x, e, row)
    }"""
    last = np.int64([[-1]])
    scattered = [np.float32([[0, 1], [2, 3], end]) for end in ([9, 5], [8, 9])]
    good = [TABLE, *[last] * 5], [TABLE[None, 2:], TABLE[2:, :1], TABLE[2:], *scattered]
    failure = Failure(BAD_DATA, "out of range")
    bad = [
        ([TABLE, *(np.int64([[index]]) if k == op else last for k in range(5))], failure)
        for op in range(5)
        for index in WILD_INDICES
    ]
    replay(graph, good, *bad)


def test_any_index_into_an_empty_table(replay):
    graph = "g (float[n, 2] x, int64[m] i) => (float[m, 2] y) { y = Gather(x, i) }"
    bad = [TABLE[:0], np.int64([0, -1])], Failure(BAD_DATA, "out of range")
    replay(graph, ([TABLE, np.int64([2])], [TABLE[2:]]), bad)


@pytest.mark.parametrize("name", ["int8", "int32", "int64", "uint32"])
def test_integer_division_by_zero_fails_and_by_minus_one_wraps(replay, name):
    graph = f"""g ({name}[n] a, {name}[n] b, {name}[n] c, {name}[n] d)
      => ({name}[n] quotient, {name}[n] floored, {name}[n] truncated) {{
      quotient = Div(a, b)  floored = Mod(a, c)  truncated = Mod<fmod = 1>(a, d) }}"""

    def tensor(first, rest):
        """Long enough for whole vectors and a tail."""
        return np.array([first, rest] * 19).astype(name)

    least = np.iinfo(name).min
    divisors = tensor(-1, 2)
    good = [tensor(least, 7), *[divisors] * 3], [tensor(least, 3), tensor(0, 1), tensor(0, 1)]
    bad = []
    for op in range(3):
        for place in 0, 37:
            inputs = [array.copy() for array in good[0]]
            inputs[1 + op][place] = 0
            bad.append((inputs, Failure(BAD_DATA, "divides by zero")))
    replay(graph, good, *bad)


def test_sizes_that_break_the_graph(replay):
    graph = """g (float[n] x, float[m] y, float[n] z) => (float[?, 2] pairs)
      <int64[2] shape = {-1, 2}> {
      [sum] s = Add(x, y)  t = Add(s, z)  [pair] pairs = Reshape(t, shape) }"""

    def ones(*sizes):
        return [np.ones(size, np.float32) for size in sizes]

    replay(
        graph,
        (ones(4, 1, 4), [np.full((2, 2), 3, np.float32)]),
        (ones(4, 6, 4), Failure(WRONG_SHAPE, "node 'sum'")),
        (ones(3, 3, 3), Failure(WRONG_SHAPE, "node 'pair'")),
        (ones(4, 4, 2), Failure(WRONG_SHAPE, "n = 4 as in input 'x'")),
        ([*ones(4, 4), np.ones(4)], Failure(WRONG_TYPE, "'z'")),
    )


@pytest.mark.parametrize("result", ["y = Identity(all)", "y = CumSum(sums, axis)"])
def test_sizes_in_the_data_that_are_negative_overflow_or_exceed_memory(replay, result):
    graph = f"""g (float[1] x, int64[2] shape) => (float[?, ?] y) <int64 axis = {{0}}> {{
      all = Expand(x, shape)  sums = CumSum(all, axis)  {result} }}"""
    x = np.float32([5])
    replay(
        graph,
        ([x, np.int64([1, 3])], [np.float32([[5, 5, 5]])]),
        ([x, np.int64([2, -3])], Failure(WRONG_SHAPE, "cannot be -3")),
        ([x, np.int64([2**32, 2**32])], Failure(WRONG_SHAPE, "")),
        ([x, np.int64([2**62, 1])], Failure(WRONG_SHAPE, "")),
        ([x, np.int64([2**25, 2**25])], Failure(OUT_OF_MEMORY, "cannot allocate")),
    )
