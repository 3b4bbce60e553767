"""The files that a compile writes, and those that it must leave alone."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests.harness import CompiledModel, Refused, one_arch, run, tool

MODEL = """scaled (float[rows, 3] image) => (float[rows, 2] scores)
  <float[3, 2] weights = {1, 2, 3, 4, 5, 6}> {
  [dense] hidden = MatMul(image, weights)
  [normalise] scores = Softmax(hidden)
}"""


def test_the_emitted_project_is_readable_and_rebuilds_with_make(compile_model, target, tmp_path):
    project = tmp_path / "the project"
    model = compile_model(MODEL, "--emit-source", project, *one_arch(target))
    kernels = "".join(
        path.read_text() for path in project.glob("kernels_*.c*") if path.suffix in (".c", ".cu")
    )
    geometry = "Tasks: " if target == "cpu" else "Grid: "
    for text in ['"dense"', "f32[rows, 3], f32[3, 2]", " image_", "int64_t rows_", geometry]:
        assert text in kernels
    host = (project / "host.c").read_text()
    assert all(f"/* {kernel['name']}:" in host for kernel in model.report["kernels"])

    moved = project.rename(tmp_path / "moved")
    run("make", "-j2", "-C", moved)
    model.library.unlink()
    model.library = moved / "model.so"
    model.check([np.float32([[1, 0, -1], [0.5, 0.25, 0]])])


def test_emitted_sources_replace_only_earlier_ones(tmp_path):
    project = tmp_path / "project"
    for _ in range(2):
        CompiledModel(MODEL, tmp_path, "cpu", "--emit-source", project)
    (project / "Makefile").write_text("mine:")
    with pytest.raises(Refused, match="would overwrite"):
        CompiledModel(MODEL, tmp_path, "cpu", "--emit-source", project)
    assert (project / "Makefile").read_text() == "mine:"


def has_ended(process_id):
    status = Path(f"/proc/{process_id}/stat")
    try:
        return status.read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_compile_leaves_the_old_output_and_no_litter(number, tmp_path):
    folder = tmp_path / "out"
    model = CompiledModel(MODEL, folder, "cpu")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    started = tmp_path / "started"
    slow_compiler = tmp_path / "cc"
    slow_compiler.write_text(f"#!/bin/sh\nsleep 100 &\necho $! >> '{started}'\nwait\n")
    slow_compiler.chmod(0o755)

    command = [tool("tecc-compile"), model.onnx_path, "--target", "cpu", "-o", model.library]
    with subprocess.Popen(
        [*command, "--cc", slow_compiler],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a test runner may ignore it
    ) as process:
        wait_until(started.exists)
        process.send_signal(number)
        assert process.wait(30) == -number
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    wait_until(lambda: all(has_ended(child) for child in started.read_text().split()))
