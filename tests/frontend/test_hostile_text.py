"""Text from a model or a path never becomes code, a shell word or a file name."""

import json
import os
import re

import numpy as np
import pytest
from onnx import numpy_helper

from tests.harness import (
    CompiledModel,
    ModelError,
    Refused,
    assert_close,
    one_arch,
    parse_model,
    run,
    tool,
)

# Each would leave a file named "owned", or break the build, if it were taken for anything but text.
TEXTS = [
    "*/ owned /*",
    '"); owned("',
    "a\n#error owned\n",
    "a\r#error owned\r",
    "owned\\",
    "*\\\n/ owned",
    "??/",
    "$(shell touch owned)`touch owned`;touch owned",
    "../owned",
    "%n%s%s",
    '"]; owned [label="',
    "\x1b]0;owned\x07\u202e",
]
# Names that are identifiers already, and mean something to C, CUDA or the generated code.
WORDS = ["int", "NULL", "linux", "threadIdx", "main", "model_run", "call", "expf", "__asm__"]

GRAPH = """g (float[rows, depth] x, int64[picks] i) => (float[picks, 2] y) {
  product = MatMul(x, w)
  picked = Gather(product, i)
  y = Softmax(picked)
}"""
WEIGHTS = np.float32([[1, 2], [3, 4], [0, -1]])
X = np.float32([[1, 0, -1], [0.5, 0.25, 0]])
GENERATED_NAME = r"(kernels_\w+|host|weights|images|model|exports)\.\w+|Makefile|runtime"


def renamed(text):
    """The model with `text` around each of its names."""
    model = parse_model(GRAPH)
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    model.producer_name = model.doc_string = graph.name = text
    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = f"{text}{value.name}{text}"
    for value in [*graph.input, *graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = f"{text}{dim.dim_param}{text}"
    for node in graph.node:
        node.name = f"{text}{node.op_type}{text}"
        for names in (node.input, node.output):
            names[:] = [f"{text}{name}{text}" for name in names]
    return model


def assert_runs(model):
    weights = np.exp((X @ WEIGHTS)[[1, 0]])
    assert_close(model.run(X, np.int64([1, 0]))[0], weights / weights.sum(1, keepdims=True))
    with pytest.raises(ModelError, match="out of range"):
        model.run(X, np.int64([2]))


def without_comments_and_strings(source):
    return re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', "", source, flags=re.S)


EVERY_TEXT = pytest.param(" ".join(TEXTS), id="together")


@pytest.mark.parametrize(
    "text", [EVERY_TEXT, *(pytest.param(text, marks=pytest.mark.full) for text in TEXTS)], ids=ascii
)
def test_names_stay_text(text, target, tmp_path):
    project = tmp_path / "project"
    flags = ["--emit-source", project, "--dump-ir", tmp_path / "ir", "--explain-fusion"]
    flags += ["--emit-graph", tmp_path / "graph.dot", *one_arch(target)]
    model = CompiledModel(renamed(text), tmp_path, target, *flags)
    assert_runs(model)
    assert f"{text}Softmax{text}" in model.report["kernels"][-1]["nodes"]
    assert "\x1b" not in model.messages + run(tool("tecc-run"), model.library).stdout

    assert all(re.fullmatch(GENERATED_NAME, path.name) for path in project.iterdir())
    for path in project.iterdir():
        if path.suffix in (".c", ".cu", ".h", ".S"):
            assert not re.search(r"\bowned\b", without_comments_and_strings(path.read_text()))
    assert "owned" not in (project / "Makefile").read_text()
    assert "owned" not in without_comments_and_strings(
        (tmp_path / "graph.dot").read_bytes().decode()
    )
    assert not list(tmp_path.rglob("*owned*"))


def test_names_that_are_words_of_the_generated_code(compile_model, target):
    inputs = ", ".join(f"float[{word}] {word}" for word in WORDS)
    graph = f"g ({inputs}) => (float[n] run) {{ run = Concat<axis = 0>({', '.join(WORDS)}) }}"
    arrays = [np.arange(size, dtype=np.float32) for size in range(len(WORDS))]
    compile_model(graph, *one_arch(target)).check(arrays)


def test_names_that_are_not_utf8(target, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(renamed("##").SerializeToString().replace(b"##", b"\xff\xc0"))
    assert_runs(CompiledModel(path, tmp_path, target, *one_arch(target)))


def test_a_zero_byte_would_cut_a_name_short_in_the_c_api(tmp_path):
    with pytest.raises(Refused, match=r'"\\000x\\000" of an input or output has a zero byte'):
        CompiledModel(renamed("\0"), tmp_path, "cpu")


def test_a_message_cannot_steer_the_terminal(tmp_path):
    model = parse_model("g (float x) => (float y) { y = Unheard(x) }")
    model.graph.node[0].name = "\x1b]0;title\x07\r"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    done = run(tool("tecc-compile"), "m.onnx", "--target=cpu", "-om.so", cwd=tmp_path, status=1)
    assert r"Unheard at '\033]0;title\007\015'" in done.stderr


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_paths_stay_paths(target, weights, tmp_path):
    text = "@-a b'\"$(touch owned)`touch owned`;*%s,#\\\n"
    folder = tmp_path / text
    folder.mkdir()
    (folder / f"{text}.onnx").write_bytes(renamed("").SerializeToString())
    flags = ["--target", target, "--precision", "fp32", *one_arch(target)]
    flags += [
        "--weights",
        weights,
        "--report",
        f"{text}.json",
        "--emit-source",
        text,
        "-o",
        f"{text}.so",
    ]
    environment = os.environ | {"TMPDIR": str(folder)}
    run(tool("tecc-compile"), f"{text}.onnx", *flags, cwd=folder, env=environment)
    assert json.loads((folder / f"{text}.json").read_text())["kernels"]
    assert_runs(CompiledModel.load(folder / f"{text}.so", folder / f"{text}.json"))
    assert "owned" not in (folder / text / "Makefile").read_text()
    assert not list(tmp_path.rglob("owned"))
