"""tecc.onnxruntime, beside the module that it stands in for."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import onnxruntime
import pytest

import tecc.onnxruntime as ort
from tecc.onnxruntime import _cache
from tests.harness import assert_close, launcher, parse_model, python_environment, run

SCALED = """g (float[batch, ?] x, int64 k, float[1] w) => (float[rows, ?] y, int64 minus)
    <float[1] w = {2}> { y = Mul(x, w)  minus = Neg(k) }"""
X = np.float32([[1, 2, 3]])
FEED = {"x": X, "k": np.array(3)}

PROGRAM = """import sys, numpy, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
session = onnxruntime.InferenceSession(sys.argv[1], providers=eval(sys.argv[2]))
(y,) = session.run(["y"], {"x": [[1, 2]], "k": numpy.array(1)})
print(onnxruntime.__name__, session.get_providers()[0], y.tolist())
"""
CPU_RESULT = "tecc.onnxruntime CPUExecutionProvider [[2.0, 4.0]]\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = parse_model(SCALED)
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    model.producer_name, model.doc_string, model.model_version = "us", "scales", 3
    onnx.save(model, path := tmp_path_factory.mktemp("scaled") / "model.onnx")
    path.with_name("app.py").write_text(PROGRAM)
    return path


def assert_same(source, *feeds, names=None):
    ours, theirs = ort.InferenceSession(source), onnxruntime.InferenceSession(source)
    for feed in feeds:
        for actual, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            assert_close(actual, expected)


def serialized(text):
    return parse_model(text).SerializeToString()


def test_a_session_describes_its_model_in_the_files_own_terms(path):
    theirs = onnxruntime.InferenceSession(path)
    for source in path, str(path), path.read_bytes():
        ours = ort.InferenceSession(source)
        for listing in "get_inputs", "get_outputs", "get_overridable_initializers":
            assert list(map(str, getattr(ours, listing)())) == list(
                map(str, getattr(theirs, listing)())
            )
        for name, value in vars(ours.get_modelmeta()).items():
            assert value == getattr(theirs.get_modelmeta(), name)
        assert ours.get_providers() == theirs.get_providers()


def test_inputs_are_taken_as_there(path):
    assert_same(
        path,
        FEED,
        FEED | {"x": [[1, 2], [3, 4]]},
        FEED | {"x": np.ones((4, 4), np.float32).T[::2]},
        FEED | {"k": np.array([5])},
        FEED | {"w": np.float32([7])},
        FEED,
    )
    assert_same(path, FEED, names=["minus", "y", "minus"])


def test_sizes_with_one_name_may_differ():
    text = "g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }"
    assert_same(serialized(text), {"a": X[0], "b": X[0]}, {"a": X[0], "b": X[0, :1]})


def test_a_rank_or_axes_may_come_with_the_run():
    text = "g (float[] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    feeds = [{"x": x, "axes": np.array([axis])} for x, axis in [(X, 0), (X, 1), (X[0], 0)]]
    assert_same(serialized(text), *feeds)


def test_a_classifier_gives_names_and_dicts():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>
        g (float[n, 3] x) => (string[n] label, seq(map(string, float)) chances) {
          label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["a", "b"],
              coefficients = [1.0, 0.0, 0.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0]>(x)
          chances = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(scores) }""")
    session = ort.InferenceSession(model.SerializeToString())
    label, chances = session.run(None, {"x": X})
    assert (label.tolist(), chances) == (["b"], [{"a": 1, "b": 3}])
    assert session.get_outputs()[1].type == "seq(map(string,tensor(float)))"


def test_errors_have_the_same_names(path, tmp_path):
    session = ort.InferenceSession(path)
    with pytest.raises(ValueError, match=r"Required inputs \(\['k'\]\)"):
        session.run(None, {"x": X})
    for names, feed, message in [
        (["z"], FEED, "there is no output 'z'"),
        (None, FEED | {"z": X}, "there is no input 'z'"),
        (None, FEED | {"x": X[0]}, "expected rank 2"),
        (None, FEED | {"x": np.ones((1, 2))}, "expected float32, got float64"),
    ]:
        with pytest.raises(ort.InvalidArgument, match=message):
            session.run(names, feed)
    with pytest.raises(ort.NoSuchFile):
        ort.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(ort.InvalidProtobuf):
        ort.InferenceSession(path.read_bytes()[:50])
    with pytest.raises(ort.Fail, match="Frobnicate"):
        ort.InferenceSession(serialized("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }"))
    with pytest.raises(ort.NotImplemented, match="custom op library"):
        ort.SessionOptions().register_custom_ops_library("ops.so")


def test_threads_and_fixed_sizes_are_honoured():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 5
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_free_dimension_override_by_name("n", 900_000)
    session = ort.InferenceSession(
        serialized("g (float[n] x) => (float[n] y) { y = Erf(x) }"), options
    )
    assert session.get_inputs()[0].shape == [900_000]
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    session.run(None, {"x": np.ones(900_000, np.float32)})
    assert len(set(os.listdir("/proc/self/task")) - before) == 4  # noqa: PTH208
    with pytest.raises(ort.InvalidArgument):
        session.run(None, {"x": X[0]})


def test_bound_tensors_and_a_run_in_the_background(path):
    session, y = ort.InferenceSession(path), np.empty_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(np.array(4)))
    binding.bind_output("minus")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert (binding.copy_outputs_to_cpu()[0], y.tolist()) == (-4, [[2, 4, 6]])

    done, seen = threading.Event(), []
    session.run_async(["minus"], FEED, lambda *call: (seen.append(call), done.set()), "mine")
    assert done.wait(60) and seen == [([-3], "mine", "")]


