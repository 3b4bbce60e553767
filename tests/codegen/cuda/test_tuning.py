"""--tune on cuda. The simulator's times mean nothing, so no test depends on what wins."""

import json
import re

import pytest

from tests.codegen.cuda.small_models import ONE_ARCH, normal, with_weights
from tests.harness import launcher, run, tool

PRODUCT = "product (float[24, 600] x) => (float[24, 40] y) { y = MatMul(x, w) }"
BOTH = """both (float[1, 32, 6, 5] x) => (float[1, 40, 6, 24] y) {
    image = Conv<pads = [1, 1, 1, 1]>(x, filters)
    wide = Concat<axis = 3>(image, image)
    y = MatMul(wide, w)
}"""


def tune(model, *simulator_flags, status=0, budget=300):
    """Tunes the ONNX file of `model` into its library."""
    flags = ["--target", "cuda", "--precision", model.precision, *ONE_ARCH, "-o", model.library]
    command = [tool("tecc-compile"), model.onnx_path, *flags, "--tune", "--tune-budget", budget]
    return run(*launcher("cuda", *simulator_flags), *command, status=status)


def tuning_file(model):
    return model.library.with_suffix(".tuning.json")


@pytest.mark.parametrize(
    "graph",
    [with_weights(PRODUCT, w=(600, 40)), "relu (float[N] x) => (float[N] y) { y = Relu(x) }"],
    ids=["with candidates", "with none"],
)
def test_with_no_gpu_it_says_so_and_changes_nothing(compile_model, graph):
    model = compile_model(graph, *ONE_ARCH)
    before = model.library.read_bytes()
    message = tune(model, "--device", "none", status=1).stderr
    assert re.search("--tune cannot measure on this machine: .*no GPU.*--tuning-file", message)
    assert model.library.read_bytes() == before
    assert not tuning_file(model).exists()


def test_a_tuning_file_can_keep_the_depth_whole_with_no_gpu(compile_model):
    graph = with_weights(PRODUCT, w=(600, 40))
    model = compile_model(graph, *ONE_ARCH, precision="tf32")
    tune(model, budget=0)
    tuning = json.loads(tuning_file(model).read_text())
    tuning["choices"][0]["config"] += ", depth not split"
    tuning_file(model).write_text(json.dumps(tuning))
    tuned = compile_model(graph, *ONE_ARCH, "--tuning-file", tuning_file(model), precision="tf32")
    tuned.check([normal(24, 600)])
    assert model.report["kernels"][0]["grid"][2] > tuned.launches[0]["grid"][2] == 1


def test_a_file_for_sm_90_in_a_list_serves_the_default_with_its_sm_90a(compile_model, tmp_path):
    choice = {
        "kernel": "sm_80,sm_90,sm_100,sm_120 tf32 matmul(f32[24, 600], const f32[600, 40])",
        "implementation": "cuda.gemm",
        "config": "tf32, tiles of 128x16, 3 stages, depth not split",
    }
    file = tmp_path / "tuning.json"
    file.write_text(json.dumps({"version": 1, "choices": [choice]}))
    graph = with_weights(PRODUCT, w=(600, 40))
    model = compile_model(graph, "--tuning-file", file, precision="tf32")
    assert "sm_90a" in model.messages
    model.check([normal(24, 600)])
    assert model.launches[0]["grid"] == [3, 1, 1]


@pytest.mark.full
@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_every_candidate_is_right_and_the_file_replays_exactly(compile_model, precision):
    graph = with_weights(BOTH, filters=(40, 32, 3, 3), w=(10, 24))
    model = compile_model(graph, *ONE_ARCH, precision=precision)
    done = tune(model, budget=3600)
    rounds, total, kernels = re.search(r"(\d+) of (\d+) rounds .* of (\d+) k", done.stdout).groups()
    assert (rounds, kernels) == (total, "2")
    assert int(rounds) >= 12
    assert "rejected" not in done.stdout
    model.check([normal(1, 32, 6, 5)])
    flags = (*ONE_ARCH, "--tuning-file", tuning_file(model))
    replayed = compile_model(graph, *flags, precision=precision)
    assert replayed.library.read_bytes() == model.library.read_bytes()
