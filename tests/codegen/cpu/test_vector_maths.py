"""The error of the vector maths functions, against double precision."""

import math

import numpy as np
import pytest

from tests.codegen.cpu.small_models import with_weights
from tests.harness import CompiledModel, parse_model

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 1e-38, 3e38, -3e38, 1.0]
FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 2),
    "Expm1": (np.expm1, 8),
    "Log1p": (np.log1p, 8),
    "Erf": (np.vectorize(math.erf, otypes=[np.float64]), 8),
    "Tanh": (np.tanh, 8),
    "Sin": (np.sin, 4),
    "Cos": (np.cos, 4),
    "Tan": (np.tan, 8),
    "Atan": (np.arctan, 4),
    "Asin": (np.arcsin, 8),
    "Acos": (np.arccos, 8),
    "Sinh": (np.sinh, 8),
    "Cosh": (np.cosh, 8),
    "Asinh": (np.arcsinh, 8),
    "Acosh": (np.arccosh, 8),
    "Atanh": (np.arctanh, 8),
}


def arguments():
    random = np.random.default_rng(0)
    every_exponent = random.integers(0, 2**32, 50_000, dtype=np.uint32).view(np.float32)
    finite = every_exponent[np.isfinite(every_exponent)]
    spans = [np.linspace(-limit, limit, 40_001) for limit in (1.5, 11, 106)]
    right_angles = np.arange(200_000) * np.pi / 2
    near_one = 1 + np.arange(-50, 50) * 2.0**-24
    return np.concatenate([SPECIAL, finite, *spans, right_angles, near_one, [-1]]).astype(
        np.float32
    )


def apply(op, x, folder):
    graph = f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}"
    return CompiledModel(parse_model(graph, 29), folder, "cpu").run(x)[0]


@pytest.mark.parametrize("op", FUNCTIONS)
def test_error_in_units_of_the_last_place(op, tmp_path):
    reference, most_units = FUNCTIONS[op]
    x = arguments()
    actual = apply(op, x, tmp_path)
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    units = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert units.max() <= most_units, f"at {x[finite][units.argmax()]}"


@pytest.mark.parametrize("op", ["Erf", "Tanh"])
def test_large_arguments_give_exactly_one(op, tmp_path):
    x = np.geomspace(10, 3e38, 1000).astype(np.float32)
    np.testing.assert_array_equal(
        apply(op, np.concatenate([x, -x]), tmp_path), [1] * 1000 + [-1] * 1000
    )


def test_sigmoid_keeps_its_relative_accuracy_in_the_tail(tmp_path):
    x = arguments()
    with np.errstate(over="ignore"):
        exact = 1 / (1 + np.exp(-x.astype(np.float64)))
    np.testing.assert_allclose(apply("Sigmoid", x, tmp_path), exact, rtol=1e-5, atol=1e-38)


def apply_to_pairs(node, a, b, folder):
    graph = f"g (float[n] a, float[n] b) => (float[n] y) {{ y = {node}(a, b) }}"
    special = np.meshgrid(*[[*SPECIAL, -1, 2, -3, 0.5]] * 2)
    a, b = (np.append(x, more).astype(np.float32) for x, more in zip((a, b), special, strict=True))
    return a, b, CompiledModel(graph, folder, "cpu").run(a, b)[0]


def test_powers(tmp_path):
    bases = arguments()
    exponents = np.random.default_rng(1).uniform(-9, 9, bases.size)
    a, b, actual = apply_to_pairs("Pow", bases, exponents, tmp_path)
    with np.errstate(all="ignore"):
        exact = np.power(a.astype(np.float64), b)
        rounded = exact.astype(np.float32)
    is_plain = np.isfinite(rounded) & (rounded != 0)
    np.testing.assert_array_equal(actual[~is_plain], rounded[~is_plain])
    units = np.abs(actual[is_plain] - exact[is_plain]) / np.spacing(np.abs(rounded[is_plain]))
    assert units.max() <= 1


def test_whole_powers_of_whole_numbers_are_exact(tmp_path):
    bases, exponents = np.meshgrid(np.arange(0, 300), np.arange(0, 25))
    fits = bases.astype(np.float64) ** exponents <= 2**24
    a, b, actual = apply_to_pairs("Pow", bases[fits], exponents[fits], tmp_path)
    count = fits.sum()
    np.testing.assert_array_equal(actual[:count], a[:count].astype(np.float64) ** b[:count])


def test_remainders_are_exact(tmp_path):
    divisors = np.random.default_rng(1).permutation(arguments())[:100_000]
    with np.errstate(all="ignore"):
        multiples = divisors * np.arange(divisors.size, dtype=np.float32)
        dividends = [arguments()[: divisors.size], multiples, np.nextafter(multiples, 0)]
        a, b, actual = apply_to_pairs("Mod<fmod = 1>", dividends, [divisors] * 3, tmp_path)
        expected = np.fmod(a, b)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(a[actual == 0]))


def test_mish_keeps_its_relative_accuracy(tmp_path):
    x = arguments()
    x = x[np.isfinite(x)]
    exact = x * np.tanh(np.logaddexp(0, x.astype(np.float64)))
    np.testing.assert_allclose(apply("Mish", x, tmp_path), exact, rtol=1e-6, atol=1e-38)


@pytest.mark.parametrize("dtype", ["int32", "int16", "int8", "uint8"])
def test_integer_quotients_and_remainders(compile_cpu, dtype):
    limits = np.iinfo(dtype)
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 40)
    numbers = np.array([limits.min, limits.max, limits.max - 1, -1, 0, 1, 3, *drawn]).astype(dtype)
    a, b = numbers[:, None], numbers[numbers != 0]
    text = f"""g ({dtype}[n, 1] a) => ({dtype}[n, m] q, {dtype}[n, m] r) {{
        q = Div(a, b)  r = Mod<fmod = 1>(a, b) }}"""
    quotients, remainders = compile_cpu(with_weights(text, b=b)).run(a)
    left = np.fmod(a.astype(np.int64), b)
    np.testing.assert_array_equal(remainders, left)
    np.testing.assert_array_equal(quotients, ((a - left) // b).astype(dtype))
