"""Packing, layouts, tensorising, pipelining and configurations, exactly, on whole numbers."""

import json
import re

import numpy as np
import pytest

from tests.codegen.cpu.small_models import implementations, normal, with_weights
from tests.harness import BUILD, ROOT, CompiledModel, Refused, one_arch, run, tool

PLUGIN = BUILD / "tests/schedule/tiled_schedules.so"
RANDOM = np.random.default_rng(0)
MATMULS = """g (float[2, m, 72] x, float[2, 72, n] v) => (float[2, m, 45] y, float[2, m, n] z) {
    p = MatMul(x, w)
    y = Neg(p)
    z = MatMul(x, v) }"""
WEIGHTS = RANDOM.integers(-4, 5, (2, 72, 45)).astype(np.float32)


def whole(*shape):
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def check_matmuls(model):
    assert implementations(model) == {"tiled"}
    calls = [[whole(2, m, 72), whole(2, 72, n)] for m, n in [(1, 1), (16, 32), (33, 17), (70, 65)]]
    for (x, v), (y, z) in zip(calls, model.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, -(x @ WEIGHTS))
        np.testing.assert_array_equal(z, x @ v)


@pytest.mark.parametrize("name", ["two_levels", "transposed", "through_buffer", "by_hand"])
def test_a_schedule_changes_no_result(compile_model, target, monkeypatch, tmp_path, name):
    monkeypatch.setenv("TILED_SCHEDULE", name)
    flags = ["--plugin", PLUGIN, "--dump-ir", tmp_path / "ir", "--isolate-tensors"]
    check_matmuls(compile_model(with_weights(MATMULS, w=WEIGHTS), *flags, *one_arch(target)))
    loops = max(
        (tmp_path / "ir").iterdir(), key=lambda path: int(path.name.split("-")[0])
    ).read_text()
    assert ("%w_packed" in loops) == (name != "transposed")
    assert ("@cp_async(" in loops) == (target == "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("instruction", "precision"),
    [("mma.m16n8k8.f16", "fp16"), ("mma.m16n8k8.bf16", "bf16"), ("fma.f32", "tf32")],
)
def test_a_named_instruction(monkeypatch, tmp_path, instruction, precision):
    monkeypatch.setenv("TILED_SCHEDULE", "configured")
    monkeypatch.setenv("TILED_INSTRUCTION", instruction)
    flags = ["--plugin", PLUGIN, "--arch", "sm_80", "--emit-source", tmp_path / "source"]
    graph = with_weights(MATMULS, w=WEIGHTS)
    check_matmuls(CompiledModel(graph, tmp_path, "cuda", *flags, precision=precision))
    ptx = "".join(path.read_text() for path in (tmp_path / "source").glob("*.ptx"))
    used = {
        f"mma.{shape}.{kind}"
        for shape, kind in re.findall(r"aligned\.(m16\w+)\.row\.col\.f32\.(\w+)", ptx)
    }
    assert used == {instruction} - {"fma.f32"}


def test_an_instruction_cannot_lower_the_precision(compile_model, target, monkeypatch):
    monkeypatch.setenv("TILED_SCHEDULE", "configured")
    monkeypatch.setenv("TILED_INSTRUCTION", "mma.m16n8k16.f16")
    with pytest.raises(
        Refused, match=r"no instruction 'mma.m16n8k16.f16' for fp32 .*are: .*fma.f32"
    ):
        compile_model(with_weights(MATMULS, w=WEIGHTS), "--plugin", PLUGIN, *one_arch(target))


def test_a_tuning_file_names_a_configuration(monkeypatch, tmp_path):
    monkeypatch.setenv("TILED_SCHEDULE", "configured")

    def compile_with(config):
        kernel = "x86-64 fp32 matmul(f32[2, m, 72], const f32[2, 72, 45])"
        choice = {"kernel": kernel, "implementation": "tiled", "config": config}
        (tmp_path / "t.json").write_text(
            json.dumps({"version": 1, "caches": [], "choices": [choice]})
        )
        flags = ["--plugin", PLUGIN, "--arch", "x86-64", "--tuning-file", tmp_path / "t.json"]
        flags += ["--emit-source", tmp_path / "source"]
        return CompiledModel(with_weights(MATMULS, w=WEIGHTS), tmp_path, "cpu", *flags)

    check_matmuls(compile_with("rows 16, columns 16"))
    source = "".join(path.read_text() for path in (tmp_path / "source").glob("kernels*.c"))
    assert "rows 16, columns 16" in source
    assert "rows 32, columns 32" in source  # the default, of the other matmul
    assert "not on offer" in compile_with("rows 32, columns 42").messages


