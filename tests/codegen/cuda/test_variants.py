"""Kernels that each run chooses by its sizes, their alignment and its GPU."""

import numpy as np
import pytest

from tests.codegen.cuda.small_models import ONE_ARCH, multiplying, normal, total, with_weights
from tests.harness import ModelError


def whole(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float32)


def test_symbolic_rows_get_a_kernel_for_each_size_over_one_copy_of_the_weights(compile_model):
    text = "dense (float[M, 3072] x) => (float[M, 1152] y) { y = MatMul(x, w) }"
    w = whole(3072, 1152)
    model = compile_model(with_weights(text, w=w), *ONE_ARCH, precision="fp16")
    calls = [[whole(rows, 3072)] for rows in (1, 4, 5, 900)]
    for [x], [y] in zip(calls, model.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, x @ w)
    one, four, split, large = multiplying(model)
    assert one["kernel"] == four["kernel"]
    assert one["tensor_multiply_adds"] == 0
    assert split["grid"][2] > 1
    assert large["grid"] == [8 * 9, 1, 1]
    assert all(kernel["when"] and kernel["local_bytes"] == 0 for kernel in model.report["kernels"])
    assert model.library.stat().st_size < 1.8 * w.size * 2


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
def test_large_operands_of_any_alignment(compile_model, arch):
    text = "any (float16[M, K] a, float16[K, N] b) => (float16[M, N] y) { y = MatMul(a, b) }"
    model = compile_model(text, "--arch", arch)
    sizes = [(1100, 72, 2048), (1100, 71, 2048), (1153, 8, 2047), (1100, 0, 2048)]
    calls = [[whole(m, k).astype(np.float16), whole(k, n).astype(np.float16)] for m, k, n in sizes]
    for (a, b), [y] in zip(calls, model.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, a.astype(np.float32) @ b.astype(np.float32))
    aligned, odd_k, odd_n = (launch["kernel"] for launch in multiplying(model))
    assert aligned != odd_k == odd_n
    assert all(kernel["local_bytes"] == 0 for kernel in model.report["kernels"])


def test_split_k_follows_the_multiprocessors_of_the_gpu(compile_model):
    text = "deep (float[16, 4096] x) => (float[16, 1024] y) { y = MatMul(x, w) }"
    w, x = whole(4096, 1024), whole(16, 4096)
    model = compile_model(with_weights(text, w=w), "--arch", "sm_80,sm_90", precision="fp16")
    blocks = {}
    for device in ("sm_80", "sm_90"):
        [[y]] = model.run_all([x], simulator_flags=["--device", device])
        np.testing.assert_array_equal(y, x @ w)
        blocks[device] = np.prod(multiplying(model)[0]["grid"])
    assert 108 // 2 < blocks["sm_80"] <= 108 < blocks["sm_90"] <= 132


def test_a_dimension_may_have_the_name_of_a_symbol_of_the_run(compile_model):
    text = """named (float[sm, multiprocessors] a, float[multiprocessors, 40] b)
        => (float[sm, 40] y) { y = MatMul(a, b) }"""
    compile_model(text, "--arch", "sm_89,sm_90").check([normal(3, 700), normal(700, 40)])


LARGE = "dense (float[1024, 192] x) => (float[1024, 2304] y) { y = MatMul(x, w) }"


def test_one_library_takes_the_tensor_cores_for_fp32_only_where_they_pay(compile_model):
    w, x = whole(192, 2304), whole(1024, 192)
    model = compile_model(with_weights(LARGE, w=w), "--arch", "sm_89,sm_90")
    for device in ("sm_89", "sm_90"):
        [[y]] = model.run_all([x], simulator_flags=["--device", device])
        np.testing.assert_array_equal(y, x @ w)
        assert (total(model, "tensor_multiply_adds") > 0) == (device == "sm_90")


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_sm_90a_stands_in_a_list_with_other_gpus(compile_model, tmp_path, precision):
    w, x = whole(192, 2304), whole(1024, 192)
    flags = ["--arch", "sm_80,sm_90a", "--emit-source", tmp_path / "source"]
    model = compile_model(with_weights(LARGE, w=w), *flags, precision=precision)
    kernels = {}
    for device in ("sm_80", "sm_90", "sm_120"):
        [[y]] = model.run_all([x], simulator_flags=["--device", device])
        np.testing.assert_array_equal(y, x @ w)
        kernels[device] = multiplying(model)[0]["kernel"]
    assert kernels["sm_80"] == kernels["sm_120"] != kernels["sm_90"]
    assert any("wgmma.mma_async" in ptx.read_text() for ptx in tmp_path.glob("source/*90a.ptx"))


def test_a_library_for_sm_90a_alone_refuses_a_later_gpu(compile_model):
    model = compile_model("g (float[8] x) => (float[8] y) { y = Relu(x) }", "--arch", "sm_90a")
    with pytest.raises(ModelError, match="sm_90a"):
        model.run_all([normal(8)], simulator_flags=["--device", "sm_100"])
