"""Weights beyond what 32-bit offsets reach, and the memory that compiling them takes."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.harness import CompiledModel, assert_close, one_arch, parse_model, tool

PATTERN = 65_521  # a prime, so that no power of two maps a weight onto its equal


class Weights:
    """Tensors in one file of external data. Each repeats a random pattern of small integers."""

    def __init__(self, folder):
        self.path = folder / "model.data"
        self.path.touch()
        self.initializers = []

    def add(self, name, dtype, shape):
        pattern = np.random.default_rng(len(self.initializers)).integers(-8, 9, PATTERN)
        block = np.tile(pattern.astype(dtype), 64)
        if dtype == np.float32:
            block *= 1 + 2**-20  # or they would be stored as halves
        offset, count = self.path.stat().st_size, int(np.prod(shape))
        with self.path.open("ab") as file:
            for first in range(0, count, block.size):
                file.write(block[: count - first])
        onnx_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        proto = TensorProto(name=name, data_type=onnx_type, dims=shape)
        proto.data_location = TensorProto.EXTERNAL
        proto.external_data.add(key="location", value=self.path.name)
        proto.external_data.add(key="offset", value=str(offset))
        self.initializers.append(proto)
        return np.memmap(self.path, dtype, "r", offset, tuple(shape))

    def save(self, graph):
        model = parse_model(graph)
        model.graph.initializer.extend(self.initializers)
        onnx.save(model, self.path.with_suffix(".onnx"))


def one_product(weights):
    """One transposed matrix, as PyTorch exports a linear layer."""
    matrix = weights.add("w", np.float32, [24_000, 23_040])
    weights.save("g (float[1, 23040] x) => (float[1, 24000] y) { y = Gemm<transB=1>(x, w) }")
    x = np.random.default_rng(0).standard_normal((1, 23_040), dtype=np.float32)
    return [x], [x @ matrix.T]


def one_table(weights, rows=2_200_000):
    """More than 2^31 elements, which are stored as they are."""
    table = weights.add("w", np.int8, [rows, 1000])
    weights.save("g (int64[N] picks) => (int8[N, 1000] y) { y = Gather(w, picks) }")
    picks = np.linspace(0, rows - 1, 200).astype(np.int64)
    return [picks], [np.array(table[picks])]


def many_layers(weights):
    x = expected = np.random.default_rng(0).standard_normal((1, 4096), dtype=np.float32)
    nodes = ""
    for k in range(33):
        expected = expected @ weights.add(f"w{k}", np.float32, [4096, 4096]) / np.float32(313)
        nodes += f"p{k} = MatMul(x{k}, w{k})  x{k + 1} = Div(p{k}, scale)\n"
    weights.save(
        f"g (float[1, 4096] x0) => (float[1, 4096] x33) <float scale = {{313}}> {{{nodes}}}"
    )
    return [x], [expected]


def resident_bytes(process_id, parents_total=None):
    """Of a process and all its descendants, mapped files included."""
    folder = Path(f"/proc/{process_id}")
    try:
        total, resident = map(int, (folder / "statm").read_text().split()[:2])
        children = " ".join(path.read_text() for path in folder.glob("task/*/children"))
    except OSError:
        return 0
    if total == parents_total:
        return 0  # until it starts its program, a spawned child shows its parent's memory
    below = sum(resident_bytes(child, total) for child in children.split())
    return resident * os.sysconf("SC_PAGE_SIZE") + below


def compile_and_check(folder, calls, target, *flags):
    """Gives the compile's peak memory."""
    library, report = folder / "model.so", folder / "report.json"
    command = [tool("tecc-compile"), folder / "model.onnx", "-o", library, "--report", report]
    command += ["--target", target, "--precision", "fp32", *one_arch(target), *flags]
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.01)
    assert process.returncode == 0
    inputs, expected = calls
    outputs = CompiledModel.load(library, report).run(*inputs)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_close(actual, np.asarray(wanted))
    return peak


@pytest.fixture
def folder(tmp_path):
    """Unlike tmp_path, it is not kept after the test."""
    path = tmp_path / "large"
    path.mkdir()
    yield path
    shutil.rmtree(path)


def test_weights_that_are_embedded_in_parts_join_up(folder):
    compile_and_check(folder, one_table(Weights(folder), rows=140_000), "cpu")


def test_tensors_that_start_at_one_place_keep_their_own_lengths(folder):
    weights = Weights(folder)
    weights.add("long", np.float32, [5000])
    weights.initializers.append(TensorProto())
    weights.initializers[1].CopyFrom(weights.initializers[0])
    weights.initializers[1].name, weights.initializers[1].dims[0] = "start", 300
    weights.save("""g (float[300] x, float[5000] y) => (float[300] a, float[5000] b) {
      a = Add(x, start)  b = Add(y, long) }""")
    values = np.fromfile(weights.path, np.float32)
    inputs = [np.zeros(300, np.float32), np.zeros(5000, np.float32)]
    compile_and_check(folder, (inputs, [values[:300], values]), "cpu")


@pytest.mark.full
@pytest.mark.parametrize("place", ["embedded", "external"])
@pytest.mark.parametrize("make", [one_product, one_table, many_layers])
def test_over_2_gb_run_and_compile_in_bounded_memory(make, place, target, folder):
    weights = Weights(folder)
    calls = make(weights)
    size = weights.path.stat().st_size
    assert size > 2**31
    peak = compile_and_check(folder, calls, target, "--weights", place)
    print(f"peak memory: {peak / size:.2f} times the {size / 1e9:.2f} GB of weights")
    assert peak < 2.5 * size
