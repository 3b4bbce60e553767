"""--isolate-tensors, which lets the simulator see an overrun from one tensor into the next."""

import json
import os
import shutil

import numpy as np
import pytest

from tests.codegen.cuda.small_models import ONE_ARCH, normal, with_weights
from tests.harness import BUILD, launcher, run, tool

LAYERS = """layers (float[M, 40] x) => (float[M, 40] y) {
    hidden = MatMul(x, w)
    weights = Softmax(hidden)
    y = MatMul(weights, w)
}"""


def test_sizes_may_grow_and_shrink(compile_model):
    model = compile_model(with_weights(LAYERS, w=(40, 40)), *ONE_ARCH, "--isolate-tensors")
    model.check(*([normal(rows, 40)] for rows in (5, 70, 0, 3, 3, 3)))
    report = json.loads((model.library.parent / "launches.json").read_text())
    assert (report["leaks"], report["warnings"]) == ({}, [])


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("is_isolated", [False, True])
def test_a_read_just_past_a_weight_is_a_fault(compile_model, tmp_path, is_isolated):
    source = tmp_path / "source"
    graph = "shift (float[3] x) => (float[3] y) { y = Add(x, offsets) }"
    flags = [*ONE_ARCH, "--emit-source", source] + ["--isolate-tensors"] * is_isolated
    compile_model(with_weights(graph, offsets=np.float32([1, 2, 3])), *flags)
    kernels = source / "kernels_0.cu"
    head, body = kernels.read_text().split(") {", 1)
    kernels.write_text(head + ") { ++offsets_;" + body)
    toolkit = (BUILD / "tests/cuda_toolkit.txt").read_text()
    run("make", "cubins", cwd=source, env=os.environ | {"PATH": f"{toolkit}:{os.environ['PATH']}"})
    run("make", "-j2", cwd=source)
    command = [*launcher("cuda"), tool("tecc-run"), source / "model.so", "--run"]
    errors = run(*command, status=int(is_isolated)).stderr
    assert ("offset 12 of an allocation of 12 bytes" in errors) == is_isolated
