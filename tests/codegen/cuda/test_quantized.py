"""The integer mma and the unpacking of codes are exact, on all bytes and at the edges of tiles."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.codegen.cpu.test_dot_instructions import (
    check_products_of_two_inputs,
    codes,
    convolutions,
)
from tests.codegen.cuda.small_models import ONE_ARCH, implementations, total, with_weights
from tests.codegen.test_narrow_weights import make_model, n_bits, powers_of_two

FLAGS = (*ONE_ARCH, "--isolate-tensors")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_products_with_weights(compile_model, random):
    weights = {
        "signed": codes(random, np.int8, 129, 1153),
        "other": codes(random, np.uint8, 1152, 15),
    }
    zeros = {"signed": np.zeros((), np.int8), "other": codes(random, np.uint8, 15)}
    text = """g (uint8[m, 129] a, uint8[m, 1152] b, uint8 zero)
        => (int32[m, 1153] y, int32[m, 15] z) {
        y = MatMulInteger(a, signed, zero, z_signed)
        z = MatMulInteger(b, other, zero, z_other) }"""
    graph = with_weights(text, **weights, **{f"z_{name}": zero for name, zero in zeros.items()})
    model = compile_model(graph, *FLAGS)
    assert set(implementations(model)) == {"cuda.integer_gemm"}
    calls = [
        [*(codes(random, np.uint8, m, len(w)) for w in weights.values()), np.uint8(m * 37 % 256)]
        for m in (1, 15, 16, 17, 63, 64, 65, 897)
    ]
    for (*rows, zero), results in zip(calls, model.run_all(*calls), strict=True):
        for x, (name, w), y in zip(rows, weights.items(), results, strict=True):
            np.testing.assert_array_equal(
                y, (x - np.float64(zero)) @ (w - zeros[name].astype(float))
            )
    assert total(model, "tensor_multiply_adds") > 0 == total(model, "scalar_multiply_adds")


def test_products_of_two_inputs_at_every_size(compile_model, random):
    sizes = itertools.product([5, 33], [0, 1, 31, 32, 33, 127, 128, 129], [1, 16, 63, 64, 65])
    check_products_of_two_inputs(lambda text: compile_model(text, *FLAGS), random, sizes)


@pytest.mark.parametrize("zero", [None, 0])
def test_convolutions(compile_model, random, zero):
    """With a zero point of 0, the padding needs no copy of the input."""
    image, name = (2, 18, 7, 9), "int8" if zero is None else "uint8"
    nodes, weights = convolutions(random, image)
    weights |= {} if zero is None else {"x0": np.array(zero, name)}
    inputs = f"{name}{list(image)} x" + (", int8 x0" if zero is None else "")
    outputs = ", ".join(f"int32[2, c{k}, h{k}, w{k}] y{k}" for k in range(4))
    graph = with_weights(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **weights)
    model = compile_model(graph, *FLAGS)
    assert implementations(model).count("cuda.integer_conv") == 3
    zeros = [[np.int8(-128)], [np.int8(5)]] if zero is None else [[]]
    calls = [[codes(random, np.dtype(name), *image), *given] for given in zeros]
    for call, results in zip(calls, model.run_all(*calls), strict=True):
        expected = ReferenceEvaluator(graph).run(None, dict(zip(["x", "x0"], call, strict=False)))
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


def signed_form(random, name, dtype, depth, columns):
    limits = ml_dtypes.iinfo(dtype)
    matrix = random.integers(limits.min, limits.max + 1, (depth, columns))
    weights = {f"w_{name}": matrix.astype(dtype), f"s_{name}": powers_of_two(random, columns)}
    nodes = f"""v_{name} = DequantizeLinear<axis = 1>(w_{name}, s_{name})
        y_{name} = MatMul(x_{name}, v_{name})"""
    return nodes, weights, matrix * weights[f"s_{name}"]


@pytest.mark.parametrize(
    ("precision", "arch"), [("fp16", "sm_90"), ("tf32", "sm_90"), ("fp32", "sm_89")]
)
def test_each_format_at_the_edges_of_its_tiles(compile_model, random, precision, arch):
    forms = {
        "plain": n_bits(random, "plain", 2100, 65),
        "eight": n_bits(random, "eight", 130, 70, bits=8, block=128, has_zeros=True),
        "short": n_bits(random, "short", 40, 131, block=16, has_zeros=True),
        "int4": signed_form(random, "int4", ml_dtypes.int4, 72, 63),
        "int8": signed_form(random, "int8", np.int8, 65, 64),
    }
    inputs = ", ".join(f"float[m, {len(form[2])}] x_{name}" for name, form in forms.items())
    outputs = ", ".join(f"float[m, {form[2].shape[1]}] y_{name}" for name, form in forms.items())
    nodes = " ".join(form[0] for form in forms.values())
    weights = {name: data for form in forms.values() for name, data in form[1].items()}
    graph = make_model(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **weights)
    flags = ["--arch", arch, "--isolate-tensors", "--dim", "m=1:100"]
    model = compile_model(graph, *flags, precision=precision)
    assert set(implementations(model)) == {"cuda.quantized_gemm"}
    tiled = [kernel for kernel in model.report["kernels"] if kernel["block"][1] == 1]
    assert not any(kernel["local_bytes"] for kernel in tiled)

    calls = [
        [random.integers(-3, 4, (m, len(form[2]))).astype(np.float32) for form in forms.values()]
        for m in (1, 4, 5, 17, 65)
    ]
    results = model.run_all(*calls, simulator_flags=["--device", arch])
    for call, outputs in zip(calls, results, strict=True):
        for x, (_, _, matrix), y in zip(call, forms.values(), outputs, strict=True):
            np.testing.assert_array_equal(y, x @ matrix)
    assert (total(model, "tensor_multiply_adds") > 0) == (precision != "fp32")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_one_row_reads_little_but_the_codes_and_many_take_large_tiles(
    compile_model, random, precision
):
    node, weights, matrix = n_bits(random, "a", 256, 2304)
    graph = make_model(f"g (float[m, 256] x_a) => (float[m, 2304] y_a) {{ {node} }}", **weights)
    model = compile_model(graph, *ONE_ARCH, precision=precision)
    calls = [[random.integers(-3, 4, (m, 256)).astype(np.float32)] for m in (1, 500)]
    for [x], [y] in zip(calls, model.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, x @ matrix)
    one, many = model.launches[0], model.launches[-1]
    assert one["global_bytes_read"] <= 1.15 * sum(weight.nbytes for weight in weights.values())
    assert many["tensor_multiply_adds"] >= 500 * matrix.size
