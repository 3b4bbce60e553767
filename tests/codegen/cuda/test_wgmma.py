"""Convolution and attention for sm_90a. The harness fails where ptxas serialises a wgmma."""

import numpy as np
import pytest

from tests.codegen.cuda.small_models import normal, with_weights
from tests.codegen.cuda.test_attention import attention, inputs


@pytest.fixture
def compile_for_hopper(compile_model, tmp_path):
    def compile_it(graph, precision):
        flags = ["--arch", "sm_90a", "--emit-source", tmp_path / "source"]
        model = compile_model(graph, *flags, precision=precision)
        assert any("wgmma.mma_async" in ptx.read_text() for ptx in tmp_path.glob("source/*.ptx"))
        assert all(kernel["local_bytes"] == 0 for kernel in model.report["kernels"])
        return model

    return compile_it


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_a_padded_convolution_with_ragged_edges(compile_for_hopper, precision):
    text = """conv (float[3, 24, 61, 59] x) => (float[3, 120, 61, 59] y) {
        sums = Conv<pads = [1, 1, 1, 1]>(x, w, bias)
        y = Relu(sums)
    }"""
    graph = with_weights(text, w=(120, 24, 3, 3), bias=(120,))
    compile_for_hopper(graph, precision).check([normal(3, 24, 61, 59)])


def test_a_narrow_block_is_turned_over(compile_for_hopper, tmp_path):
    rows, depth = 15_000, 136  # three steps, one more than the prologue fills
    text = f"narrow (float16[{rows}, {depth}] x) => (float16[{rows}, 60] y) {{ y = Gemm(x, w, b) }}"
    weights = {"w": normal(depth, 60, seed=1) / depth**0.5, "b": normal(60)}
    halves = {name: array.astype(np.float16) for name, array in weights.items()}
    model = compile_for_hopper(with_weights(text, **halves), "fp16")
    x = normal(rows, depth).astype(np.float16)
    exact = x.astype(np.float32) @ halves["w"].astype(np.float32) + halves["b"]
    np.testing.assert_allclose(model.run(x)[0], exact, atol=1e-2)
    source = "".join(path.read_text() for path in tmp_path.glob("source/*.cu"))
    assert "wgmma_m64n128k16" in source


@pytest.mark.parametrize(("precision", "depth", "width"), [("fp16", 64, 64), ("bf16", 72, 136)])
def test_masked_attention(compile_for_hopper, precision, depth, width):
    model = compile_for_hopper(attention(depth, width), precision)
    model.check(inputs(1, 70, 131, depth, width), inputs(2, 200, 200, depth, width))


def test_attention_with_no_mask(compile_for_hopper):
    text = """plain (float[70, 130, 64] q, float[70, 150, 64] k, float[70, 150, 64] v)
                => (float[70, 130, 64] y) {
        kt = Transpose<perm = [0, 2, 1]>(k)
        dots = MatMul(q, kt)
        scores = Mul(dots, scale)
        p = Softmax(scores)
        y = MatMul(p, v)
    }"""
    model = compile_for_hopper(with_weights(text, scale=np.array(0.125, np.float32)), "fp16")
    model.check([normal(70, rows, 64, seed=seed) for seed, rows in enumerate([130, 150, 150])])
