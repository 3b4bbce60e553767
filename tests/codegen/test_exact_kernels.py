"""Kernels on small whole numbers, which every precision holds, at each size around a tile's edge.

A tolerance on the whole result could hide one wrong element at an edge. Equality cannot.
"""

import itertools

import numpy as np
import pytest

from tests.codegen.cpu.small_models import architectures, implementations, with_weights
from tests.harness import CompiledModel

RANDOM = np.random.default_rng(0)
SETTINGS = [("cpu", "fp32", arch) for arch in architectures()] + [
    pytest.param(("cuda", precision, arch), marks=pytest.mark.cuda)
    for precision, arch in [
        ("fp32", "sm_90"),
        ("tf32", "sm_90"),
        ("fp16", "sm_90"),
        ("bf16", "sm_90"),
        ("fp16", "sm_75"),
        ("fp16", "sm_90a"),
    ]
]


@pytest.fixture(params=SETTINGS, ids="-".join)
def compile_exactly(request, tmp_path):
    target, precision, arch = request.param
    flags = ["--arch", arch, "--isolate-tensors"]
    return lambda graph: CompiledModel(graph, tmp_path, target, *flags, precision=precision)


def whole(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


def expect_equal(model, calls, reference):
    for inputs, outputs in zip(calls, model.run_all(*calls), strict=True):
        for actual, expected in zip(outputs, reference(*inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, f"{[x.shape for x in inputs]}")


def test_a_matmul_of_any_sizes(compile_exactly):
    model = compile_exactly(
        "g (float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }"
    )
    sizes = [(m, 9, 19) for m in [*range(1, 20), *around(32, 64, 128, 204)]]
    sizes += [(7, 9, n) for n in [*range(1, 20), *around(32, 48, 64, 128, 256)]]
    sizes += [(7, k, 19) for k in [0, 1, *around(4, 8, 16, 32, 64, 128, 256, 384, 768)]]
    expect_equal(model, [[whole(m, k), whole(k, n)] for m, k, n in sizes], lambda a, b: [a @ b])


@pytest.mark.parametrize("rows", ["m", 2])
def test_matmuls_by_packed_weights(compile_exactly, rows):
    shapes = list(zip([*around(64), 33, 385, 520], [*around(32), 15, 65, 24], strict=True))
    weights = {f"w{number}": whole(*shape) for number, shape in enumerate(shapes)}
    inputs = ", ".join(f"float[{rows}, {k}] x{number}" for number, (k, _) in enumerate(shapes))
    outputs = ", ".join(f"float[{rows}, {n}] y{number}" for number, (_, n) in enumerate(shapes))
    nodes = " ".join(f"y{number} = MatMul(x{number}, w{number})" for number in range(len(shapes)))
    model = compile_exactly(with_weights(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **weights))
    heights = [*range(1, 14), *around(16, 24, 32, 64)] if rows == "m" else [rows]
    calls = [[whole(m, k) for k, _ in shapes] for m in heights]
    expect_equal(model, calls, lambda *xs: map(np.matmul, xs, weights.values()))


def convolve(x, weights, stride):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    groups = x.shape[1] // weights.shape[1]
    parts = zip(
        np.split(windows[:, :, ::stride, ::stride], groups, 1),
        np.split(weights, groups),
        strict=True,
    )
    return np.concatenate([np.einsum("ncpqyx,fcyx->nfpq", *part) for part in parts], 1)


def test_dense_grouped_and_depthwise_convolutions(compile_exactly):
    weights = {
        "dense": whole(33, 18, 3, 3),
        "grouped": whole(18, 9, 3, 3),
        "own": whole(18, 1, 3, 3),
    }
    text = """g (float[1, 18, h, v] x)
        => (float[1, 33, h, v] a, float[1, 18, p, q] b, float[1, 18, h, v] c) {
        a = Conv<pads = [1, 1, 1, 1]>(x, dense)
        b = Conv<pads = [1, 1, 1, 1], group = 2, strides = [2, 2]>(x, grouped)
        c = Conv<pads = [1, 1, 1, 1], group = 18>(x, own) }"""
    model = compile_exactly(with_weights(text, **weights))
    sizes = [(3, width) for width in range(1, 19)] + [(1, width) for width in around(32, 64)]
    calls = [[whole(1, 18, *size)] for size in sizes]
    expect_equal(model, calls, lambda x: map(convolve, [x] * 3, weights.values(), [1, 2, 1]))


def test_attention_picks_exactly_the_key_that_a_query_names(compile_exactly):
    text = """g (float[2, m, 16] q, float[2, n, 16] k, float[2, n, 24] v) => (float[2, m, 24] y) {
        turned = Transpose<perm = [0, 2, 1]>(k)
        scores = MatMul(q, turned)
        weights = Softmax(scores)
        y = MatMul(weights, v) }"""
    model = compile_exactly(text)
    assert implementations(model) == {f"{model.target}.attention"}

    def codes(numbers):
        """Two of these differ by 128 in their scores, which leaves no weight."""
        return np.where(numbers[..., None] >> np.arange(16) & 1, 8, -8).astype(np.float32)

    calls, expected = [], []
    sizes = itertools.chain(
        ((m, 21) for m in [1, 2, 3, *around(6, 16, 32, 48, 64)]),
        ((m, n) for m in (1, 5) for n in [1, *around(8, 16, 32, 64, 384)]),
    )
    for m, n in sizes:
        wanted = RANDOM.integers(0, n, (2, m))
        wanted[0, -1] = n - 1
        calls.append([codes(wanted), codes(np.tile(np.arange(n), (2, 1))), whole(2, n, 24)])
        expected.append([np.take_along_axis(calls[-1][2], wanted[..., None], axis=1)])
    answers = iter(expected)
    expect_equal(model, calls, lambda *_: next(answers))
