"""The cpu target's hand-built kernels against ONNX Runtime, at sizes that fill no tile."""

from pathlib import Path

import numpy as np
import pytest

import tecc
from tests.codegen.cpu.small_models import implementations, normal, with_weights
from tests.harness import CompiledModel


def test_packed_product_serves_any_number_of_rows(compile_cpu):
    text = (
        "g (float[m, 421] x) => (float[m, 83] y) { p = MatMul(x, w)  s = Add(p, b)  y = Tanh(s) }"
    )
    compiled = compile_cpu(with_weights(text, w=normal(421, 83) / 20, b=normal(83)))
    assert len(compiled.report["kernels"]) == 1
    compiled.check(*([normal(rows, 421)] for rows in (1, 2, 3, 4, 5, 6, 7, 13, 431)))


def test_product_of_doubles_around_the_edges_of_its_tiles(compile_cpu):
    text = """g (double[2, m, k] a, double[2, k, n] b) => (double[2, m, n] y) {
        p = MatMul(a, b)  y = Neg(p) }"""
    model = compile_cpu(text, "--isolate-tensors")
    assert implementations(model) == {"cpu.double_gemm"}
    sizes = [(1, 1, 1), (0, 3, 2), (5, 0, 7), (6, 9, 16), (7, 33, 17), (97, 5, 129)]
    calls = [
        [normal(2, m, k) / np.float64(3), normal(2, k, n) / np.float64(3)] for m, k, n in sizes
    ]
    for (a, b), (y,) in zip(calls, model.run_all(*calls), strict=True):
        np.testing.assert_allclose(y, -(a @ b), rtol=0, atol=1e-14)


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
        ((20, 1, 5, 3), "group = 20, pads = [2, 1, 0, 3], strides = [1, 2]", "cpu.direct_conv"),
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


@pytest.mark.parametrize("groups", [1, 4, 12])
def test_group_norm_with_channels_last(compile_cpu, groups):
    text = f"""g (float[n, 3, h, w] x) => (float[n, 24, h, w] y) {{
        c = Conv(x, mix)
        y = GroupNormalization<num_groups = {groups}>(c, scale, shift) }}"""
    model = with_weights(text, mix=normal(24, 3, 1, 1), scale=normal(24), shift=normal(24))
    compile_cpu(model).check([normal(2, 3, 19, 31) + 2])


@pytest.mark.parametrize("columns", [16, 48, 112])
def test_shallow_product_with_a_residual(compile_cpu, columns):
    text = f"""g (float[m, 24] x, float[m, {columns}] r) => (float[m, {columns}] y) {{
        p = MatMul(x, w)  s = Add(p, r)  y = Relu(s) }}"""
    compiled = compile_cpu(with_weights(text, w=normal(24, columns)))
    compiled.check(*([normal(rows, 24), normal(rows, columns)] for rows in (1, 5, 26, 203)))


def test_tied_embedding_is_stored_once(compile_cpu):
    text = """g (int64[n] ids) => (float[n, 3001] logits) {
        states = Gather(table, ids)  turned = Transpose(table)  logits = MatMul(states, turned) }"""
    table = normal(3001, 430)
    compiled = compile_cpu(with_weights(text, table=table))
    assert compiled.library.stat().st_size < 1.1 * table.nbytes
    compiled.check([np.array([0, 3000, -1, 1234, 15, 16])])


def test_norm_after_strides_that_exceed_a_typical_length(compile_cpu, tmp_path):
    """A typical count of frames must not be zero, or the norm would run across its rows."""
    text = """g (float[b, 1, t] x) => (float[b, f, 32] y) {
        frames = Conv<strides = [320]>(x, w)
        rows = Transpose<perm = [0, 2, 1]>(frames)
        y = LayerNormalization(rows, scale) }"""
    model = with_weights(text, w=normal(32, 1, 400), scale=normal(32))
    source = tmp_path / "source"
    compiled = compile_cpu(model, "--emit-source", source)
    assert not any("gathered" in file.read_text() for file in source.glob("kernels_*.c"))
    compiled.check([normal(2, 1, 1700)])


@pytest.mark.parametrize("rows", [1, 7, 24])
def test_a_large_product_is_worth_sharing_whatever_its_rows(tmp_path, rows):
    """Threads start only for a kernel whose estimated work is large."""
    text = "g (float[m, 512] x) => (float[m, 1024] y) { y = MatMul(x, w) }"
    compiled = CompiledModel(with_weights(text, w=normal(512, 1024)), tmp_path, "cpu")
    model = tecc.load(compiled.library, threads=2)
    threads_before = set(Path("/proc/self/task").iterdir())
    model(normal(rows, 512))
    assert set(Path("/proc/self/task").iterdir()) - threads_before


def test_the_pixels_of_one_image_with_few_channels_are_shared_out(tmp_path):
    text = """g (float[n, h, w, 12] x, float[n, 1, 1, 12] s) => (float[n, h, w, 12] y) {
        y = Mul(x, s) }"""
    compiled = CompiledModel(text, tmp_path, "cpu", "--emit-source", tmp_path / "source")
    source = "".join(path.read_text() for path in (tmp_path / "source").glob("kernels*.c"))
    assert 'Tasks: "n * floordiv(h * w' in source
    for n, h, w in [(1, 1, 1), (2, 9, 19), (3, 4, 43), (1, 0, 5), (2, 30, 31)]:
        x, s = normal(n, h, w, 12), normal(n, 1, 1, 12)
        np.testing.assert_array_equal(compiled.run(x, s)[0], x * s)
