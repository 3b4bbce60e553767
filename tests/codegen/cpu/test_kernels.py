"""The cpu target's hand-built kernels against ONNX Runtime, at sizes that fill no tile."""

import platform
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from tests.harness import CompiledModel, parse_model, run

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def with_weights(text, **weights):
    model = parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def architectures():
    """Each vector width that this processor can run."""
    if platform.machine() != "x86_64":
        return ["native"]
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
    return [arch for arch, flag in needs.items() if flag in flags]


@pytest.fixture(params=architectures())
def compile_cpu(request, tmp_path):
    return lambda model, *flags: CompiledModel(
        model, tmp_path, "cpu", "--arch", request.param, *flags
    )


def implementations(compiled):
    return {kernel["implementation"] for kernel in compiled.report["kernels"]}


def test_packed_product_serves_any_number_of_rows(compile_cpu):
    text = (
        "g (float[m, 421] x) => (float[m, 83] y) { p = MatMul(x, w)  s = Add(p, b)  y = Tanh(s) }"
    )
    compiled = compile_cpu(with_weights(text, w=normal(421, 83) / 20, b=normal(83)))
    assert len(compiled.report["kernels"]) == 1
    compiled.check(*([normal(rows, 421)] for rows in (1, 2, 3, 4, 5, 6, 7, 13, 431)))


def test_product_of_two_inputs_with_symbolic_sizes(compile_cpu):
    compiled = compile_cpu("""g (float[b, k, m] a, float[b, n, k] c) => (float[b, m, n] y) {
        at = Transpose<perm = [0, 2, 1]>(a)  ct = Transpose<perm = [0, 2, 1]>(c)
        y = MatMul(at, ct) }""")
    assert implementations(compiled) == {"cpu.gemm"}
    sizes = [(2, 7, 801, 67), (1, 1, 1, 2), (3, 20, 16, 64)]
    compiled.check(*([normal(b, k, m), normal(b, n, k)] for b, m, k, n in sizes))
    (empty_sum,) = compiled.run(normal(1, 0, 3), normal(1, 5, 0))
    np.testing.assert_array_equal(empty_sum, np.zeros((1, 3, 5), np.float32))


@pytest.mark.parametrize(
    ("weights", "attributes", "implementation"),
    [
        ((19, 20, 3, 3), "pads = [1, 0, 2, 1]", "cpu.winograd"),
        ((35, 20, 3, 5), "pads = [1, 2, 1, 2], strides = [2, 1]", "cpu.conv_gemm"),
        ((12, 5, 2, 3), "group = 4, dilations = [2, 3], pads = [0, 3, 1, 0]", "cpu.conv_gemm"),
        ((17, 20, 1, 1), "strides = [2, 2]", "cpu.conv_gemm"),
        ((20, 1, 5, 3), "group = 20, pads = [2, 1, 0, 3], strides = [1, 2]", "cpu.depthwise"),
    ],
)
def test_convolution_in_both_layouts(compile_cpu, weights, attributes, implementation):
    """One convolution reads the caller's tensor, and one a result with channels last."""
    text = f"""g (float[n, 20, h, w] x) => (float[n, f, p, q] y) {{
        mixed = Conv(x, mix)
        a = Conv<{attributes}>(x, w, b)
        c = Conv<{attributes}>(mixed, w)
        y = Max(a, c) }}"""
    model = with_weights(text, mix=normal(20, 20, 1, 1), w=normal(*weights), b=normal(weights[0]))
    compiled = compile_cpu(model)
    assert implementation in implementations(compiled)
    compiled.check([normal(2, 20, 13, 18)], [normal(1, 20, 5, 7)])


def test_small_images_take_the_smaller_winograd_patch(compile_cpu):
    text = """g (float[1, 160, 7, 5] x) => (float[1, 176, 7, 5] y) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w) }"""
    compiled = compile_cpu(with_weights(text, w=normal(176, 160, 3, 3)))
    compiled.check([normal(1, 160, 7, 5)])


def test_attention_with_grouped_heads_and_hidden_rows(compile_cpu):
    compiled = compile_cpu("""g (float[b, 3, m, 20] q, float[b, 1, 20, n] k, float[b, 1, n, 37] v,
                                 bool[b, 1, m, n] keep) => (float[b, 3, m, 37] y)
        <float scale = {0.3}, float zero = {0}, float minus_one = {-1}> {
        hidden = Div(minus_one, zero)
        s = MatMul(q, k)  scaled = Mul(s, scale)  masked = Where(keep, scaled, hidden)
        p = Softmax(masked)  is_nan = IsNaN(p)  weights = Where(is_nan, zero, p)
        y = MatMul(weights, v) }""")
    assert "cpu.attention" in implementations(compiled)

    def call(b, m, n):
        keep = RANDOM.random((b, 1, m, n)) < 0.7
        keep[0, 0, 0] = False
        return [normal(b, 3, m, 20), normal(b, 1, 20, n), normal(b, 1, n, 37), keep]

    compiled.check(call(2, 1, 45), call(1, 2, 3), call(2, 31, 70), call(1, 3, 16))


@pytest.mark.parametrize("groups", [1, 4, 12])
def test_group_norm_with_channels_last(compile_cpu, groups):
    text = f"""g (float[n, 3, h, w] x) => (float[n, 24, h, w] y) {{
        c = Conv(x, mix)
        y = GroupNormalization<num_groups = {groups}>(c, scale, shift) }}"""
    model = with_weights(text, mix=normal(24, 3, 1, 1), scale=normal(24), shift=normal(24))
    compile_cpu(model).check([normal(2, 3, 19, 31) + 2])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
def test_every_instruction_set_compiles(tmp_path):
    text = "g (float[m, 40] x) => (float[m, 70] y) { p = MatMul(x, w)  e = Erf(p)  y = Softmax(e) }"
    model = with_weights(text, w=normal(40, 70))
    compilers = [name for name in ("cc", "clang") if shutil.which(name)]
    for compiler in compilers:
        for arch in ("x86-64-v2", "x86-64-v3", "x86-64-v4"):
            compiled = CompiledModel(model, tmp_path, "cpu", "--arch", arch, "--cc", compiler)
            assert compiled.report["arch"] == [arch]
            if arch in architectures():
                compiled.check([normal(9, 40)])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
def test_sixteen_lane_kernels_are_right_on_any_processor(tmp_path):
    """The emitted project is rebuilt without AVX-512, on the portable form of its vectors."""
    text = """g (float[1, 19, h, w] x) => (float[1, 70, n] y) <int64[3] flat = {1, 70, -1}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, full)
        b = Conv<group = 70>(a, each)
        t = Reshape(b, flat)  u = Transpose<perm = [0, 2, 1]>(t)
        s = MatMul(t, u)  p = Softmax(s)  y = MatMul(p, t) }"""
    model = with_weights(text, full=normal(70, 19, 3, 3) / 50, each=normal(70, 1, 3, 3) / 3)
    project = tmp_path / "project"
    flags = ["--arch", "x86-64-v4", "--emit-source", project]
    compiled = CompiledModel(model, tmp_path, "cpu", *flags)
    assert {"cpu.winograd", "cpu.depthwise", "cpu.attention"} <= implementations(compiled)
    for name, needs in {"Makefile": "-march=x86-64-v4", "host.c": r"avx512[\w,]+"}.items():
        (project / name).write_text(re.sub(needs, "", (project / name).read_text()))
    run("make", "-C", project, "model.so")
    compiled.library = project / "model.so"
    compiled.check([normal(1, 19, 9, 11)])
