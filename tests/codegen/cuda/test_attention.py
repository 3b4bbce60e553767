"""The fused attention kernel."""

import numpy as np
import pytest

from tests.codegen.cuda.small_models import (
    ONE_ARCH,
    has_bank_conflicts,
    implementations,
    multiplying,
    normal,
    total,
    with_weights,
)


def attention(depth, width, zero_nan_rows=True):
    """Two heads of queries share one of keys and values."""
    guard = "is_nan = IsNaN(p)\n weights = Where(is_nan, zero, p)"
    text = f"""attention (float[B, 2, M, {depth}] q, float[B, 1, N, {depth}] k,
                          float[B, 1, N, {width}] v, float[B, 1, M, N] mask)
                => (float[B, 2, M, {width}] y) {{
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        dots = MatMul(q, kt)
        scaled = Mul(dots, scale)
        scores = Add(scaled, mask)
        p = Softmax(scores)
        {guard if zero_nan_rows else "weights = Identity(p)"}
        y = MatMul(weights, v)
    }}"""
    return with_weights(text, scale=np.array(depth**-0.5, np.float32), zero=np.zeros((), "f"))


def inputs(batch, queries, keys, depth, width):
    """The mask is causal after a cache. One row sees nothing, and one only the last key."""
    mask = np.triu(np.full((batch, 1, queries, keys), -np.inf, np.float32), 1 + keys - queries)
    if queries > 2:
        mask[:, :, 1] = -np.inf
        mask[:, :, -1, :-1] = -np.inf
        mask[:, :, 2] = np.finfo(np.float32).min
    q, k = normal(batch, 2, queries, depth), normal(batch, 1, keys, depth, seed=1)
    return [q, k, normal(batch, 1, keys, width, seed=2), mask]


@pytest.mark.parametrize(
    ("precision", "depth", "width"),
    [("fp32", 20, 9), ("tf32", 64, 64), ("fp16", 64, 64), ("bf16", 72, 40)],
)
def test_agrees_with_onnx_runtime(compile_model, precision, depth, width):
    model = compile_model(attention(depth, width), *ONE_ARCH, precision=precision)
    model.check(inputs(2, 1, 37, depth, width), inputs(1, 70, 131, depth, width))
    assert implementations(model) == ["cuda.attention"]
    assert model.launches[-1]["global_bytes_written"] == 2 * 70 * width * 4
    assert total(model, "tensor_multiply_adds") > 0
    assert width != 64 or not has_bank_conflicts(model)


def test_a_fully_masked_row_is_nan_without_the_guard(compile_model):
    model = compile_model(attention(16, 16, zero_nan_rows=False), *ONE_ARCH, precision="tf32")
    call = inputs(1, 5, 5, 16, 16)
    model.check(call)
    assert np.isnan(model.run(*call)[0][0, :, 1]).all()


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_tiles_that_a_causal_mask_hides_are_not_multiplied(compile_model, hidden):
    model = compile_model(attention(32, 32), *ONE_ARCH, precision="fp16")
    *operands, mask = inputs(1, 256, 256, 32, 32)
    causal = np.triu(np.full_like(mask, hidden), 1)
    model.check([*operands, np.zeros_like(mask)], [*operands, causal])
    whole, masked = multiplying(model)
    for counter, most in [("tensor_multiply_adds", 10 / 16), ("global_bytes_read", 1)]:
        assert masked[counter] <= most * whole[counter]  # 1 + 2 + 3 + 4 tiles of 64 keys


@pytest.mark.parametrize("first_seen", [0, 400, 924])
def test_tiles_of_padding_are_not_even_fetched(compile_model, first_seen):
    text = """padded (float[4, 64, 64] q, float[4, N, 64] k, float[4, N, 64] v, float[N] mask)
                => (float[4, 64, 64] y) {
        kt = Transpose<perm = [0, 2, 1]>(k)
        dots = MatMul(q, kt)
        scores = Add(dots, mask)
        p = Softmax(scores)
        y = MatMul(p, v)
    }"""
    model = compile_model(text, *ONE_ARCH, precision="fp16")
    operands = [normal(4, rows, 64, seed=seed) / 4 for seed, rows in enumerate([64, 1024, 1024])]
    padding = np.full(1024, -np.inf, np.float32)
    padding[first_seen : first_seen + 100] = 0
    model.check([*operands, np.zeros_like(padding)], [*operands, padding])
    whole, masked = multiplying(model)
    assert masked["tensor_multiply_adds"] * 8 == whole["tensor_multiply_adds"]
    assert masked["global_bytes_read"] < 0.6 * whole["global_bytes_read"]


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_tiles_outside_a_sliding_window_are_not_multiplied(compile_model, hidden):
    model = compile_model(attention(32, 32), *ONE_ARCH, precision="fp16")
    *operands, mask = inputs(1, 320, 320, 32, 32)
    window = np.triu(np.full_like(mask, hidden), 1) + np.tril(np.full_like(mask, hidden), -40)
    model.check([*operands, np.zeros_like(mask)], [*operands, window])
    whole, masked = multiplying(model)
    assert masked["tensor_multiply_adds"] * 25 == whole["tensor_multiply_adds"] * 9


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
def test_a_spread_mask_of_padding_is_read_once_for_many_queries(compile_model, arch):
    text = """spread (float[B, 44, S, 16] q, float[B, 44, 16, S] k, float[B, 44, S, 16] v,
                      float[B, 1, 1, S] padding) => (float[B, 44, S, 16] y) {
        sizes = Shape<start = 2, end = 3>(q)
        shape = Concat<axis = 0>(sizes, sizes)
        mask = Expand(padding, shape)
        bias = Mul(mask, lowest)
        dots = MatMul(q, k)
        scores = Add(dots, bias)
        p = Softmax(scores)
        y = MatMul(p, v)
    }"""
    graph = with_weights(text, lowest=np.array(np.finfo(np.float32).min))
    model = compile_model(graph, "--arch", arch, precision="fp16")

    def call(length, *kept):
        q, k, v = (normal(len(kept), 44, length, 16, seed=seed) / 2 for seed in range(3))
        padding = np.arange(length) >= np.reshape(kept, (-1, 1, 1, 1))
        return [q, k.swapaxes(2, 3).copy(), v, padding.astype(np.float32)]

    model.check(call(101, 101, 0, 30), call(37, 20))
    assert [launch["blocks"] for launch in multiplying(model)] == [132, 44]
    assert all(kernel["local_bytes"] == 0 for kernel in model.report["kernels"])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_one_query_shares_a_long_cache_out_among_blocks(compile_model, precision):
    model = compile_model(attention(64, 64), *ONE_ARCH, precision=precision)
    long, hidden = inputs(1, 1, 1500, 64, 64), inputs(1, 3, 700, 64, 64)
    model.check(inputs(1, 1, 20, 64, 64), long, hidden)
    assert [launch["grid"][2] for launch in model.launches[:2]] == [1, 16]
    runs = [model.run_all(long, simulator_flags=["--seed", seed]) for seed in (1, 2)]
    assert runs[0][0][0].tobytes() == runs[1][0][0].tobytes()