def app(path, providers=None):
    return [
        sys.executable,
        "-m",
        "tecc.onnxruntime",
        path.with_name("app.py"),
        path,
        str(providers),
    ]


@pytest.fixture
def environment(tmp_path):
    return python_environment() | {"TECC_CACHE": str(tmp_path / "cache")}


def libraries(tmp_path):
    return list(tmp_path.glob("cache/sessions/*/model.so"))


def test_a_filled_cache_needs_no_compiler_and_is_not_written(path, environment, tmp_path):
    assert run(*app(path), env=environment).stdout == CPU_RESULT
    run("chmod", "-R", "a-w", tmp_path / "cache")
    files = set(tmp_path.rglob("*"))
    done = run(*app(path), env=environment | {"CC": "missing"})
    assert (done.stdout, done.stderr, set(tmp_path.rglob("*"))) == (CPU_RESULT, "", files)

    script = f"""import tecc.onnxruntime as ort
print(ort.InferenceSession({str(path)!r}).run(["minus"], {{"x": [[1]], "k": [3]}})[0])"""
    assert run(sys.executable, "-c", script, env=environment | {"CC": "missing"}).stdout == "-3\n"
    run("chmod", "-R", "u+w", tmp_path / "cache")


def test_external_data_and_flags_are_part_of_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("TECC_CACHE", str(tmp_path / "cache"))
    model = parse_model("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    for weight, flags in [(1, ""), (5, ""), (1, ""), (1, "--max-fusion-depth 1")]:
        monkeypatch.setenv("TECC_CPU_FLAGS", flags)
        (tmp_path / "data").write_bytes(np.float32([weight]).tobytes())
        assert ort.InferenceSession(path).run(None, {"x": [0]}) == [weight]
    assert len(libraries(tmp_path)) == 3


def wrapped_compiler(tmp_path, step):
    """Takes `step` before each link."""
    script = tmp_path / "cc"
    script.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) {step};; esac\nexec cc "$@"\n')
    script.chmod(0o755)
    return {"CC": str(script)}


def test_two_processes_compile_once(path, environment, tmp_path):
    environment |= wrapped_compiler(tmp_path, f"echo >> {tmp_path}/links; sleep 1")
    both = [
        subprocess.Popen(app(path), env=environment, stdout=subprocess.PIPE, text=True)
        for _ in "ab"
    ]
    assert [process.communicate()[0] for process in both] == [CPU_RESULT] * 2
    assert (tmp_path / "links").read_text() == "\n"


def test_a_killed_compile_or_a_damaged_entry_leaves_a_cache_that_works(path, environment, tmp_path):
    stalling = wrapped_compiler(tmp_path, f"touch {tmp_path}/linking; sleep 2")
    process = subprocess.Popen(app(path), env=environment | stalling, start_new_session=True)
    while process.poll() is None and not (tmp_path / "linking").exists():
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert run(*app(path), env=environment).stdout == CPU_RESULT
    assert not list(tmp_path.glob("cache/sessions/*draft*"))

    (library,) = libraries(tmp_path)
    library.write_bytes(library.read_bytes()[:5000])
    assert run(*app(path), env=environment).stdout == CPU_RESULT


def test_the_cache_is_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("TECC_CACHE", str(tmp_path))
    monkeypatch.setattr(_cache, "MOST_BYTES", 25)

    def fetch(name, text):
        def make(entry):
            (entry / "file").write_text(text * 10)

        time.sleep(0.02)
        return _cache.cached(_cache.key_of(name), make, lambda e: (e / "file").read_text())[0]

    assert [fetch(name, "1") for name in "abac"] + [fetch(name, "2") for name in "ab"] == list(
        "111112"
    )
    assert (tmp_path / "sessions").stat().st_mode & 0o077 == 0
    (tmp_path / "sessions").chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert fetch("a", "3") == "3"


def test_progress_shows_on_a_terminal(path, environment):
    ours, theirs = pty.openpty()
    subprocess.run(app(path), env=environment | {"TERM": "xterm"}, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "tecc: compiling model.onnx" in shown and "linking" in shown


def test_a_module_and_its_spawned_children_get_tecc(tmp_path):
    (tmp_path / "program.py").write_text("""import multiprocessing, onnxruntime
def name(): return onnxruntime.__name__
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool: print(pool.apply(name))""")
    for arguments in ["program.py"], ["-m", "program"]:
        command = [sys.executable, "-m", "tecc.onnxruntime", *arguments]
        assert run(*command, cwd=tmp_path, env=python_environment()).stdout == "tecc.onnxruntime\n"


@pytest.mark.cuda
def test_the_cuda_provider_runs_on_its_gpu_or_gives_way(path, environment, tmp_path):
    providers = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": 1})]
    report = tmp_path / "report.json"
    simulator = launcher("cuda", "--device", "sm_80,sm_86", "--report", report)
    done = run(*simulator, *app(path, providers), env=environment)
    assert done.stdout == CPU_RESULT.replace("CPU", "CUDA")
    assert {launch["device"] for launch in json.loads(report.read_text())["launches"]} == {1}

    for flags, problem in [(["--device", "none"], "has no CUDA"), ([], "gives way")]:
        done = run(*launcher("cuda", *flags), *app(path, providers), env=environment)
        assert (done.stdout, problem in done.stderr) == (CPU_RESULT, True)
