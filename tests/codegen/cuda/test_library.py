"""Architectures, the report, the emitted project, and storage at half precision."""

import os
import shutil

import numpy as np
import pytest

from tests.codegen.cuda.small_models import ONE_ARCH, normal, total, with_weights
from tests.harness import BUILD, ModelError, Refused, assert_close, run

RELU = "relu (float[N] x) => (float[N] y) { y = Relu(x) }"
LAYER = "layer (float[40, 64] x) => (float[40, 32] y) { y = MatMul(x, w) }"


def run_on(device, model, *inputs):
    return model.run_all(inputs, simulator_flags=["--device", device])[0]


def test_one_default_library_serves_sm_80_and_later(compile_model):
    x, w = normal(40, 64), normal(64, 32)
    model = compile_model(with_weights(LAYER, w=w), precision="tf32")
    for device in ("sm_80", "sm_86", "sm_90", "sm_100", "sm_120"):
        assert_close(run_on(device, model, x)[0], x @ w, 1e-3)
    with pytest.raises(ModelError, match="--arch sm_75"):
        run_on("sm_75", model, x)


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_sm_75_on_request(compile_model, precision):
    x, w = normal(40, 64), normal(64, 32)
    model = compile_model(with_weights(LAYER, w=w), "--arch", "sm_75", precision=precision)
    for device in ("sm_75", "sm_90"):  # the second compiles the PTX
        assert_close(run_on(device, model, x)[0], x @ w, 1e-2)
        assert (total(model, "tensor_multiply_adds") > 0) == (precision == "fp16")


def test_an_unknown_architecture_is_refused(compile_model):
    with pytest.raises(Refused, match=r"'sm_70' is no architecture .* sm_75, sm_80"):
        compile_model(RELU, "--arch", "sm_80,sm_70")


def test_a_missing_toolkit_is_refused(compile_model, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(Refused, match=r"no CUDA Toolkit at .* set CUDA_HOME"):
        compile_model(RELU)


def test_the_report_has_each_launch_and_its_resources(compile_model):
    model = compile_model(with_weights(LAYER, w=(64, 32)), *ONE_ARCH)
    model.run(normal(40, 64))
    [kernel], [launch] = model.report["kernels"], model.launches
    assert (kernel["grid"], kernel["block"]) == (launch["grid"], launch["block"])
    assert kernel["shared_bytes"] == launch["shared_memory"] > 0
    assert 16 <= kernel["registers"] <= 255
    assert 0 < kernel["occupancy_percent"] <= 100
    assert "N" in compile_model(RELU, *ONE_ARCH).report["kernels"][0]["grid"][0]


@pytest.mark.parametrize(("most", "is_wide"), [(2**30, False), (2**31 + 8, True)])
def test_indices_have_64_bits_only_where_needed(compile_model, tmp_path, most, is_wide):
    compile_model(RELU, *ONE_ARCH, "--dim", f"N=1:{most}", "--emit-source", tmp_path / "source")
    body = (tmp_path / "source/kernels_0.cu").read_text().split(") {", 1)[1]
    assert ("int64_t" in body) == is_wide


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_emitted_project_rebuilds_edited_kernels(compile_model, tmp_path):
    source = tmp_path / "source"
    graph = "scale (float[8] x) => (float[8] y) { y = Mul(x, factor) }"
    factor = np.array(1.25, np.float32)
    model = compile_model(with_weights(graph, factor=factor), *ONE_ARCH, "--emit-source", source)
    kernels = source / "kernels_0.cu"
    assert 'Grid: "[1, 1, 1]"' in kernels.read_text()
    kernels.write_text(kernels.read_text().replace("1.25f", "3.0f"))
    toolkit = (BUILD / "tests/cuda_toolkit.txt").read_text()
    environment = os.environ | {"PATH": f"{toolkit}:{os.environ['PATH']}"}
    run("make", "cubins", cwd=source, env=environment)
    run("make", "-j2", cwd=source)
    shutil.copy(source / "model.so", model.library)
    assert_close(model.run(normal(8))[0], 3 * normal(8))


def test_activations_are_stored_in_half_and_outputs_are_not(compile_model):
    text = """layers (float[32, 64] x) => (float[32, 64] y) {
        product = MatMul(x, w)
        hidden = Tanh(product)
        y = MatMul(hidden, w)
    }"""
    model = compile_model(with_weights(text, w=(64, 64)), *ONE_ARCH, precision="fp16")
    model.check([normal(32, 64)])
    written = [launch["global_bytes_written"] for launch in model.launches]
    assert written == [32 * 64 * 2, 32 * 64 * 4]


def test_a_node_forced_to_fp32_gets_its_operand_unrounded(compile_model):
    text = """layers (float[32, 64] x) => (float[32, 64] y) {
        hidden = MatMul(x, w)
        [last] y = MatMul(hidden, w)
    }"""
    flags = (*ONE_ARCH, "--node-precision", "last=fp32")
    model = compile_model(with_weights(text, w=(64, 64)), *flags, precision="fp16")
    model.check([normal(32, 64)])
    assert model.launches[0]["global_bytes_written"] == 32 * 64 * 4


@pytest.mark.parametrize("step", ["Add(product, huge)", "Mul(product, product)"])
def test_what_may_overflow_fp16_is_stored_in_fp32(compile_model, step):
    text = f"""large (float[32, 64] x) => (float[32, 1] y) {{
        product = MatMul(x, w)
        large = {step}
        y = ReduceMean(large, axes)
    }}"""
    graph = with_weights(text, w=(64, 64), huge=np.full(64, -1e9, "f"), axes=np.array([1]))
    compile_model(graph, *ONE_ARCH, precision="fp16").check([500 * normal(32, 64)])
