"""A library needs nothing newer than glibc 2.17, whatever the machine that compiled it has."""

import os
import platform
import re
from pathlib import Path

import numpy as np
import pytest

from tests.harness import ROOT, CompiledModel, one_arch, run, tool

# In double, each of these is a call into libm.
FUNCTIONS = ["Exp", "Log", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Atan", "Asinh", "Erf"]
FUNCTIONS += ["Asin", "Acos", "Atanh", "Acosh", "Round", "Floor", "Ceil", "Sqrt", "Softplus"]
EVERYTHING = f"""g (double[n] x) => (double[n] y, float[n] z) <double[3] w = {{1, 2, 3}}> {{
    {" ".join(f"{name}_x = {name}(x)" for name in FUNCTIONS)}
    power = Pow(x, x)  rest = Mod<fmod = 1>(power, x)  noise = RandomUniformLike(x)
    y = Sum(rest, noise, w, {", ".join(f"{name}_x" for name in FUNCTIONS)})
    f = Cast<to = 1>(x)  g = Pow(f, f)  h = Mod<fmod = 1>(g, f)  i = Sinh(h)  z = Acosh(i) }}"""


def newest_glibc(binary):
    versions = re.findall(r"\bGLIBC_([\w.]+)", run("objdump", "-p", "-T", binary).stdout)
    return max(tuple(map(int, version.split("."))) for version in versions)


def test_no_symbol_is_newer(target, tmp_path):
    flags = [*one_arch(target), "--weights", "external"]
    model = CompiledModel(EVERYTHING, tmp_path, target, *flags)
    assert newest_glibc(model.library) <= (2, 17)
    assert model.run(np.float64([1, 2, 3]))[0].shape == (3,)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the old C library is x86-64's")
@pytest.mark.parametrize("program", ["tecc-compile", "tecc-run"])
def test_the_programs_need_nothing_after_2_28(program):
    assert newest_glibc(tool(program)) <= (2, 28)


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the old C library is x86-64's")
def test_a_c_program_runs_it_with_that_glibc(target, tmp_path):
    text = """g (float[1, 3, 64, 64] x) => (float[1, 10] y) <int64[1] i = {0}, int64[1] n = {10},
        int64[1] axis = {1}> {
        e = Exp(x)  f = Flatten(e)  s = Softmax(f)  y = Slice(s, i, n, axis) }"""
    model = CompiledModel(text, tmp_path, target, *one_arch(target))
    x = np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)
    x.tofile(tmp_path / "input.bin")
    model.run(x)[0].tofile(tmp_path / "expected.bin")

    root = Path(os.environ["TECC_OLD_GLIBC"])
    program, libraries = tmp_path / "deploy", root / "lib64"
    flags = ["-nostdinc", "-isystem", run("cc", "-print-file-name=include").stdout.strip()]
    flags += ["-no-pie"]  # that loader leaves `stderr` null in a position-independent program
    flags += ["-isystem", root / "usr/include", f"--sysroot={root}", "-B", root / "usr/lib64"]
    run(
        "cc", *flags, "-I", ROOT / "runtime", ROOT / "models/deploy.c", "-lm", "-ldl", "-o", program
    )
    loader = [libraries / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", libraries]
    files = [model.library, tmp_path / "input.bin", tmp_path / "expected.bin"]
    done = run(*loader, program, *files, status=None, env={"LD_BIND_NOW": "1"})
    # The simulator needs a newer glibc, so a cuda library gets as far as looking for the driver.
    assert done.returncode == 0 or (target == "cuda" and "no CUDA driver" in done.stderr), (
        done.stderr
    )
