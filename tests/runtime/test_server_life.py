"""A compiled model in a long-lived process: threads, reloading, forks and sanitizers."""

import os
import re

import numpy as np
import onnxruntime
import pytest

from tests.codegen.cuda.small_models import normal, with_weights
from tests.harness import BUILD, CompiledModel, one_arch, run
from tests.runtime.recording import (
    BAD_DATA,
    WRONG_SHAPE,
    Failure,
    build_project,
    build_stress,
    record,
    record_lookups,
    stress,
)

# A kernel of each family, with a size that only the run knows at the end.
READER = """reader (float[batch, 16, height, 7] image, int64[batch, length] tokens)
    => (float[batch, length, 32] states, int64[batch, length] best, int64[2, ?] places)
    <int64[3] flat = {0, 32, -1}, int64 zero = {0}> {
  padded = Conv<pads = [1, 1, 1, 1]>(image, square)
  active = Relu(padded)
  deep = Conv<pads = [1, 1, 1, 1], strides = [2, 1], group = 16>(active, depthwise)
  wide = Conv(deep, pointwise)
  keys = Reshape(wide, flat)
  values = Transpose<perm = [0, 2, 1]>(keys)

  words = Gather(table, tokens)
  queries = MatMul(words, projection)
  scores = MatMul(queries, keys)
  attention = Softmax(scores)
  mixed = MatMul(attention, values)
  residual = Add(mixed, words)
  states = LayerNormalization(residual, gain)
  best = ArgMax<axis = 2, keepdims = 0>(words)
  known = Greater(tokens, zero)
  places = NonZero(known)
}"""
WEIGHTS = {
    "square": (16, 16, 3, 3),
    "depthwise": (16, 1, 3, 3),
    "pointwise": (32, 16, 1, 1),
    "table": (50, 32),
    "projection": (32, 32),
    "gain": (32,),
}
SIZES = [(2, 12, 21), (1, 1, 1), (1, 9, 8), (3, 4, 5), (1, 5, 17), (2, 2, 3), (1, 14, 2)]


class Reader:
    def __init__(self, folder, target, *flags):
        self.project = folder / "project"
        flags = [*flags, *one_arch(target), "--emit-source", self.project]
        model = CompiledModel(with_weights(READER, **WEIGHTS), folder, target, *flags)
        session = onnxruntime.InferenceSession(model.onnx_path)
        calls = []
        for batch, height, length in SIZES:
            tokens = np.random.default_rng(length).integers(-20, 50, (batch, length))
            feed = {"image": normal(batch, 16, height, 7), "tokens": tokens}
            calls.append((list(feed.values()), session.run(None, feed)))
        image = normal(1, 16, 3, 7)
        calls.insert(2, ([image, np.int64([[1, 50]])], Failure(BAD_DATA, "out of range")))
        calls.insert(5, ([image, np.int64([[1], [2]])], Failure(WRONG_SHAPE, "batch")))
        self.recording = record(folder / "calls.bin", calls, 3)
        self.files = [model.library, self.recording]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("reader"), "cpu", "--weights", "external")


def test_eight_threads_get_right_results_and_flat_memory(reader):
    _, least_growth = stress("calls", 10_000, *reader.files)
    assert least_growth < 1000  # bytes in as many calls


def test_it_shares_a_process_with_another_model(reader, tmp_path):
    other = [BUILD / "tests/programs/lookup_cpu.so", record_lookups(tmp_path)]
    stress("calls", 800, *reader.files, *other)


def test_reloading_leaks_no_memory_threads_or_files(reader):
    stress("reload", 200, *reader.files)


def test_it_works_in_forked_children(reader):
    stress("fork", 10, *reader.files)


def test_an_idle_pool_uses_no_processor_time(reader):
    (seconds,) = stress("idle", 300, *reader.files)
    assert seconds < 0.003


def test_threads_that_share_a_core_do_not_burn_it_waiting(reader):
    def seconds(threads):
        one_core = {min(os.sched_getaffinity(0))}
        pin = {"preexec_fn": lambda: os.sched_setaffinity(0, one_core)}
        return stress("serial", 900, *reader.files, threads=threads, **pin)[0]

    # Processor time, which a busy machine leaves alone. A thread that spins would run it up.
    assert seconds(16) < 10 * seconds(1)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("calls", "rounds"), [(80, 2), pytest.param(800, 200, marks=pytest.mark.full)]
)
def test_on_cuda_beside_a_cpu_model(reader, calls, rounds, tmp_path):
    files = Reader(tmp_path, "cuda").files
    stress("calls", calls, *files, *reader.files, target="cuda")
    stress("reload", rounds, *files, target="cuda")


@pytest.mark.full
@pytest.mark.parametrize(
    ("sanitizer", "flags"),
    [("thread", []), ("address,undefined", []), ("address,undefined", ["--isolate-tensors"])],
    ids=["thread", "address", "address-isolated"],
)
def test_sanitizers_find_nothing_in_the_generated_code(sanitizer, flags, tmp_path):
    compiled = Reader(tmp_path, "cpu", "--weights", "external", *flags)
    files = [build_project(compiled.project, sanitizer), compiled.recording]
    hook = "__tsan_write" if sanitizer == "thread" else "__asan_report_store"
    for generated in "kernels_0.o", "host.o":
        assert hook in run("nm", compiled.project / generated).stdout
    program = build_stress(tmp_path, sanitizer)
    stress("calls", 10_000, *files, program=program)
    stress("reload", 200, *files, program=program)


@pytest.mark.full
@pytest.mark.cuda
@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_sanitizers_find_nothing_in_the_host_side_of_cuda(sanitizer, tmp_path, monkeypatch):
    # The simulator keeps a few bytes for each thread. Its report has what the library leaks in it.
    (tmp_path / "suppressions").write_text("leak:libcuda.so\n")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions={tmp_path / 'suppressions'}")
    compiled = Reader(tmp_path, "cuda")
    files = [build_project(compiled.project, sanitizer), compiled.recording]
    program = build_stress(tmp_path, sanitizer)
    stress("calls", 80, *files, program=program, target="cuda")
    stress("reload", 2, *files, program=program, target="cuda")


@pytest.mark.full
def test_isolation_shows_an_overrun_between_two_tensors(tmp_path):
    compiled = Reader(tmp_path, "cpu", "--isolate-tensors")
    host = compiled.project / "host.c"
    text = host.read_text()
    weights = text.count("tecc_copy(")  # they get the first workspaces
    shortened = "#define tecc_workspace(call, slot, bytes, ...) "
    shortened += f"tecc_workspace(call, slot, (bytes) - 4 * (slot >= {weights}), __VA_ARGS__)\n"
    host.write_text(text.replace('host.h"\n', 'host.h"\n' + shortened, 1))
    files = [build_project(compiled.project, "address"), compiled.recording]
    done = run(build_stress(tmp_path, "address"), "serial", 1, *files, status=1)
    assert re.search(r"ERROR: AddressSanitizer.*\nWRITE of size", done.stderr)
    assert "kernels_" in done.stderr
