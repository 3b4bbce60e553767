"""Matmul and convolution, at sizes around their tiles."""

import numpy as np
import pytest

from tests.codegen.cuda.small_models import (
    ONE_ARCH,
    has_bank_conflicts,
    implementations,
    normal,
    sector_use,
    total,
    with_weights,
)
from tests.harness import assert_close

PRECISIONS = ["fp32", "tf32", "fp16", "bf16"]

LAYERS = """layers (float[M, 96] x) => (float[M, 40] y) {
    product = MatMul(x, w1)
    sum = Add(product, bias)
    hidden = Relu(sum)
    y = MatMul(hidden, w2)
}"""


@pytest.mark.parametrize("precision", PRECISIONS)
def test_layers_with_packed_weights(compile_model, precision):
    graph = with_weights(LAYERS, w1=(96, 136), bias=(136,), w2=(136, 40))
    model = compile_model(graph, *ONE_ARCH, precision=precision)
    model.check([normal(1, 96)], [normal(0, 96)], [normal(131, 96)])
    assert implementations(model) == ["cuda.gemm"] * 2
    assert total(model, "tensor_multiply_adds") > 0 or precision == "fp32"
    assert sector_use(model) >= 0.95
    assert not has_bank_conflicts(model)
    assert all(kernel["local_bytes"] == 0 for kernel in model.report["kernels"])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_batches_of_any_size(compile_model, precision):
    graph = "bmm (float[B, M, K] a, float[B, K, N] b) => (float[B, M, N] y) { y = MatMul(a, b) }"
    sizes = [(2, 33, 17, 70), (1, 5, 600, 3), (3, 2, 0, 2), (1, 1, 1, 1)]
    compile_model(graph, *ONE_ARCH, precision=precision).check(
        *([normal(b, m, k), normal(b, k, n, seed=1)] for b, m, k, n in sizes)
    )


def test_transposed_operands_and_result_stay_coalesced(compile_model):
    graph = """transposed (float[64, 96] a, float[32, 64] b) => (float[32, 96] y) {
        product = Gemm<transA = 1, transB = 1>(a, b)
        y = Transpose(product)
    }"""
    model = compile_model(graph, *ONE_ARCH, precision="tf32")
    model.check([normal(64, 96), normal(32, 64)])
    assert implementations(model) == ["cuda.gemm"]
    assert sector_use(model) == 1
    assert not has_bank_conflicts(model)


def test_split_depth_gives_the_same_bits_in_any_order_of_blocks(compile_model):
    text = "deep (float[24, 1100] x) => (float[24, 48] y) { y = MatMul(x, w) }"
    model = compile_model(with_weights(text, w=(1100, 48)), *ONE_ARCH, precision="tf32")
    x = normal(24, 1100)
    model.check([x])
    assert [launch["grid"][2] > 1 for launch in model.launches] == [True]
    runs = [model.run_all([x], [x], simulator_flags=["--seed", seed]) for seed in (1, 2)]
    assert len({outputs[0].tobytes() for calls in runs for outputs in calls}) == 1


def test_tf32_rounds_to_nearest_and_keeps_nan(compile_model):
    text = "ones (float[16, 32] x) => (float[16, 32] y) { y = MatMul(x, w) }"
    just_under_two = np.float32(2 - 2**-20)
    weights = np.eye(32, dtype=np.float32) * just_under_two
    model = compile_model(with_weights(text, w=weights), *ONE_ARCH, precision="tf32")
    x = np.full((16, 32), just_under_two)
    x.view(np.uint32)[3, 5] = 0x7FFFFFFF
    expected = np.full((16, 32), 4, np.float32)
    expected[3] = np.nan
    np.testing.assert_array_equal(model.run(x)[0], expected)


def test_fp32_on_tensor_cores_is_as_accurate_as_plain_multiply_adds(compile_model):
    text = "deep (float[128, 4096] x) => (float[128, 256] y) { y = MatMul(x, w) }"
    x, w = np.abs(normal(128, 4096)), np.abs(normal(4096, 256))  # so that no errors cancel
    exact = x.astype(np.float64) @ w
    errors = {}
    for arch in ("sm_90", "sm_89"):
        model = compile_model(with_weights(text, w=w), "--arch", arch)
        [[y]] = model.run_all([x], simulator_flags=["--device", arch])
        assert (total(model, "tensor_multiply_adds") > 0) == (arch == "sm_90")
        errors[arch] = np.abs(y / exact - 1).max()
    assert errors["sm_90"] <= max(errors["sm_89"], 2**-19)


def test_fp32_on_tensor_cores_keeps_infinities_and_the_largest_floats(compile_model):
    text = "pick (float[256, 2048] x) => (float[256, 256] y) { y = MatMul(x, w) }"
    largest = np.finfo(np.float32).max
    w = np.eye(2048, 256, dtype=np.float32)
    w[300], w[301, :128], w[301, 128:] = 1, 0.1, -0.1
    x = np.zeros((256, 2048), np.float32)
    x[0, 300], x[1, 301], x[2, 300] = np.inf, -np.inf, np.nan
    x[3, 3], x[4, 4], x[5, 5] = largest, -largest, 2**22 - 1
    model = compile_model(with_weights(text, w=w), *ONE_ARCH)
    [y] = model.run(x)
    assert total(model, "tensor_multiply_adds") > 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, x.astype(np.float64) @ w, rtol=2**-21)
    assert y[5, 5] == 2**22 - 1


