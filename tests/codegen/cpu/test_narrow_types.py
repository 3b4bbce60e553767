"""Integers and half types that pass through the vectors of floats keep their exact values."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tests.codegen.cpu.small_models import RANDOM, implementations, with_weights


def large_codes(dtype, *shape):
    """Sums of their products soon pass 2^24, beyond which a float drops the last bits."""
    limits = np.iinfo(dtype)
    least = limits.min if limits.min < 0 else limits.max - 5
    return RANDOM.integers(least, least + 6, shape).astype(dtype)


def assert_identical(actual, expected):
    """Zeros must have the same sign, and any NaN stands for another."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("depth", [70, 513, 2001])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_product_with_quantised_weights(compile_cpu, dtype, depth):
    text = f"""g (uint8[rows, {depth}] x, uint8 zero) => (int32[rows, 37] y) {{
        y = MatMulInteger(x, w, zero) }}"""
    x, w = large_codes(np.uint8, 9, depth), large_codes(dtype, depth, 37)
    model = compile_cpu(with_weights(text, w=w))
    assert "cpu.gemm" in implementations(model)
    for rows, zero in [(x, 0), (255 - x, 255)]:
        (y,) = model.run(rows, np.uint8(zero))
        np.testing.assert_array_equal(y, (rows.astype(np.int64) - zero) @ w.astype(np.int64))


@pytest.mark.parametrize("depth", ["700", "depth"])
def test_a_product_of_two_inputs_with_distant_zero_points(compile_cpu, depth):
    text = f"""g (int8[2, 5, {depth}] a, int8[{depth}, 20] b) => (int32[2, 5, 20] y)
        <int8 zero = {{127}}> {{ y = MatMulInteger(a, b, zero, zero) }}"""
    a, b = large_codes(np.int8, 2, 5, 700), large_codes(np.int8, 700, 20)
    (y,) = compile_cpu(text).run(a, b)
    np.testing.assert_array_equal(y, (a.astype(np.int64) - 127) @ (b.astype(np.int64) - 127))


def test_wide_integers_are_not_multiplied_as_floats(compile_cpu):
    text = "g (int32[3, 4] x) => (int32[3, 20] y) { y = MatMul(x, w) }"
    x = RANDOM.integers(2**24, 2**25, (3, 4), dtype=np.int32)
    w = RANDOM.integers(-3, 4, (4, 20), dtype=np.int32)
    np.testing.assert_array_equal(compile_cpu(with_weights(text, w=w)).run(x)[0], x @ w)


@pytest.mark.parametrize(("channels", "groups"), [(24, 1), (70, 1), (32, 32), (80, 2)])
def test_a_quantised_convolution(compile_cpu, channels, groups):
    text = f"""g (uint8[1, {channels}, 24, 24] x) => (int32[1, 32, 24, 24] y)
        <uint8 zero = {{1}}> {{
        y = ConvInteger<pads = [1, 1, 1, 1], group = {groups}>(x, w, zero) }}"""
    x = large_codes(np.uint8, 1, channels, 24, 24)
    model = compile_cpu(with_weights(text, w=large_codes(np.uint8, 32, channels // groups, 3, 3)))
    model.check([x])
    assert "cpu.winograd" not in implementations(model)
    if groups != 2:  # groups are not cut into parts, and these are too deep for one
        assert {"cpu.conv_gemm", "cpu.direct_conv"} & implementations(model)


def test_casts_to_integers_and_back(compile_cpu):
    types = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
    outputs = ", ".join(f"float[n] from_{dtype}" for dtype in types)
    nodes = "\n".join(
        f"as_{dtype} = Cast<to = {helper.np_dtype_to_tensor_dtype(dtype)}>(x)"
        f"  from_{dtype} = Cast<to = 1>(as_{dtype})"
        for dtype in types
    )
    edges = np.add.outer(2.0 ** np.arange(66), [-1.5, -1, -0.5, 0, 0.5]).ravel()
    x = np.concatenate([edges, -edges, [np.nan, np.inf, -np.inf]]).astype(np.float32)
    results = compile_cpu(f"g (float[n] x) => ({outputs}) {{ {nodes} }}").run(x)
    whole = np.trunc(np.nan_to_num(x.astype(np.float64))) + 0.0
    for dtype, actual in zip(types, results, strict=True):
        limits = np.iinfo(dtype)
        expected = np.clip(whole, float(limits.min), float(limits.max))
        assert_identical(actual, expected.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_widens_exactly_and_floats_round_to_the_nearest(compile_cpu, dtype):
    name, code = np.dtype(dtype).name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = compile_cpu(f"""g ({name}[n] halves, float[m] floats) => (float[n] a, {name}[m] b) {{
        a = Cast<to = 1>(halves)  b = Cast<to = {code}>(floats) }}""")
    halves = np.arange(2**16 + 3).astype(np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        nearby = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
        floats = np.concatenate([wide, ties, *nearby, np.float32([65520, 3.4e38, 1e-45])])
        rounded = floats.astype(dtype)
        for actual, expected in zip(model.run(halves, floats), [wide, rounded], strict=True):
            assert_identical(actual, expected)
