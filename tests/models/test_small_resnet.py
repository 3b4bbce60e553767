"""The demo: the example model, compiled and run from the example program."""

import sys

import numpy as np
import pytest

from tests.harness import BUILD, ROOT, launcher, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("small_resnet")
    run(sys.executable, ROOT / "models/small_resnet.py", path)
    return path


def test_the_example_program_checks_the_answer(compile_model, target, folder, tmp_path):
    model = compile_model(folder / "model.onnx")
    deploy = [*launcher(target), BUILD / "models/deploy", model.library, folder / "input.bin"]
    assert run(*deploy, folder / "expected.bin").stdout.endswith(": right\n")

    (np.fromfile(folder / "expected.bin", np.float32) * np.float32(1.01)).tofile(tmp_path / "off")
    assert run(*deploy, tmp_path / "off", status=1).stdout.endswith(": WRONG\n")
