"""What was written or stored against release 0.1 still works."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.harness import BUILD, launcher, one_arch, python_environment, run, tool

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


def save(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / name, np.float32(array))


def implementations(report):
    return [kernel["implementation"] for kernel in json.loads(report.read_text())["kernels"]]


def test_the_c_program(target, tmp_path):
    library = tmp_path / "affine.so"
    flags = ["--target", target, "--precision", "fp32", *one_arch(target)]
    run(tool("tecc-compile"), HERE / "affine.onnxtxt", *flags, "-o", library)
    run("cc", "-std=c99", HERE / "program.c", library, "-o", tmp_path / "program")
    run(*launcher(target), tmp_path / "program", target)


def test_the_plugin_and_its_cmake_project(tmp_path):
    cmake = re.search("CMAKE_COMMAND:INTERNAL=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    run(cmake, "-S", HERE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={BUILD}")
    run(cmake, "--build", tmp_path)
    assert set(implementations(tmp_path / "report.json")) == {"frozen.cpu", "frozen.product"}
    x, w = RANDOM.normal(size=(7, 40)), RANDOM.normal(size=(40, 24))
    energy = (x * x).sum(1, keepdims=True)
    save(tmp_path, x=x, w=w, y=energy / 2, z=energy, p=x @ w)
    flags = "-i x.npy --input w=w.npy -e y.npy -e z.npy --expect p=p.npy --tolerance 1e-5"
    run(tool("tecc-run"), tmp_path / "custom.so", *flags.split(), cwd=tmp_path)


def test_the_python_script(tmp_path):
    run(sys.executable, HERE / "script.py", tmp_path, env=python_environment())


@pytest.fixture
def project(tmp_path):
    for name in "build.yaml", "tuning.json", "network.onnxtxt":
        shutil.copy(HERE / name, tmp_path)
    model = onnx.parser.parse_model((HERE / "network.onnxtxt").read_text())
    image = RANDOM.standard_normal((2, 32, 6, 6), np.float32)
    (scores,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})
    save(tmp_path, image=image, scores=scores)
    return tmp_path


def test_the_config_and_the_tuning_file(target, project):
    done = run(tool("tecc-compile"), "--config", project / "build.yaml", "--target", target)
    for name in ["tuned", "steered"] if target == "cpu" else ["cuda"]:
        command = [tool("tecc-run"), f"out/{name}.so", "-i", "image.npy", "-e", "scores.npy"]
        run(*launcher(target), *command, cwd=project)
    if target == "cuda":
        return
    assert "not on offer" not in done.stdout
    assert "cpu.conv_gemm" in implementations(project / "out/steered.json")
    assert implementations(project / "out/tuned.json") == ["cpu.winograd", "cpu.gemm"]
    source = "".join(file.read_text() for file in project.glob("out/tuned-source/*.c"))
    for choice in json.loads((HERE / "tuning.json").read_text())["choices"]:
        assert choice["config"] in source


def test_the_flags_of_the_runner_and_the_simulator(target, tmp_path):
    library = tmp_path / "affine.so"
    flags = ["--target", target, "--dim", "rows=2:9", *one_arch(target)]
    run(tool("tecc-compile"), HERE / "affine.onnxtxt", *flags, "--output", library)
    simulator = launcher(target, "--device", "sm_80", "--report", "launches.json", "--table")
    place = ["--threads", "2"] if target == "cpu" else ["--device", "0"]
    flags = "--run --dim rows=3 --seed 1 --save saved --time --runs 2 --profile --trace trace.json"
    ceilings = ["--peak-gflops", "100", "--peak-gbps", "10"]
    run(*simulator, tool("tecc-run"), library, *flags.split(), *place, *ceilings, cwd=tmp_path)
    x, y = (np.load(tmp_path / f"saved/{role}_0.npy") for role in ("input", "output"))
    np.testing.assert_allclose(y, x @ np.float32([[1, 2], [3, 4]]), atol=1e-2)
    assert json.loads((tmp_path / "trace.json").read_text())
