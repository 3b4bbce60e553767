"""A library with a state, as programs and tools meet it."""

import ctypes
import re
import subprocess

import numpy as np
import pytest
from onnx import numpy_helper

import tecc
from tests.harness import ROOT, CompiledModel, Refused, one_arch, run, tool
from tests.harness.build import launcher
from tests.runtime.recording import build_project, sanitizing_compiler
from tests.state import decoders
from tests.state.stepping import Fails, check_steps, take_actions
from tests.state.test_stepping import Text, reference_for

GENERATING = ("--state", "auto", "--last", "logits:1")


def link(compiler, source, library, *flags):
    program = library.with_name("program")
    includes = ["-I", ROOT, "-I", ROOT / "runtime"]
    run(
        *compiler,
        *includes,
        ROOT / source,
        library,
        f"-Wl,-rpath,{library.parent}",
        *flags,
        "-o",
        program,
    )
    return program


def test_the_c_example_generates_the_tokens_of_the_stateless_model(compile_model, target):
    graph = decoders.with_group_query_attention()
    model = compile_model(graph, *GENERATING, *one_arch(target))
    program = link(["cc"], "models/generate.c", model.library)
    printed = run(*launcher(target), program, 70, 3, 1, 4).stdout.split()
    reference, unseen = reference_for(graph, heads=1), [3, 1, 4]
    for total, token in enumerate(map(int, printed), 3):
        logits = reference(ids=np.array([unseen]), mask=np.ones((1, total), np.int64))
        assert token == logits[0, -1].argmax()
        unseen = [token]
    assert len(printed) == 70


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_eight_threads_with_states_of_their_own(tmp_path, sanitizer):
    project = tmp_path / "project"
    CompiledModel(decoders.with_concat(), tmp_path, "cpu", *GENERATING, "--emit-source", project)
    library = build_project(project, sanitizer)
    program = link(
        sanitizing_compiler(sanitizer), "tests/state/many_states.c", library, "-lpthread"
    )
    run("setarch", "-R", program, 8, 20)


def test_memory_is_flat_over_ten_thousand_states(tmp_path):
    model = CompiledModel(decoders.with_concat(), tmp_path, "cpu", *GENERATING)
    program = link(["cc"], "tests/state/many_states.c", model.library, "-lpthread")
    early, late = map(int, run(program, 1, 5000).stdout.split())
    assert late - early < 256


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("arch", "build"),
    [("sm_90", decoders.with_concat), ("sm_90a", decoders.with_group_query_attention)],
)
def test_every_token_replays_one_graph(tmp_path, arch, build):
    graph = build()
    model = CompiledModel(graph, tmp_path, "cuda", *GENERATING, "--arch", arch, precision="fp16")
    text = Text([0])
    actions = [text.step(300), *(text.step(1) for _ in range(43))]
    _, early = take_actions(model, actions[:4])
    heads = 2 if build is decoders.with_concat else 1
    reference = reference_for(graph, heads=heads)
    late = check_steps(model, reference, actions, view=lambda logits: logits[:, -1:])
    more = {name: count - early["calls"].get(name, 0) for name, count in late["calls"].items()}
    work = ("cuGraph", "cuLaunch", "cuMem")
    assert {name: n for name, n in more.items() if n and name.startswith(work)} == {
        "cuGraphLaunch": 40
    }
    assert late["leaks"] == {}
    written = sum(
        launch["global_bytes_written"] for launch in late["launches"][len(early["launches"]) :]
    )
    assert written / 40 < 2 * heads * 300 * decoders.SIZE * 2  # less than one layer's cache


@pytest.mark.cuda
def test_running_out_of_memory_as_the_cache_grows_loses_nothing(tmp_path):
    text = """g (float[1, count, 4096] x, float[1, past, 4096] past_x)
        => (float[1, 1, 4096] y, float[1, total, 4096] present_x) {
        present_x = Concat<axis = 1>(past_x, x)  y = ReduceMax(present_x, second) }"""
    graph = decoders.make_model(text, second=np.array([1]))
    model = CompiledModel(graph, tmp_path, "cuda", "--state", "auto", "--arch", "sm_90")
    rows = np.random.default_rng(0).standard_normal((1, 64, 4096), np.float32)
    actions = [{"x": rows + shift} for shift in range(8)]
    actions += [Fails({"x": rows + 20}, "for the state"), ("truncate", 300), {"x": rows[:, :1]}]
    fresh = {"past_x": rows[:, :0]}

    class Reference(decoders.Stateless):
        def truncate(self, length):
            self["past_x"] = self["past_x"][:, :length].copy()

    check_steps(model, Reference(graph, lambda _: fresh), actions, "--memory", "20MB")


