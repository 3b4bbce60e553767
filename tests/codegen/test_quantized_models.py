"""Quantised activations: what runs in integers, and what the report and --verify say."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.codegen.cpu.small_models import implementations, with_weights
from tests.harness import BUILD, CompiledModel, Refused


def rounded(name, source, zero="zero"):
    return f""" {name}_codes = QuantizeLinear({source}, scale, {zero})
        {name} = DequantizeLinear({name}_codes, scale, {zero}) """


def residual_network(dtype, scale, last="Identity"):
    """With scales that are powers of two, every step of it is exact."""
    random = np.random.default_rng(0)
    text = f"""g (float[1, 3, 12, 12] x) => (float[1, 10] y) {{ {rounded("a", "x")}
        w_stem = DequantizeLinear<axis = 0>(stem, by_filter)
        [stem] b0 = Conv<pads = [1, 1, 1, 1]>(a, w_stem, bias) {rounded("b", "b0")}
        c0 = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        {rounded("c", "c0")}
        w_each = DequantizeLinear<axis = 0>(each, by_filter)
        [each] d0 = Conv<group = 24, pads = [1, 1, 1, 1]>(c, w_each) {rounded("d", "d0")}
        w_mix = DequantizeLinear(mix, small)
        [mix] e0 = Conv(d, w_mix) {rounded("e", "e0")}
        f0 = Add(e, c) {rounded("f", "f0")}
        g0 = Flatten(f) {rounded("g", "g0")}
        w_dense = DequantizeLinear(dense, small)
        [dense] h = Gemm<transB = 1>(g, w_dense)
        [last] y = {last}(h) }}"""
    shapes = {
        "stem": (24, 3, 3, 3),
        "each": (24, 1, 3, 3),
        "mix": (24, 24, 1, 1),
        "dense": (10, 864),
    }
    return with_weights(
        text,
        **{name: random.integers(-128, 128, shape, np.int8) for name, shape in shapes.items()},
        scale=np.float32(scale),
        zero=np.array(np.iinfo(dtype).min + 100, dtype),
        by_filter=np.exp2(random.integers(-9, -7, 24)).astype(np.float32),
        small=np.float32(2**-9),
        bias=random.integers(-8, 8, 24).astype(np.float32) / 8,
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_network_is_exact_and_runs_in_integers(compile_model, target, dtype):
    model = residual_network(dtype, 2**-5)
    compiled = compile_model(model)
    x = np.random.default_rng(1).standard_normal((1, 3, 12, 12), np.float32)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(compiled.run(x)[0], expected)
    # On cuda the depthwise convolution is bound by memory, and widens its bytes.
    assert f"in integers: {4 if target == 'cpu' else 3} of 4 quantised" in compiled.messages
    if target == "cpu":
        assert {"cpu.integer_conv", "cpu.direct_conv", "cpu.integer_gemm"} <= implementations(
            compiled
        )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_function_of_codes_alone_is_looked_up(compile_model, dtype):
    name = np.dtype(dtype).name
    text = f"""g ({name}[n] codes) => ({name}[n] y) {{ x = DequantizeLinear(codes, scale, zero)
        [bend] s0 = Sigmoid(x) {rounded("s", "s0")}  both = Mul(x, s)
        y = QuantizeLinear(both, fine, zero) }}"""
    zero = np.array(np.iinfo(dtype).min + 100, dtype)
    model = with_weights(text, scale=np.float32(0.043), fine=np.float32(0.017), zero=zero)
    compiled = compile_model(model)
    (kernel,) = compiled.report["kernels"]
    assert "bend" in kernel["nodes"]
    assert "exp" not in kernel["name"]
    codes = np.arange(259).astype(dtype)
    (expected,) = ReferenceEvaluator(model).run(None, {"codes": codes})
    np.testing.assert_array_equal(compiled.run(codes)[0], expected)


def test_quantising_rounds_ties_to_even_and_saturates(compile_model):
    compiled = compile_model("""g (float[n] x, uint8 zero) => (uint8[n] y) <float scale = {0.5}> {
        y = QuantizeLinear(x, scale, zero) }""")
    x = np.float32([*np.arange(-520, 520) / 4, np.inf, -np.inf, 1e30, -1e30, 3e9])
    zeros = [np.uint8(zero) for zero in (0, 1, 128, 255)]
    for zero, (y,) in zip(zeros, compiled.run_all(*([x, zero] for zero in zeros)), strict=True):
        np.testing.assert_array_equal(y, np.clip(np.rint(x * 2) + zero, 0, 255))


def test_a_large_tensor_is_quantised_by_the_range_of_all_its_rows(compile_model):
    text = """g (float[2, n, 300] x) => (uint8[2, n, 300] y, float scale, uint8 zero) {
        y, scale, zero = DynamicQuantizeLinear(x) }"""
    x = np.random.default_rng(0).integers(-40, 40, (2, 37, 300)).astype(np.float32)
    x[0, 3, 299], x[1, 36, 0] = -110, 400
    y, scale, zero = compile_model(text).run(x)
    assert (scale, zero) == (2, 55)
    np.testing.assert_array_equal(y, np.rint(x / 2) + 55)


@pytest.mark.parametrize(
    ("flag", "wish", "implementation"),
    [
        ("--node-implementation", "cpu.integer_conv", "cpu.integer_conv"),
        ("--node-implementation", "cpu.conv_gemm", "cpu.conv_gemm"),
        ("--node-precision", "fp32", "cpu.conv_gemm"),
    ],
)
def test_an_option_chooses_between_integers_and_floats(tmp_path, flag, wish, implementation):
    model = residual_network(np.uint8, 2**-5)
    kernels = CompiledModel(model, tmp_path, "cpu", flag, f"mix={wish}").report["kernels"]
    assert {k["implementation"] for k in kernels if "mix" in k["nodes"]} == {implementation}


def test_the_summary_counts_a_node_once_whatever_its_variants(compile_model):
    text = "g (uint8[m, 256] x) => (int32[m, 256] y) { y = MatMulInteger(x, w) }"
    compiled = compile_model(with_weights(text, w=np.ones((256, 256), np.int8)))
    assert "in integers: 1 of 1 quantised" in compiled.messages


def test_the_report_says_why_a_node_is_in_floats(tmp_path):
    text = f"""g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y, float[1, 16, 4, 4] z) {{
        w = DequantizeLinear(codes, scale)  [weights_only] y = Conv(x, w)
        {rounded("a", "x", "wide_zero")}  [wide] z = Conv(a, w) }}"""
    model = with_weights(
        text, codes=np.ones((16, 16, 1, 1), np.int8), scale=np.float32(0.5), wide_zero=np.uint16(9)
    )
    compiled = CompiledModel(model, tmp_path, "cpu")
    assert "in integers: 0 of 2 quantised" in compiled.messages
    reasons = [k["why_in_floats"] for k in compiled.report["kernels"] if "in_integers" in k]
    assert reasons == ["the model does not quantise its input", "its input is uint16"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_verify_lets_codes_differ_by_one_step(tmp_path, dtype):
    """Many of these results lie halfway between two codes, where rounding errors decide."""
    compiled = CompiledModel(residual_network(dtype, 0.03), tmp_path, "cpu", "--verify")
    assert "one step of its scale" in compiled.messages


def test_verify_finds_a_wrong_kernel_behind_those_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUGIN_FAULT", "wrong meaning")
    flags = ["--verify", "--plugin", BUILD / "tests/schedule/faulty_plugin.so"]
    with pytest.raises(Refused, match="the first node that differs is 'last'"):
        CompiledModel(residual_network(np.uint8, 0.03, "Neg"), tmp_path, "cpu", *flags)