def test_a_half_model_uses_tensor_cores_at_any_precision(compile_model):
    text = "half (float16[40, 72] x) => (float16[40, 24] y) { y = MatMul(x, w) }"
    x, w = normal(40, 72).astype(np.float16), normal(72, 24).astype(np.float16)
    model = compile_model(with_weights(text, w=w), *ONE_ARCH)
    exact = x.astype(np.float64) @ w.astype(np.float64)
    assert_close(model.run(x)[0], exact.astype(np.float16))
    assert total(model, "tensor_multiply_adds") > 0


@pytest.mark.parametrize(("depth", "precision"), [(1001, "fp32"), (512, "fp16")])
def test_few_rows_read_each_weight_once(compile_model, depth, precision):
    text = f"few (float[M, {depth}] x) => (float[M, 37] y) {{ y = Gemm(x, w, bias) }}"
    graph = with_weights(text, w=(depth, 37), bias=(37,))
    model = compile_model(graph, *ONE_ARCH, "--dim", "M=1:3", precision=precision)
    model.check([normal(3, depth)], [normal(1, depth)])
    assert implementations(model) == ["cuda.few_rows"]
    weight_bytes = 37 * depth * (2 if precision == "fp16" else 4)
    row_bytes = model.launches[1]["grid"][0] * depth * 4
    assert model.launches[1]["global_bytes_read"] <= 1.05 * (weight_bytes + row_bytes)


def test_a_tied_table_is_stored_once(compile_model):
    text = """tied (int64[8] ids) => (float[8, 16384] y) {
        embedded = Gather(table, ids)
        transposed = Transpose(table)
        y = MatMul(embedded, transposed)
    }"""
    model = compile_model(with_weights(text, table=(16384, 32)), *ONE_ARCH, precision="tf32")
    model.check([np.arange(8) * 2000])
    assert model.library.stat().st_size < 1.5 * 16384 * 32 * 4


def test_a_narrow_product_gets_no_kernel_of_3xtf32(compile_model):
    text = "narrow (float[M, 256] x) => (float[M, 8] y) { y = MatMul(x, w) }"
    model = compile_model(with_weights(text, w=(256, 8)), "--arch", "sm_89,sm_90")
    assert not any("architecture" in kernel["when"] for kernel in model.report["kernels"])


@pytest.mark.parametrize("pad", [0, 3])
def test_a_widened_window_does_not_spread_a_nan(compile_model, pad):
    text = f"""stem (float[1, 3, 20, 22] x) => (float[1, 16, H, W] y) {{
        y = Conv<strides = [2, 2], pads = {[pad] * 4}>(x, w)
    }}"""
    x = normal(1, 3, 20, 22)
    x[0, 1, 9, 10:12] = np.nan
    compile_model(with_weights(text, w=(16, 3, 7, 7)), *ONE_ARCH, precision="fp16").check([x])


def test_a_long_concat_is_stored_as_its_convolution_reads_it(compile_model):
    parts = ", ".join(["x"] * 16 + ["z"] * 17)
    text = f"""dense (float[1, 8, 6, 6] x, float[1, 8, 6, 6] z) => (float[1, 8, 6, 6] y) {{
        joined = Concat<axis = 1>({parts})
        active = Relu(joined)
        y = Conv<pads = [1, 1, 1, 1]>(active, w)
    }}"""
    model = compile_model(with_weights(text, w=(8, 264, 3, 3)), *ONE_ARCH, precision="tf32")
    model.check([normal(1, 8, 6, 6), normal(1, 8, 6, 6, seed=1)])
    assert implementations(model).count("cuda.conv_gemm") == 1  # no launch rearranges its input


CONVOLUTIONS = """convolutions (float[N, 3, H, W] x) => (float[N, 10, A, B] y) {
    stem = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w1, bias)
    active = Relu(stem)
    dilated = Conv<dilations = [2, 1], pads = [2, 0, 1, 2], group = 2>(active, w2)
    depthwise = Conv<strides = [1, 2], pads = [1, 1, 1, 1], group = 24>(dilated, w3)
    y = Conv(depthwise, w4)
}"""


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
def test_convolutions(compile_model, precision):
    weights = {"w1": (16, 3, 7, 7), "w2": (24, 8, 3, 3), "w3": (24, 1, 3, 3), "w4": (10, 24, 1, 1)}
    graph = with_weights(CONVOLUTIONS, bias=(16,), **weights)
    model = compile_model(graph, *ONE_ARCH, precision=precision)
    model.check([normal(2, 3, 19, 26)], [normal(1, 3, 4, 3)])
    assert set(implementations(model)) == {"cuda.conv_gemm", "cuda.depthwise"}


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 5, 41), (7, 5, 4), "strides = [3], pads = [1, 2]"),
        ((1, 6, 4, 5, 6), (9, 2, 2, 3, 2), "group = 3, pads = [1, 0, 1, 0, 1, 0]"),
        ((2, 12, 7, 9), (5, 12, 1, 1), "strides = [2, 2], pads = [1, 0, 0, 1]"),
        ((2, 3, 30), (6, 1, 5), "group = 3, dilations = [2], pads = [4, 0]"),
    ],
)
def test_convolutions_with_weights_as_inputs(compile_model, x, w, attributes):
    result = ", ".join(f"D{axis}" for axis in range(len(x)))
    graph = f"""conv (float{list(x)} x, float{list(w)} w) => (float[{result}] y) {{
        y = Conv<{attributes}>(x, w)
    }}"""
    compile_model(graph, *ONE_ARCH).check([normal(*x), normal(*w)])