def test_only_a_library_with_a_state_has_its_functions_and_they_know_their_own(tmp_path):
    graph = decoders.recurrent()
    plain = CompiledModel(graph, tmp_path / "plain", "cpu")
    assert not hasattr(ctypes.CDLL(str(plain.library)), "model_step")
    with pytest.raises(tecc.Error, match="compile it with --state"):
        tecc.load(plain.library).new_state()

    flags = ["--state", "hn=h0", "--state", "cn=c0", "--symbol-prefix"]
    models = [CompiledModel(graph, tmp_path / name, "cpu", *flags, name) for name in ("one", "two")]
    headers = [f"--include={model.library.with_suffix('.h')}" for model in models]
    source = (
        "int main(void) { model_state* s; one_state_create(0, &s); return two_state_reset(s); }"
    )
    subprocess.run(
        ["cc", "-std=c99", "-pedantic", "-Werror", "-fsyntax-only", *headers, "-xc", "-"],
        input=source.encode(),
        check=True,
    )
    one, two = (ctypes.CDLL(str(model.library)) for model in models)
    state = ctypes.c_void_p()
    assert one.one_state_create(None, ctypes.byref(state)) == 0
    assert two.two_state_reset(state) != 0
    two.two_last_error.restype = ctypes.c_char_p
    assert b"another model's library" in two.two_last_error()
    one.one_state_destroy(state)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--state", "auto"], "found no output that is named after an input"),
        (["--state", "y=ids"], r"the output 'y' is f32\[n, 3\], and the input 'ids' is i64\[n\]"),
        (["--state", "y=z"], "there is no input 'z'; the inputs are x, ids"),
        (["--state", "z=x"], "there is no output 'z'; the outputs are y"),
        (["--state", "y=x", "--state", "y=ids"], "names a tensor of an earlier pair"),
        (["--last", "y:2"], r"of shape \[n, 3\] has no axis 2"),
        (["--last", "z:0"], "there is no output 'z'"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(tmp_path, flags, message):
    graph = "g (float[n, 3] x, int64[n] ids) => (float[n, 3] y) { y = Gather(x, ids) }"
    with pytest.raises(Refused, match=message):
        CompiledModel(graph, tmp_path, "cpu", *flags)


def test_last_moves_up_to_the_attention_and_no_further(tmp_path):
    CompiledModel(
        decoders.with_concat(), tmp_path, "cpu", "--last", "logits:1", "--dump-ir", tmp_path / "ir"
    )
    [text] = (path.read_text() for path in (tmp_path / "ir").glob("*keep_last*"))
    products = [line for line in text.splitlines() if "= matmul(" in line]
    assert ["count" in line.partition("=")[0] for line in products] == [True] * 5 + [False] * 2


def test_the_config_verify_python_and_tecc_run_know_a_state(tmp_path):
    graph = decoders.with_concat()
    (tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    config = tmp_path / "build.yaml"
    config.write_text(
        "model: model.onnx\ntarget: cpu\noutput: a.so\n"
        "state: auto\nlast: [logits:1]\nverify: true\n"
    )
    assert "verified on random inputs" in run(tool("tecc-compile"), "--config", config).stdout
    library = tmp_path / "b.so"
    model = tecc.compile(graph, library, target="cpu", state="auto", last={"logits": 1})
    assert [info.name for info in model.inputs] == ["ids", "mask"]
    assert re.search(
        r"^state .*past_key_values.0.value", run(tool("tecc-run"), library).stdout, re.MULTILINE
    )

    text, reference = Text([0]), reference_for(graph)
    for name, step in [("prompt", text.step(9)), ("token", text.step(1))]:
        (tmp_path / name).mkdir()
        tensors = {"input_0": step["ids"], "input_1": step["mask"], "output_0": reference(**step)}
        for file, array in tensors.items():
            (tmp_path / name / f"{file}.pb").write_bytes(
                numpy_helper.from_array(array).SerializeToString()
            )
    steps = ["--after", tmp_path / "prompt", "--data-set", tmp_path / "token"]
    run(tool("tecc-run"), tmp_path / "a.so", *steps, "--time", "--runs", 3)


@pytest.mark.parametrize("shown", ["", ", float[total] twice"])
def test_a_call_from_python_takes_one_step_whatever_its_outputs(tmp_path, shown):
    text = f"""g (float[n] x, float[past] kept) => (float[total] grown{shown}) {{
        grown = Concat<axis = 0>(kept, x)  twice = Add(grown, grown) }}"""
    model = tecc.load(CompiledModel(text, tmp_path, "cpu", "--state", "grown=kept").library)
    state, x = model.new_state(), np.float32([1, 2])
    results = [state.run({"x": x}), state.run({"x": x}), state.run({"x": x[::-1]})]
    assert state["kept"].tolist() == [1, 2, 1, 2, 2, 1]
    if shown:
        assert [len(result["twice"]) for result in results] == [2, 4, 6]
        buffer = np.empty(8, np.float32)
        assert state.run({"x": x}, out={"twice": buffer})["twice"] is buffer
        assert buffer.tolist() == [2, 4, 2, 4, 4, 2, 2, 4]
        assert model(x).tolist() == [2, 4]
