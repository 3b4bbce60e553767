"""The cpu target's narrow, paired and transposed convolutions, against ONNX Runtime."""

import numpy as np
import pytest

from tests.codegen.cpu.small_models import implementations, normal, with_weights
from tests.frontend.nodes import Const, Dynamic, one_node


def sizes(shape):
    return ", ".join(map(str, shape))


def convolution(image, weights, attributes):
    """One convolution reads the caller's tensor, and one a result with channels last."""
    result = ", ".join("nfpqr"[: len(image)])
    text = f"""g (float[{sizes(image)}] x) => (float[{result}] y) {{
        mixed = Conv(x, mix)
        kept = Max(mixed, x)
        a = Conv<{attributes}>(x, w, b)
        c = Conv<{attributes}>(kept, w)
        y = Max(a, c) }}"""
    mix = normal(image[1], image[1], *[1] * (len(image) - 2))
    return with_weights(text, mix=mix, w=normal(*weights), b=normal(weights[0]))


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 58, 9, 29), (58, 1, 3, 3), "group = 58, pads = [1, 1, 1, 1]"),
        ((1, 3, 5, 3), (3, 1, 3, 7), "group = 3, pads = [0, 3, 2, 4], dilations = [2, 1]"),
        ((1, 20, 7, 18), (20, 4, 3, 3), "group = 5, pads = [1, 1, 1, 1], strides = [2, 2]"),
        ((1, 6, 4, 11), (12, 2, 1, 3), "group = 3"),
        ((1, 3, 11, 40), (19, 3, 3, 3), "pads = [1, 1, 1, 1], strides = [2, 2]"),
        ((1, 24, 1733), (24, 1, 5), "group = 24, pads = [40, 0], dilations = [2]"),
        ((1, 9, 3, 4, 10), (9, 1, 2, 3, 3), "group = 9, pads = [1, 1, 1, 0, 1, 1]"),
    ],
)
def test_narrow_convolution_of_fixed_sizes(compile_cpu, image, weights, attributes):
    compiled = compile_cpu(convolution(image, weights, attributes))
    assert "cpu.direct_conv" in implementations(compiled)
    compiled.check([normal(*image)])


def test_narrow_convolution_of_a_signal_of_any_length(compile_cpu):
    compiled = compile_cpu(convolution(("b", 12, "t"), (12, 4, 3), "group = 3, pads = [1, 1]"))
    compiled.check(*([normal(2, 12, length)] for length in (1, 8, 840, 1701)))


def test_a_nan_stays_in_its_group(compile_cpu):
    text = "g (float[1, 16, 4, 9] x) => (float[1, 16, 2, 7] y) { y = Conv<group = 4>(x, w) }"
    x = normal(1, 16, 4, 9)
    x[0, 5] = np.nan
    (y,) = compile_cpu(with_weights(text, w=normal(16, 4, 3, 3))).run(x)
    assert np.isnan(y).any(axis=(0, 2, 3)).tolist() == [4 <= channel < 8 for channel in range(16)]


CLIP = "active = Clip(wide, low, high)"
SWISH = "gate = Sigmoid(wide)  active = Mul(wide, gate)"


def inverted_block(image, activation, window, attributes, outputs=""):
    """The wide tensor has 4 MB, which no L2 cache holds."""
    text = f"""g (float[{sizes(image)}] x) => (float[n, 272, p, q] y {outputs})
        <float low = {{-1}}, float high = {{2}}> {{
        wide = Conv(x, mix, shift)
        {activation}
        z = Conv<group = 272, {attributes}>(active, w, b)
        y = Relu(z) }}"""
    weights = {"mix": normal(272, 5, 1, 1), "w": normal(272, 1, *window)}
    return with_weights(text, **weights, shift=normal(272), b=normal(272))


@pytest.mark.parametrize(
    ("activation", "window", "attributes"),
    [
        (CLIP, (3, 3), "pads = [1, 1, 1, 1]"),
        (SWISH, (5, 3), "pads = [2, 0, 3, 1], strides = [2, 2]"),
        (CLIP, (2, 2), "strides = [4, 1], dilations = [2, 1], pads = [4, 0, 0, 0]"),
    ],
)
def test_pointwise_and_depthwise_are_one_kernel(compile_cpu, activation, window, attributes):
    compiled = compile_cpu(inverted_block((2, 5, 67, 61), activation, window, attributes))
    assert implementations(compiled) == {"cpu.pointwise_depthwise"}
    compiled.check([normal(2, 5, 67, 61)])


def test_the_pair_serves_any_size(compile_cpu):
    compiled = compile_cpu(inverted_block(("b", 5, "h", "v"), CLIP, (3, 3), "pads = [1, 1, 1, 1]"))
    assert implementations(compiled) == {"cpu.pointwise_depthwise"}
    compiled.check([normal(2, 5, 1, 1)], [normal(1, 5, 300, 9)], [normal(1, 5, 7, 30)])


def test_no_pair_if_the_wide_tensor_is_needed(compile_cpu):
    outputs = ", float[1, 272, 64, 64] wide"
    compiled = compile_cpu(
        inverted_block((1, 5, 64, 64), CLIP, (3, 3), "strides = [1, 1]", outputs)
    )
    assert "cpu.pointwise_depthwise" not in implementations(compiled)
    compiled.check([normal(1, 5, 64, 64)])


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 80, 3, 4), (80, 6, 4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]"),
        ((1, 96, 5, 4), (96, 3, 3, 2), "group = 2, strides = [2, 3], output_padding = [1, 2]"),
        ((1, 70, 1, 1), (70, 9, 4, 4), "strides = [1, 1]"),
        ((1, 64, 9), (64, 5, 5), 'strides = [4], auto_pad = "SAME_LOWER"'),
    ],
)
def test_transposed_convolution_as_a_sum_of_parts(compile_cpu, image, weights, attributes):
    result = ", ".join("nfpq"[: len(image)])
    text = f"""g (float[{sizes(image)}] x) => (float[{result}] y) {{
        y = ConvTranspose<{attributes}>(x, w) }}"""
    compiled = compile_cpu(with_weights(text, w=normal(*weights)))
    assert compiled.report["kernels"][-1]["name"].startswith("compute")
    compiled.check([normal(*image)])


@pytest.mark.parametrize(
    ("dilation", "stride", "pads", "taps"),
    [(8, 1, [8] * 4, 9), (12, 1, [12] * 4, 3), (7, 2, [9, 6, 5, 7], 9)],
)
def test_a_widely_dilated_convolution_skips_its_padding(compile_cpu, dilation, stride, pads, taps):
    operands = Dynamic(normal(2, 64, 11, 14), 0), Const(normal(20, 64, 3, 3)), Const(normal(20))
    model, inputs = one_node(
        "Conv", *operands, dilations=[dilation] * 2, strides=[stride] * 2, pads=pads
    )
    compiled = compile_cpu(model, "--isolate-tensors")
    compiled.check(inputs)
    kernels = compiled.report["kernels"]
    assert sum(kernel["implementation"] == "cpu.conv_gemm" for kernel in kernels) == taps
