"""The examples of models/scenarios, each built by its own config."""

import re
import shutil
import sys

import numpy as np
import pytest

from tests.harness import (
    BUILD,
    ROOT,
    CompiledModel,
    Refused,
    assert_close,
    launcher,
    one_arch,
    run,
    tool,
)

SCENARIOS = ROOT / "models/scenarios"
RANDOM = np.random.default_rng(5)


def uniform(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


@pytest.fixture
def build(tmp_path, target):
    """Runs a scenario's config in a copy of the tree, and gives its model for the target."""
    shutil.copytree(SCENARIOS, tmp_path / "models/scenarios")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/models").symlink_to(BUILD / "models")

    def build_scenario(name):
        config = tmp_path / f"models/scenarios/{name}.yaml"
        run(tool("tecc-compile"), "--config", config, "--target", target, *one_arch(target))
        folder = tmp_path / "build/scenarios" / name
        model = CompiledModel.load(folder / f"{target}.so", folder / f"{target}.json")
        (model.kernel,) = model.report["kernels"]
        model.sources = folder / target
        (kernel_file,) = model.sources.glob("kernels_*.c" if target == "cpu" else "kernels_*.cu")
        model.code = re.sub(r"/\*.*?\*/|#include.*?\n", "", kernel_file.read_text(), flags=re.S)
        return model

    return build_scenario


def test_gram_add_relu_is_one_kernel_that_the_host_code_launches(build):
    model = build("gram_add_relu")
    x = uniform(1, 128)
    assert_close(model.run(x)[0], np.maximum(x @ x.T + x, 0))
    assert model.kernel["nodes"] == ["product", "add", "relu"]  # the transpose folds away
    assert f"/* {model.kernel['name']}:" in (model.sources / "host.c").read_text()


def test_batched_matmul_takes_three_pointers_and_four_sizes(build, target):
    model = build("batched_matmul")
    assert model.kernel["implementation"] == f"example.batched_matmul.{target}"
    sizes = [(2, 128, 32, 64), (3, 65, 17, 67), (1, 1, 1, 1), (2, 7, 0, 5), (0, 3, 3, 3)]
    calls = [[uniform(b, m, k), uniform(b, k, n)] for b, m, k, n in sizes]
    for (a, b), (r,) in zip(calls, model.run_all(*calls), strict=True):
        assert_close(r, a @ b)
    parameters = re.search(r"matmul_0(?:_body)?\((.*?)\) \{", model.code, re.S)[1]
    assert re.findall(r"float\* \w+ (\w+)_", parameters) == ["a", "b", "r"]
    assert sorted(re.findall(r"int64_t (\w+)_", parameters)) == ["batch", "k", "m", "n"]
    if target == "cuda":
        assert (model.kernel["block"], model.kernel["shared_bytes"]) == ([16, 8, 1], 8192)
        done = run(*launcher(target), BUILD / "models/call_batched_matmul", model.library)
        assert "is right" in done.stdout


def test_two_means_is_one_kernel_with_coalesced_loads(build, target):
    model = build("two_means")
    x = uniform(10240, 512)
    y = x.astype(np.float64) + 1
    expected = (y + y.mean(0)).mean(0, keepdims=True)
    assert_close(model.run(x)[0], expected.astype(np.float32))
    if target == "cuda":
        (launch,) = model.launches
        assert launch["global_sectors_ideal"] >= 0.9 * launch["global_sectors"]


def test_custom_gemm_adds_its_bias_once_and_takes_the_relu(build, target):
    model = build("custom_gemm")
    assert model.kernel["implementation"] == f"example.gemm_bias.{target}"
    assert model.kernel["nodes"] == ["gemm", "relu"]
    calls = [[uniform(m, 96), uniform(96, 80), uniform(80)] for m in (64, 5)]
    for (x, w, bias), (y,) in zip(calls, model.run_all(*calls), strict=True):
        assert_close(y, np.maximum(x @ w + bias, 0))


def test_custom_gemm_is_refused_by_name_without_its_plugin(compile_model):
    with pytest.raises(Refused, match=r"contrib\.learning\.gemm at 'gemm'"):
        compile_model(SCENARIOS / "custom_gemm.onnxtxt")


def test_double_reshape_leaves_no_division_of_an_index(build):
    model = build("double_reshape")
    x = uniform(2, 3, 5, 7)
    assert_close(model.run(x)[0], np.maximum(-x, 0))
    addresses = re.findall(r"\b[xy]_\[(.*?)\]", model.code)
    assert addresses
    assert not re.search(r"[/%(]", "".join(addresses))
    # What is left counts the tasks and vectors of one flat run.
    divisors = re.findall(r"(?:div|rem|mod)_index\w*\(.*, (\w+)\)", model.code)
    assert all(divisor.isdigit() and int(divisor).bit_count() == 1 for divisor in divisors)


def test_a_head_split_and_its_merge_leave_nothing(compile_model, tmp_path):
    model = compile_model(
        """heads (float[b, s, 12] x) => (float[b, s, 12] y)
           <int64[4] split = {0, 0, 3, 4}, int64[3] merge = {0, 0, 12}> {
          parts = Reshape(x, split)
          heads = Transpose<perm = [0, 2, 1, 3]>(parts)
          back = Transpose<perm = [0, 2, 1, 3]>(heads)
          whole = Reshape(back, merge)
          y = Relu(whole)
        }""",
        *("--dump-ir", tmp_path),
    )
    model.check([uniform(2, 5, 12)])
    assert re.findall(r"= (\w+)\(", (tmp_path / "0-import.txt").read_text()) == ["map"]


def test_the_config_of_the_resnet_builds_what_the_demo_writes(tmp_path, target):
    (tmp_path / "models").mkdir()
    config = shutil.copy(ROOT / "models/small_resnet.yaml", tmp_path / "models")
    demo = tmp_path / "build/demo"
    run(sys.executable, ROOT / "models/small_resnet.py", demo)
    run(tool("tecc-compile"), "--config", config, "--target", target, *one_arch(target))
    assert (demo / f"{target}.so").exists()
