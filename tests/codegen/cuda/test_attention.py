"""The fused attention kernel."""

import numpy as np
import pytest

from tests.codegen.cuda.small_models import (
    ONE_ARCH,
    has_bank_conflicts,
    implementations,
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
    assert model.launches[1]["global_bytes_written"] == 2 * 70 * width * 4
    assert (total(model, "tensor_multiply_adds") > 0) == (precision != "fp32")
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
    whole, masked = (launch["tensor_multiply_adds"] for launch in model.launches)
    assert masked / whole == (1 + 2 + 3 + 4) / 16  # in tiles of 64 keys
