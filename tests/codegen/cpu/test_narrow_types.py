"""Integers and half types keep their exact values in vectors."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tests.codegen.cpu.small_models import RANDOM, with_weights


def assert_identical(actual, expected):
    """Zeros must have the same sign, and any NaN stands for another."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32])
def test_integer_arithmetic_wraps_around(compile_cpu, dtype):
    name = np.dtype(dtype).name
    forms = {
        "Add(a, b)": np.add,
        "Sub(a, b)": np.subtract,
        "Mul(a, b)": np.multiply,
        "Max(a, b)": np.maximum,
        "Min(a, b)": np.minimum,
        "BitwiseXor(a, b)": np.bitwise_xor,
        "BitwiseNot(a)": lambda a, _: ~a,
        "Abs(a)": lambda a, _: np.abs(a),
        "Where(below, a, b)": np.minimum,
    }
    outputs = ", ".join(f"float[n] y{k}" for k in range(len(forms)))
    nodes = " ".join(f"t{k} = {form}  y{k} = Cast<to = 1>(t{k})" for k, form in enumerate(forms))
    model = compile_cpu(f"""g ({name}[n] a, {name}[n] b) => ({outputs}, int8[n] low, {name}[n] t0)
        {{ below = Less(a, b)  {nodes}  low = Cast<to = 3>(t2) }}""")
    limits = np.iinfo(dtype)
    edges = np.array(
        [limits.min, limits.min + 1, 0, 1, limits.max // 2, limits.max - 1, limits.max]
    )
    a, b = (np.ravel(grid).astype(dtype) for grid in np.meshgrid(edges, edges))
    expected = [function(a, b).astype(np.float32) for function in forms.values()]
    for actual, wanted in zip(
        model.run(a, b), [*expected, (a * b).astype(np.int8), a + b], strict=True
    ):
        np.testing.assert_array_equal(actual, wanted)


def test_wide_integers_are_not_multiplied_as_floats(compile_cpu):
    text = "g (int32[3, 4] x) => (int32[3, 20] y) { y = MatMul(x, w) }"
    x = RANDOM.integers(2**24, 2**25, (3, 4), dtype=np.int32)
    w = RANDOM.integers(-3, 4, (4, 20), dtype=np.int32)
    np.testing.assert_array_equal(compile_cpu(with_weights(text, w=w)).run(x)[0], x @ w)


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
