"""Plugins as their authors and users meet them."""

import re
import shutil

import numpy as np
import pytest

from tests.harness import BUILD, HAS_CUDA, ROOT, CompiledModel, Refused, assert_close, one_arch, run

GEMM_BIAS = BUILD / "models/plugins/gemm_bias.so"
FAULTY = BUILD / "tests/schedule/faulty_plugin.so"
NEG = "negate (float[n] x) => (float[n] y) { [minus] y = Neg(x) }"
CMAKE = re.search("CMAKE_COMMAND:INTERNAL=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
RANDOM = np.random.default_rng(3)


def uniform(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def test_the_gemm_plugin_claims_both_forms_and_neighbours_fuse_in(compile_model, target):
    model = compile_model(
        """dense (float[2, m, 9] x, float[9, 21] w, float[21] b, float[m, 9] u, float[21, 9] v)
           => (float[2, m, 21] y, float[m, 21] z, float[m, 21] shared, float[m, 21] biased) {
          [product] p = MatMul(x, w)
          [bias] q = Add(b, p)
          [gelu] y = Gelu(q)
          [gemm] z = Gemm<transB = 1>(u, v, b)
          [kept] shared = MatMul(u, w)
          [kept_bias] biased = Add(shared, b)
        }""",
        *("--plugin", GEMM_BIAS, *one_arch(target)),
    )
    shapes = [(2, 19, 9), (9, 21), (21,), (19, 9), (21, 9)]
    model.check([uniform(*shape) for shape in shapes])
    claimed = [
        sorted(kernel["nodes"])
        for kernel in model.report["kernels"]
        if kernel["implementation"] == f"example.gemm_bias.{target}"
    ]
    assert claimed == [["bias", "gelu", "product"], ["gemm"]]
    assert len({tuple(kernel["nodes"]) for kernel in model.report["kernels"]}) == 3


def test_the_gemm_plugin_takes_degenerate_sizes(compile_model, target):
    sizes = [(1, 1, 1), (1, 40, 9), (7, 1, 9), (7, 40, 1), (0, 5, 9), ("m", "k", "n")]
    inputs, outputs, nodes, arrays = [], [], [], []
    for case, (m, k, n) in enumerate(sizes):
        inputs += [f"float[{m}, {k}] a{case}", f"float[{k}, {n}] b{case}", f"float[{n}] c{case}"]
        outputs.append(f"float[{m}, {n}] y{case}")
        nodes.append(f"p{case} = MatMul(a{case}, b{case})  y{case} = Add(p{case}, c{case})")
        m, k, n = (3, 0, 2) if m == "m" else (m, k, n)
        arrays += [uniform(m, k), uniform(k, n), uniform(n)]
    text = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    model = compile_model(text, "--plugin", GEMM_BIAS, "--isolate-tensors", *one_arch(target))
    for case, y in enumerate(model.run(*arrays)):
        a, b, c = arrays[3 * case : 3 * case + 3]
        assert_close(y, a @ b + c)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("entry", " threw an exception: a bug in the plugin"),
        ("no exception", " threw something that is no std::exception"),
        ("taken name", ": the op 'matmul' exists already"),
        ("unknown op", ": the implementation 'faulty' is for 'nonesuch'"),
        ("pattern", ": a pattern at [minus] threw an exception"),
        ("pattern type", ": a pattern at [minus]: it gave f64[n] for f32[n]"),
        ("infer", ": the shape rule of 'negate' threw an exception"),
        ("compute", ": the compute of 'negate' threw an exception"),
        ("compute type", ": the compute of 'negate': it gave f64 where f32 is needed"),
        ("free variable", ": the compute of 'negate': it uses the variable 'stray'"),
        ("schedule", ": the implementation 'faulty' at [minus] threw an exception"),
        (
            "illegal",
            ": the implementation 'faulty' at [minus]: the loop 'i0' of the stage 'output'",
        ),
    ],
)
def test_a_mistake_in_a_plugin_is_refused_with_its_place(fault, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PLUGIN_FAULT", fault)
    with pytest.raises(Refused, match=re.escape(f"the plugin {FAULTY}{message}")):
        CompiledModel(NEG, tmp_path, "cpu", "--plugin", FAULTY)


def test_an_op_with_no_implementation_runs_by_its_compute(compile_model, target):
    model = compile_model(NEG, "--plugin", FAULTY, "--plugin", FAULTY, *one_arch(target))
    model.check([uniform(37)])
    expected = {"cpu": "faulty", "cuda": "pointwise"}[target]
    assert [kernel["implementation"] for kernel in model.report["kernels"]] == [expected]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "does not exist"),
        ("", "cannot be loaded"),
        ("int unrelated;", "has no entry point"),
        ("const int tecc_plugin = 0;", "built for version 0 of the plugin API.*rebuild it"),
        ("const int tecc_plugin[6] = {2};", "built with other headers.*rebuild it"),
        ("void gone(void); void f(void) { gone(); }", "undefined symbol: gone; rebuild it"),
    ],
)
def test_a_file_that_is_no_plugin_of_this_version_is_refused(source, message, tmp_path):
    plugin = tmp_path / "old.so"
    if source:
        run("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", plugin, input=source)
    elif source is not None:
        plugin.write_text("not a library")
    with pytest.raises(Refused, match=f"old.so .*{message}"):
        CompiledModel(NEG, tmp_path, "cpu", "--plugin", plugin)


def tutorial_files():
    """The code blocks of the tutorial, each of which starts with a comment that names its file."""
    blocks = re.findall(
        r"```\w+\n((?://|#) (\S+)\n.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S
    )
    return {name: text for text, name in blocks}


@pytest.mark.parametrize("tree", ["build", "installed"])
def test_the_tutorial_builds_outside_the_tree_with_the_system_compiler(tree, tmp_path):
    compiler = shutil.which("g++") or pytest.skip("g++ is not installed")
    prefix = BUILD
    if tree == "installed":
        run(CMAKE, "--install", BUILD, "--prefix", tmp_path / "first place")
        prefix = (tmp_path / "first place").rename(tmp_path / "moved here")
    for name, text in tutorial_files().items():
        (tmp_path / name).write_text(text)
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    run(CMAKE, "-S", tmp_path, "-B", tmp_path / "build", *settings)
    run(CMAKE, "--build", tmp_path / "build")

    for target in ["cpu", "cuda"] if HAS_CUDA else ["cpu"]:
        library, report = tmp_path / f"{target}.so", tmp_path / "report.json"
        flags = ["--target", target, "-o", library, "--report", report, *one_arch(target)]
        run(prefix / "bin/tecc-compile", "--config", tmp_path / "build.yaml", *flags)
        model = CompiledModel.load(library, report)
        names = [kernel["implementation"] for kernel in model.report["kernels"]]
        assert names == [f"tutorial.{target}"] * 2
        x = uniform(7, 100)
        custom, spelled_out = model.run(x)
        assert_close(custom, np.tanh(0.5 * (x * x).sum(1, keepdims=True)))
        assert_close(spelled_out, (x * x).sum(1, keepdims=True))
