"""--libs cublas, on the simulator's stand-in for cuBLASLt and on the fallback kernels."""

import json
import os

import numpy as np
import pytest

from tests.codegen.cuda.small_models import ONE_ARCH, implementations, normal, with_weights
from tests.harness import BUILD, CompiledModel, Refused, assert_close, launcher, run, tool

pytestmark = pytest.mark.skipif(
    not (BUILD / "lib/tecc/sim/cublas_stand_in.so").exists(), reason="the toolkit has no cuBLASLt"
)

FLAGS = (*ONE_ARCH, "--libs", "cublas")
LIBRARY = "cublasLtMatmul"

LAYERS = """layers (float[B, M, 72] x) => (float[B, M, 24] y) {
    product = MatMul(x, w1)
    sum = Add(product, bias)
    hidden = Relu(sum)
    y = MatMul(hidden, w2)
}"""


def layers():
    return with_weights(LAYERS, w1=(72, 100), bias=(100,), w2=(100, 24))


def scalar(value):
    return np.array(value, np.float32)


def ran_in_library(model):
    return [launch["kernel"] == LIBRARY for launch in model.launches]


def check_both_ways(model, monkeypatch, *calls):
    """Gives which launches were the library's, and checks that the fallback agrees too."""
    model.check(*calls)
    taken = ran_in_library(model)
    with monkeypatch.context() as patch:
        hide_library(patch, model.library.parent)
        model.check(*calls)
    assert ran_in_library(model) == [False] * len(taken)
    return taken


def hide_library(patch, folder):
    """The simulator finds no cuBLASLt to stand in for, and the loader a broken one."""
    for major in (12, 13):
        (folder / f"libcublasLt.so.{major}").write_text("")
    patch.setenv("CUDA_HOME", str(folder))
    patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_layers_at_each_precision(compile_model, monkeypatch, precision):
    model = compile_model(layers(), *FLAGS, precision=precision)
    taken = check_both_ways(model, monkeypatch, [normal(2, 19, 72)], [normal(0, 3, 72)])
    # An fp32 input is first rounded to a half type.
    assert taken == [False] * (precision in ("fp16", "bf16")) + [True, True]
    assert set(implementations(model)) == {"cuda.cublas"}
    assert [kernel.get("library") == "cublas" for kernel in model.report["kernels"]] == taken


SPELLED_GELU = """cube = Pow(s, three)  small = Mul(cube, c)  inner = Add(s, small)
    scaled = Mul(inner, root)  t = Tanh(scaled)  gate = Add(t, one)  halved = Mul(s, half)
    y = Mul(halved, gate)"""


@pytest.mark.parametrize(
    ("epilogue", "is_fused"),
    [
        ("y = Sub(s, z)", True),
        ("r = Add(s, z)  y = Relu(r)", True),
        ('y = Gelu<approximate = "tanh">(s)', True),
        (SPELLED_GELU, True),
        (SPELLED_GELU.replace("cube, c", "cube, almost_c"), False),
        ("y = Gelu(s)", False),
        ('g = Gelu<approximate = "tanh">(s)  y = Min(g, three)', False),
        ("r = Relu(s)  y = Add(r, z)", False),
        ("y = Add(s, per_row)", False),
        ("y = Mul(s, z)", False),
    ],
)
def test_an_epilogue_is_the_librarys_only_if_it_means_the_same(
    compile_model, monkeypatch, epilogue, is_fused
):
    text = f"""gemm (float[21, 40] x, float[21, 33] z) => (float[21, 33] y) {{
        s = Gemm<alpha = 1.5, transB = 1>(x, w, bias)
        {epilogue}
    }}"""
    numbers = {"three": 3, "c": 0.044715, "almost_c": 0.045, "one": 1, "half": 0.5}
    scalars = {name: scalar(value) for name, value in numbers.items()}
    graph = with_weights(
        text, w=(33, 40), bias=(33,), per_row=(21, 1), root=scalar(np.sqrt(2 / np.pi)), **scalars
    )
    taken = check_both_ways(
        compile_model(graph, *FLAGS), monkeypatch, [normal(21, 40), normal(21, 33)]
    )
    assert taken == ([True] if is_fused else [True, False])


@pytest.mark.parametrize(
    ("body", "a", "b", "launches"),
    [
        ("y = MatMul(a, b)", (3, 17, 20), (3, 20, 9), 1),
        ("y = MatMul(a, b)", (17, 20), (3, 20, 9), 1),
        ("y = MatMul(a, b)", (3, 1, 40), (3, 40, 9), 1),
        ("y = Gemm<transA = 1, transB = 1>(a, b)", (20, 17), (9, 20), 1),
        ("t = Transpose<perm = [1, 0, 2]>(a)  y = MatMul(t, b)", (17, 3, 20), (3, 20, 9), 1),
        ("t = Slice(a, start, end)  y = MatMul(t, b)", (19, 23), (20, 9), 1),
        ("y = MatMul(a, b)", (2, 1, 17, 20), (1, 3, 20, 9), 3),
        ("p = MatMul(a, b)  y = Transpose(p)", (17, 20), (20, 9), 2),
    ],
)
def test_strided_operands_are_used_in_place(compile_model, monkeypatch, body, a, b, launches):
    result = ", ".join(f"D{axis}" for axis in range(max(len(a), len(b))))
    text = f"product (float{list(a)} a, float{list(b)} b) => (float[{result}] y) {{ {body} }}"
    model = compile_model(
        with_weights(text, start=np.array([1, 2]), end=np.array([18, 22])), *FLAGS
    )
    taken = check_both_ways(model, monkeypatch, [normal(*a), normal(*b, seed=1)])
    assert (len(taken), sum(taken)) == (launches, 1)