def test_tune_measures_a_plugins_configurations(monkeypatch, tmp_path):
    monkeypatch.setenv("TILED_SCHEDULE", "configured")
    model = CompiledModel(with_weights(MATMULS, w=WEIGHTS), tmp_path, "cpu", "--plugin", PLUGIN)
    flags = [
        "--target",
        "cpu",
        "--plugin",
        PLUGIN,
        "--tune",
        "--tune-budget",
        3,
        "-o",
        model.library,
    ]
    run(tool("tecc-compile"), model.onnx_path, *flags)
    choices = json.loads(model.library.with_suffix(".tuning.json").read_text())["choices"]
    for choice in choices:
        is_own = re.fullmatch(r"rows (16|32), columns (16|32)", choice["config"])
        assert (choice["implementation"] == "tiled") == bool(is_own)
    assert choices


@pytest.fixture(scope="module")
def implicit_gemm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("implicit_gemm")
    page = (ROOT / "docs/fast-kernels.md").read_text()
    (folder / "plugin.cpp").write_text(re.search(r"```cpp\n(.*?)```", page, re.DOTALL)[1])
    compiler = re.search("CMAKE_CXX_COMPILER:\\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/ir/include"]
    run(compiler, *flags, folder / "plugin.cpp", "-o", folder / "plugin.so")
    return folder / "plugin.so"


def test_the_manuals_convolution(compile_model, target, implicit_gemm):
    text = """g (float[n, 8, 9, v] x) => (float[n, 70, p, q] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        active = Relu(first)
        y = Conv<strides = [2, 1], pads = [0, 1, 2, 0]>(active, w2) }"""
    graph = with_weights(text, w1=normal(16, 8, 3, 3), b1=normal(16), w2=normal(70, 16, 3, 2))
    precision = "fp16" if target == "cuda" else "fp32"
    model = compile_model(graph, "--plugin", implicit_gemm, *one_arch(target), precision=precision)
    assert [kernel["implementation"] for kernel in model.report["kernels"]] == ["implicit_gemm"] * 2
    model.check([normal(2, 8, 9, 11)], [normal(1, 8, 9, 1)])


def test_the_manuals_convolution_of_one_pixel_or_one_filter(compile_model, target, implicit_gemm):
    text = """g (float[1, 2, 3, 3] x) => (float[1, 5, 1, 1] y, float[1, 1, 3, 3] z) {
        y = Conv(x, whole_image)
        z = Conv(x, one_filter) }"""
    graph = with_weights(text, whole_image=normal(5, 2, 3, 3), one_filter=normal(1, 2, 1, 1))
    model = compile_model(graph, "--plugin", implicit_gemm, "--isolate-tensors", *one_arch(target))
    assert implementations(model) == {"implicit_gemm"}
    model.check([normal(1, 2, 3, 3)])


@pytest.mark.parametrize(
    ("element", "expected"),
    [("float", {"implicit_gemm", "cpu.direct_conv"}), ("float16", {"cpu.pointwise_depthwise"})],
)
def test_only_convolutions_that_a_plugin_takes_stay_out_of_pairs(
    implicit_gemm, tmp_path, element, expected
):
    text = f"""g ({element}[1, 5, 67, 61] x) => ({element}[1, 272, p, q] y) {{
        wide = Conv(x, mix)
        y = Conv<group = 272>(wide, w) }}"""
    dtype = np.float32 if element == "float" else np.float16
    weights = {"mix": normal(272, 5, 1, 1).astype(dtype), "w": normal(272, 1, 3, 3).astype(dtype)}
    model = CompiledModel(with_weights(text, **weights), tmp_path, "cpu", "--plugin", implicit_gemm)
    assert implementations(model) == expected
