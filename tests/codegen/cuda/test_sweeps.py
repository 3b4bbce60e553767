"""Pointwise and row kernels."""

import numpy as np
import pytest

from tests.codegen.cuda.small_models import ONE_ARCH, normal, sector_use, total, with_weights


def test_vectors_with_a_tail(compile_model, tmp_path):
    graph = "exp (float[N] x) => (float[N] y) { y = Exp(x) }"
    model = compile_model(graph, *ONE_ARCH, "--emit-source", tmp_path / "source")
    model.check(*([normal(size)] for size in (0, 3, 512, 1027)))
    assert "load_aligned_vf32" in (tmp_path / "source/kernels_0.cu").read_text()


def test_an_unaligned_slice_is_read_by_single_elements(compile_model):
    text = """slice (float[9, 67] x) => (float[9, 64] y) {
        part = Slice(x, start, end, axis)
        y = Neg(part)
    }"""
    graph = with_weights(text, start=np.array([1]), end=np.array([65]), axis=np.array([1]))
    compile_model(graph, *ONE_ARCH).check([normal(9, 67)])


@pytest.mark.parametrize("shape", [(7, 3), (600, 40), (5, 768), (2, 5001), ("R", "C")])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_along_and_across_memory(compile_model, shape, axis):
    tensor = f"float[{shape[0]}, {shape[1]}]"
    graph = f"softmax ({tensor} x) => ({tensor} y) {{ y = Softmax<axis = {axis}>(x) }}"
    sizes = [(70, 33), (1, 1)] if shape[0] == "R" else [shape]
    model = compile_model(graph, *ONE_ARCH)
    model.check(*([normal(*size)] for size in sizes))
    assert len(model.report["kernels"]) == 1


@pytest.mark.parametrize("dtype", ["int64", "double", "uint8"])
def test_other_types_reduce_too(compile_model, dtype):
    text = f"peak ({dtype}[3, 300] x) => ({dtype}[3, 1] y) {{ y = ReduceMax(x, axes) }}"
    x = np.abs(normal(3, 300) * 50).astype(dtype)
    model = compile_model(with_weights(text, axes=np.array([1])), *ONE_ARCH)
    np.testing.assert_array_equal(model.run(x)[0], x.max(axis=1, keepdims=True))


def test_dependent_column_means_are_one_coalesced_kernel(compile_model):
    text = """means (float[1024, 64] x) => (float[1, 64] y) {
        mean = ReduceMean(x, axes)
        centred = Sub(x, mean)
        squares = Mul(centred, centred)
        y = ReduceMean(squares, axes)
    }"""
    model = compile_model(with_weights(text, axes=np.array([0])), *ONE_ARCH)
    model.check([normal(1024, 64)])
    assert len(model.launches) == 1
    assert sector_use(model) == 1


@pytest.mark.parametrize("shape", [(2, 140_001), (20_000, 12)])
def test_few_long_rows_are_spread_over_blocks(compile_model, shape):
    tensor, axis = f"float{list(shape)}", np.argmax(shape)
    graph = f"softmax ({tensor} x) => ({tensor} y) {{ y = Softmax<axis = {axis}>(x) }}"
    model = compile_model(graph, *ONE_ARCH)
    model.check([normal(*shape)])
    assert all(launch["blocks"] >= 16 for launch in model.launches)


def test_a_transposition_reads_and_writes_whole_sectors(compile_model):
    graph = """turn (float[B, M, N] x, float[B, N, M] z) => (float[B, N, M] y) {
        turned = Transpose<perm = [0, 2, 1]>(x)
        y = Add(turned, z)
    }"""
    model = compile_model(graph, *ONE_ARCH)
    model.check([normal(2, 33, 5), normal(2, 5, 33)])
    model.check([normal(3, 40, 72), normal(3, 72, 40)])
    assert sector_use(model) == 1


def test_a_short_reduction_across_memory_reads_its_input_once(compile_model):
    graph = "best (float[21, 140000] x) => (int64[1, 140000] y) { y = ArgMax(x) }"
    model, x = compile_model(graph, *ONE_ARCH), normal(21, 140000)
    model.check([x])
    assert model.launches[0]["global_bytes_read"] < 1.1 * x.nbytes


def test_independent_reductions_of_long_rows_share_a_launch(compile_model):
    graph = "scores (float[3, 50257] x) => (float[3, 50257] y) { y = LogSoftmax(x) }"
    model = compile_model(graph, *ONE_ARCH)
    model.check([normal(3, 50257)])
    assert len(model.launches) == 3


@pytest.mark.parametrize("padding", ["zeros", "reflection"])
def test_gathers_from_small_planes_go_through_shared_memory(compile_model, padding):
    graph = f"""
    sample (float[2, 35, 30, 41] x, float[2, 25, 23, 2] grid) => (float[2, 35, 25, 23] y) {{
        y = GridSample<padding_mode = "{padding}">(x, grid)
    }}"""
    model = compile_model(graph, "--isolate-tensors", *ONE_ARCH)
    model.check([normal(2, 35, 30, 41), normal(2, 25, 23, 2)])
    assert sector_use(model) > 0.6


@pytest.mark.parametrize("rows", [4, 1024])
def test_a_norm_reads_its_row_once(compile_model, rows):
    text = f"""g (float[{rows}, 768] x) => (float[{rows}, 768] y) {{
        y = LayerNormalization(x, gain) }}"""
    model = compile_model(with_weights(text, gain=(768,)), "--arch", "sm_90a")
    model.check([normal(rows, 768)])
    assert total(model, "global_bytes_read") == 2 * rows * 768 * 4
    assert all(kernel["local_bytes"] == 0 for kernel in model.report["kernels"])