def test_symbolic_sizes_and_an_empty_depth(compile_model, monkeypatch):
    graph = "bmm (float[B, M, K] a, float[B, K, N] b) => (float[B, M, N] y) { y = MatMul(a, b) }"
    sizes = [(2, 33, 17, 70), (3, 2, 0, 2), (1, 1, 1, 1)]
    calls = [[normal(b, m, k), normal(b, k, n, seed=1)] for b, m, k, n in sizes]
    assert check_both_ways(compile_model(graph, *FLAGS), monkeypatch, *calls) == [True, False, True]


def test_a_half_model_needs_no_copies(compile_model):
    text = "half (float16[40, 72] x) => (float16[40, 24] y) { y = Gemm(x, w, bias) }"
    x, w, bias = (normal(*shape).astype(np.float16) for shape in [(40, 72), (72, 24), (24,)])
    model = compile_model(with_weights(text, w=w, bias=bias), *FLAGS)
    exact = x.astype(np.float64) @ w.astype(np.float64) + bias
    assert_close(model.run(x)[0], exact.astype(np.float16))
    assert ran_in_library(model) == [True]


def test_a_gpu_with_no_algorithm_gets_the_kernel(compile_model):
    model = compile_model(layers(), "--arch", "sm_75", "--libs", "cublas", precision="bf16")
    call = [normal(1, 5, 72)]
    [[expected]] = model.run_all(call)
    [[actual]] = model.run_all(call, simulator_flags=["--device", "sm_75"])
    assert not any(ran_in_library(model))
    assert_close(actual, expected, 1e-2)


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    return CompiledModel(layers(), tmp_path_factory.mktemp("layers"), "cuda", *FLAGS)


def simulated(model):
    return json.loads((model.library.parent / "launches.json").read_text())


def test_a_steady_run_keeps_the_librarys_plans_and_captures_nothing(layered):
    layered.check(*[[normal(1, 5, 72, seed=seed)] for seed in range(4)])
    assert all(ran_in_library(layered))
    report = simulated(layered)
    assert (report["calls"][LIBRARY], report["calls"]["cublasLtMatmulAlgoGetHeuristic"]) == (8, 4)
    assert "cuStreamBeginCapture" not in report["calls"]
    assert (report["leaks"], report["warnings"]) == ({}, [])


def test_a_profile_leaves_out_the_librarys_work_on_the_host(layered, tmp_path):
    first_timer = ["--fail", "cuEventRecord", "--report", tmp_path / "report.json"]
    run(*launcher("cuda", *first_timer), tool("tecc-run"), layered.library, "--profile", status=1)
    calls = json.loads((tmp_path / "report.json").read_text())["calls"]
    assert calls["cublasLtMatmulAlgoGetHeuristic"] == calls.get(LIBRARY, 0) + 1


def test_a_failure_of_any_library_call_falls_back_and_leaks_nothing(layered):
    calls = [[normal(1, 5, 72)]] * 2
    [expected], _ = layered.run_all(*calls)
    counts = {name: count for name, count in simulated(layered)["calls"].items() if "Lt" in name}
    for name, count in counts.items():
        for nth in {1, count}:  # the last is for the steady runs
            for [actual] in layered.run_all(*calls, simulator_flags=["--fail", f"{name}:{nth}"]):
                assert_close(actual, expected)
            assert all(ran_in_library(layered)) == name.endswith("Destroy"), f"{name}:{nth}"
            assert simulated(layered)["leaks"] == {}, f"{name}:{nth}"


def test_no_room_for_the_workspace_is_an_error(layered, tmp_path):
    simulator = launcher("cuda", "--memory", "8MB", "--report", tmp_path / "report.json")
    done = run(*simulator, tool("tecc-run"), layered.library, "--run", status=1)
    assert "bytes for cuBLASLt's workspace" in done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["leaks"] == {}


def test_a_profile_names_what_the_library_ran(layered):
    command = [tool("tecc-run"), layered.library, "--profile", "--runs", "1"]
    assert run(*launcher("cuda"), *command).stdout.count(LIBRARY) == 2


def test_the_cpu_target_refuses_it(tmp_path):
    with pytest.raises(Refused, match="the cpu target cannot use the library 'cublas'"):
        CompiledModel(layers(), tmp_path, "cpu", "--libs", "cublas")


def test_the_heads_of_attention_are_joined_with_no_copy(compile_model):
    text = """heads (float[2, 3, 20, 16] q) => (float[2, 20, 24] y) {
        kt = Transpose<perm = [0, 1, 3, 2]>(q)
        scores = MatMul(q, kt)
        weights = Softmax(scores)
        mixed = MatMul(weights, q)
        by_query = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(by_query, shape)
        y = MatMul(joined, w)
    }"""
    model = compile_model(with_weights(text, shape=np.array([2, 20, 48]), w=(48, 24)), *FLAGS)
    model.check([normal(2, 3, 20, 16)])
    assert implementations(model) == ["cuda.attention", "cuda.cublas"]
