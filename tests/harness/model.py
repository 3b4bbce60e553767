"""A model compiled by tecc-compile, with NumPy arrays in and out."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx

from tecc import RunError as ModelError
from tests.harness.build import launcher, python_environment, run, tool

# Relative L2 error allowed at each precision.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2}


class Refused(Exception):
    """tecc-compile ended with status 1. Holds its message."""


def parse_model(text, opset=21):
    """A model from a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')


def assert_close(actual, expected, tolerance=TOLERANCES["fp32"]):
    """Integers, infinities and NaNs must match exactly, and the rest in relative L2 error."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    error = np.linalg.norm(actual[finite] - expected[finite])
    scale = np.linalg.norm(expected[finite])
    assert error <= tolerance * scale, f"error {error:g}, against a norm of {scale:g}"


class CompiledModel:
    """`report` is the compiler's. After a run on cuda, `launches` has tecc-sim's counters."""

    def __init__(self, model, folder, target, *flags, precision="fp32"):
        """`model` is a ModelProto, the text of a graph, or a path. `folder` is for the files."""
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(model, Path):
            self.onnx_path = model
        else:
            self.onnx_path = folder / "model.onnx"
            onnx.save(parse_model(model) if isinstance(model, str) else model, self.onnx_path)
        self.library = folder / "model.so"
        report = folder / "report.json"
        command = [tool("tecc-compile"), self.onnx_path, "-o", self.library, "--report", report]
        done = run(*command, "--target", target, "--precision", precision, *flags, status=None)
        if done.returncode == 1:
            raise Refused(done.stderr)
        assert done.returncode == 0, f"tecc-compile: status {done.returncode}\n{done.stderr}"
        self.messages = done.stdout
        self._read_report(report)
        assert not any(kernel.get("wgmma_notices") for kernel in self.report["kernels"])

    @classmethod
    def load(cls, library, report):
        """A library that is compiled already. It has no model to `check` against."""
        model = cls.__new__(cls)
        model.library = library
        model._read_report(report)
        return model

    def _read_report(self, path):
        self.report = json.loads(path.read_text())
        self.target = self.report["target"]
        self.precision = self.report["precision"]
        self.launches = []
        self._folder = path.parent

    def run_all(self, *calls, simulator_flags=()):
        """Makes the calls, each a list of inputs, in one process. Gives each one's outputs."""
        exchange = self._folder / "calls.pickle"
        exchange.write_bytes(
            pickle.dumps([[np.asarray(array) for array in call] for call in calls])
        )
        counters = self._folder / "launches.json"
        caller = [sys.executable, Path(__file__).with_name("caller.py")]
        simulator = launcher(self.target, "--report", counters, *simulator_flags)
        run(*simulator, *caller, self.library, exchange, env=python_environment())
        if simulator:
            self.launches = json.loads(counters.read_text())["launches"]

        results = pickle.loads(exchange.read_bytes())
        for result in results:
            if isinstance(result, ModelError):
                raise result
        return results

    def run(self, *inputs):
        return self.run_all(inputs)[0]

    def check(self, *calls):
        """Makes the calls, and compares every output with ONNX Runtime's."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.onnx_path, options)
        names = [entry.name for entry in session.get_inputs()]
        for inputs, outputs in zip(calls, self.run_all(*calls), strict=True):
            feed = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True)}
            for actual, expected in zip(outputs, session.run(None, feed), strict=True):
                assert_close(actual, expected, TOLERANCES[self.precision])
