"""What was written or stored against release 0.2 still works."""

import json
import os
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.harness import BUILD, launcher, one_arch, python_environment, run, tool

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    cmake = re.search("CMAKE_COMMAND:INTERNAL=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    run(cmake, "-S", HERE, "-B", folder, f"-DCMAKE_PREFIX_PATH={BUILD}")
    run(cmake, "--build", folder)
    return folder


def test_the_cmake_project_and_its_two_levels(built):
    run(built / "steps", "x86-64-v2")
    run(built / "steps", "x86-64", env=os.environ | {"TECC_MAX_CPU_ARCH": "x86-64"})


def test_the_plugin_and_its_tuning_file(built, target, tmp_path):
    tuned = ["--arch", "x86-64", "--tuning-file", HERE / "tuning.json"]
    flags = ["--target", target, *(tuned if target == "cpu" else one_arch(target))]
    flags += ["--plugin", built / "plugin.so", "--report", "r.json", "--emit-source", "source"]
    run(tool("tecc-compile"), HERE / "dense.onnxtxt", *flags, "-o", "dense.so", cwd=tmp_path)
    kernels = json.loads((tmp_path / "r.json").read_text())["kernels"]
    assert {kernel["implementation"] for kernel in kernels} == {"frozen.product", "frozen.softsign"}
    source = "".join(
        file.read_text() for file in tmp_path.glob("source/kernels_*.c*") if file.suffix != ".cubin"
    )
    assert ("rows 32" if target == "cpu" else "rows 64") in source

    x = np.random.default_rng(0).normal(size=(70, 40)) / 1000
    product = x @ np.arange(-480, 480).reshape(40, 24)
    np.save(tmp_path / "x", np.float32(x))
    np.save(tmp_path / "y", np.float32(product / (abs(product) + 1)))
    run(*launcher(target), tool("tecc-run"), "dense.so", "-i", "x.npy", "-e", "y.npy", cwd=tmp_path)


def test_the_config_and_the_steps_of_c_and_the_runner(target, tmp_path):
    for name in "build.yaml", "decoder.onnxtxt":
        shutil.copy(HERE / name, tmp_path)
    run(tool("tecc-compile"), "--config", tmp_path / "build.yaml", "--target", target)
    library = tmp_path / f"out/{target}.so"
    run("cc", "-std=c99", HERE / "steps.c", library, "-o", tmp_path / "steps")
    run(*launcher(target), tmp_path / "steps", "x86-64-v2" if target == "cpu" else "")

    ones = np.ones((1, 3, 2), np.float32)
    onnx.save_tensor(onnx.numpy_helper.from_array(ones), tmp_path / "input_0.pb")
    np.save(tmp_path / "y", np.float32([[[14, 14]]]))
    flags = ["--after", ".", "-i", "input_0.pb", "-e", "y.npy"]
    run(*launcher(target), tool("tecc-run"), library, *flags, cwd=tmp_path)
    if target == "cpu":
        assert "decoder.onnxtxt" in (tmp_path / "out/cpu.d").read_text()
        weights = (tmp_path / "out/cpu.weights").read_bytes()
        assert struct.unpack_from("<8sQQ", weights) == (b"tecc-wts", 1, len(weights) - 256 - 32)


def test_the_labels_and_the_seed_in_c(tmp_path):
    library, report = tmp_path / "classifier.so", tmp_path / "report.json"
    flags = ["--target", "cpu", "--report", report, "-o", library]
    run(tool("tecc-compile"), HERE / "classifier.onnxtxt", *flags)
    assert json.loads(report.read_text())["outputs"][0]["labels"] == ["left", "right"]
    run("cc", "-std=c99", HERE / "labels.c", library, "-o", tmp_path / "labels")
    run(tmp_path / "labels")


def test_the_python_script():
    run(sys.executable, HERE / "script.py", env=python_environment())


def test_the_program_for_onnx_runtime_and_the_comparison(tmp_path):
    model = tmp_path / "decoder.onnx"
    onnx.save(onnx.parser.parse_model((HERE / "decoder.onnxtxt").read_text()), model)
    environment = python_environment() | {"TECC_CACHE": str(tmp_path / "cache")}
    program = [sys.executable, "-m", "tecc.onnxruntime", HERE / "session.py", model]
    run(*program, env=environment | {"TECC_CPU_FLAGS": "--arch x86-64"})
    assert list((tmp_path / "cache/sessions").iterdir())

    ones = np.ones((1, 2, 2), np.float32)
    np.savez(tmp_path / "inputs", x=ones, gain=np.float32(2), past=ones)
    flags = [tmp_path / "inputs.npz", "--tolerance", "1e-5"]
    run(sys.executable, "-m", "tecc.compare", model, *flags, env=environment)
