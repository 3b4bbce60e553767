"""One model with every kind of cpu kernel, built by other compilers and for other processors."""

import platform
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from tests.codegen.cpu.small_models import architectures, implementations, normal, with_weights
from tests.codegen.test_quantized_models import residual_network
from tests.harness import ROOT, CompiledModel, Refused, assert_close, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")

IMAGE = (1, 3, 64, 64)


@pytest.fixture(scope="module")
def model():
    """It has the signature that models/deploy.c expects."""
    text = """g (float[1, 3, 64, 64] x) => (float[1, 10] y)
        <int64[3] flat = {1, 80, -1}, int64[1] rows = {1}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, stem)
        wide = Conv(a, expand)  active = Tanh(wide)
        b = Conv<group = 144, strides = [4, 4]>(active, each)
        c = Conv(b, full)
        d = Conv<group = 10>(c, grouped)  e = Erf(d)
        t = Reshape(e, flat)  u = Transpose<perm = [0, 2, 1]>(t)
        s = MatMul(t, u)  p = Softmax(s)  mixed = MatMul(p, t)
        z = MatMul(mixed, dense)  top = ReduceMax<keepdims = 0>(z, rows)  y = LogSoftmax(top) }"""
    shapes = {
        "stem": (19, 3, 3, 3),
        "expand": (144, 19, 1, 1),
        "each": (144, 1, 3, 3),
        "full": (80, 144, 3, 3),
        "grouped": (80, 8, 1, 3),
    }
    weights = {name: normal(*shape) / np.prod(shape[1:]) ** 0.5 for name, shape in shapes.items()}
    weights = {name: weight.astype(np.float32) for name, weight in weights.items()}
    return with_weights(text, **weights, dense=normal(168, 10))


def find_clang():
    """The one on the PATH, or else the one that came with the linters."""
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    tools = Path(re.search(r"^CMAKE_MAKE_PROGRAM:\w+=(.*)", cache, re.MULTILINE)[1]).parent
    return shutil.which("clang") or next(tools.glob("clang-[0-9]*"), None)


@pytest.mark.parametrize("arch", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_clang_builds_every_instruction_set(model, tmp_path, arch):
    if not (clang := find_clang()):
        pytest.skip("needs clang")
    compiled = CompiledModel(model, tmp_path, "cpu", "--arch", arch, "--cc", clang)
    assert compiled.report["arch"] == [arch]
    if arch in [*architectures(), "x86-64-v2"]:
        compiled.check([normal(*IMAGE)])


@pytest.mark.parametrize(
    "arch",
    ["x86-64-v2", "x86-64-v3", "x86-64-v3+avxvnni", "x86-64-v4+avx512vnni+amx-int8+avx512bf16"],
)
def test_clang_builds_the_integer_kernels(tmp_path, arch):
    if not (clang := find_clang()):
        pytest.skip("needs clang")
    network = residual_network(np.uint8, 2**-5, "Sigmoid")
    compiled = CompiledModel(network, tmp_path, "cpu", "--arch", arch, "--cc", clang)
    assert "in integers: 4 of 4" in compiled.messages
    if arch in [*architectures(), "x86-64-v2"]:
        x = normal(1, 3, 12, 12)
        assert_close(compiled.run(x)[0], ReferenceEvaluator(network).run(None, {"x": x})[0])


def test_sixteen_lane_kernels_are_right_on_any_processor(model, tmp_path):
    """The emitted project is rebuilt without AVX-512, on the portable form of its vectors."""
    project = tmp_path / "project"
    flags = ["--arch", "x86-64-v4", "--emit-source", project]
    compiled = CompiledModel(model, tmp_path, "cpu", *flags)
    kinds = ["direct_conv", "pointwise_depthwise", "winograd", "attention", "gemm"]
    assert {f"cpu.{kind}" for kind in kinds} <= implementations(compiled)
    for name, needs in {"Makefile": "-march=x86-64-v4", "host.c": r"avx512[\w,.]+"}.items():
        (project / name).write_text(re.sub(needs, "", (project / name).read_text()))
    run("make", "-C", project, "model.so")
    compiled.library = project / "model.so"
    compiled.check([normal(*IMAGE)])


def test_another_processor_needs_its_own_compiler(model, tmp_path):
    with pytest.raises(Refused, match=r"builds for x86_64.*--cc"):
        CompiledModel(model, tmp_path, "cpu", "--arch", "aarch64")


def test_aarch64_under_qemu(model, tmp_path):
    compiler, qemu = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")
    if not (compiler and qemu):
        pytest.skip("needs Debian's gcc-aarch64-linux-gnu and qemu-user")
    compiled = CompiledModel(model, tmp_path, "cpu", "--arch", "aarch64", "--cc", compiler)
    x = normal(*IMAGE)
    (expected,) = onnxruntime.InferenceSession(compiled.onnx_path).run(None, {"x": x})
    x.tofile(tmp_path / "input.bin")
    expected.tofile(tmp_path / "expected.bin")
    run(
        compiler, "-I", ROOT / "runtime", ROOT / "models/deploy.c", "-lm", "-o", tmp_path / "deploy"
    )
    files = [compiled.library, tmp_path / "input.bin", tmp_path / "expected.bin"]
    run(qemu, "-L", "/usr/aarch64-linux-gnu", tmp_path / "deploy", *files)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86-64's")
@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_a_library_asks_for_all_that_the_c_compiler_may_use(level, tmp_path):
    def macros(arch):
        text = run("cc", f"-march={arch}", "-dM", "-E", "-x", "c", "/dev/null").stdout
        return set(re.findall(r"#define __((?:S+E|AVX|BMI|F16C|FMA|LZ|MOVBE|POP)\w*)__ ", text))

    model = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
    CompiledModel(model, tmp_path, "cpu", "--arch", level, "--emit-source", tmp_path / "source")
    checked = re.search(r'cpu_features = "(.*)"', (tmp_path / "source/host.c").read_text())[1]
    needed = {name.lower().replace("_", ".") for name in macros(level) - macros("x86-64")}
    assert set(checked.split(",")) == needed
