"""One library for several levels of x86-64."""

import platform
import re

import numpy as np
import pytest

from tests.codegen.cpu.small_models import architectures, implementations, normal, with_weights
from tests.codegen.cpu.test_portability import IMAGE, model  # noqa: F401
from tests.harness import CompiledModel, Refused, run, tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")

LEVELS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
RUNNABLE = [level for level in LEVELS if level in ["x86-64-v2", *architectures()]]
CAP = "TECC_MAX_CPU_ARCH"


def chosen(compiled):
    lines = run(tool("tecc-run"), compiled.library).stdout.splitlines()
    return next(line for line in lines if line.startswith("chosen here: ")).split()[-1]


def weight_bytes(compiled):
    return compiled.library.with_suffix(".weights").stat().st_size


def compile_for(graph, folder, levels):
    return CompiledModel(graph, folder, "cpu", "--arch", ",".join(levels), "--weights", "external")


def test_each_level_is_right_over_one_copy_of_the_weights(model, tmp_path, monkeypatch):  # noqa: F811
    compiled = compile_for(model, tmp_path / "all", reversed(LEVELS))
    assert compiled.report["arch"] == LEVELS
    assert chosen(compiled) == RUNNABLE[-1]
    for level in RUNNABLE:
        monkeypatch.setenv(CAP, level)
        assert chosen(compiled) == level
        compiled.check([normal(*IMAGE)])
    assert weight_bytes(compiled) <= weight_bytes(compile_for(model, tmp_path / "top", LEVELS[-1:]))


@pytest.mark.parametrize("extensions", ["", "+avx512vnni", "+avx512vnni+amx-int8"])
def test_integer_weights_are_shared_too(extensions, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    w = np.clip(random.normal(0, 40, (192, 128)), -128, 127).astype(np.int8)
    text = "g (uint8[n, 192] x) => (int32[n, 128] y) { y = MatMulInteger(x, w) }"
    graph, top = with_weights(text, w=w), LEVELS[-1] + extensions
    compiled = compile_for(graph, tmp_path / "all", [*LEVELS[:-1], top])
    x = random.integers(0, 256, (13, 192), np.uint8)
    for level in RUNNABLE:
        monkeypatch.setenv(CAP, level)
        np.testing.assert_array_equal(compiled.run(x)[0], x.astype(np.int32) @ w)
    assert weight_bytes(compiled) < 1.1 * weight_bytes(compile_for(graph, tmp_path / "top", [top]))


def test_lower_levels_keep_their_tiles_in_registers(tmp_path):
    text = """g (float[1, 64, 28, 28] x) => (float[1, 128, 28, 28] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, wide)  y = Conv(a, point) }"""
    graph = with_weights(text, wide=normal(64, 64, 3, 3), point=normal(128, 64, 1, 1))
    flags = ["--arch", "x86-64-v3,x86-64-v4", "--emit-source", tmp_path / "source"]
    compiled = CompiledModel(graph, tmp_path, "cpu", *flags)
    assert implementations(compiled) >= {"cpu.winograd", "cpu.conv_gemm"}
    source = "".join(path.read_text() for path in tmp_path.glob("source/*v3*kernels*.c"))
    assert max(map(int, re.findall(r"vf32 c(?:_\d+)?\[(\d+)\]", source))) <= 13


RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"


def test_a_cap_below_every_level_leaves_the_lowest(tmp_path, monkeypatch):
    compiled = CompiledModel(RELU, tmp_path, "cpu", "--arch", "x86-64-v2,x86-64-v3", "--verify")
    monkeypatch.setenv(CAP, "X86-64")
    assert chosen(compiled) == "x86-64-v2"
    monkeypatch.setenv(CAP, "avx2")
    assert CAP in run(tool("tecc-run"), compiled.library, "--time", status=None).stderr


def test_families_do_not_mix(tmp_path):
    with pytest.raises(Refused, match="one family of processors"):
        CompiledModel(RELU, tmp_path, "cpu", "--arch", "x86-64-v3,aarch64")
