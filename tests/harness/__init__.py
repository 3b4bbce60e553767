"""Compiles ONNX models with the built tecc-compile, and runs them through the C ABI.

A test usually takes the `compile_model` fixture of conftest.py, and so runs for each target:

    def test_relu(compile_model):
        model = compile_model('relu (float[N] x) => (float[N] y) { y = Relu(x) }')
        model.check([np.float32([-1, 2])])  # against ONNX Runtime
        assert len(model.report["kernels"]) == 1
"""

from tests.harness.build import (
    BUILD,
    HAS_CUDA,
    ROOT,
    launcher,
    one_arch,
    python_environment,
    run,
    tool,
)
from tests.harness.model import CompiledModel, ModelError, Refused, assert_close, parse_model

__all__ = [
    "BUILD",
    "HAS_CUDA",
    "ROOT",
    "CompiledModel",
    "ModelError",
    "Refused",
    "assert_close",
    "launcher",
    "one_arch",
    "parse_model",
    "python_environment",
    "run",
    "tool",
]
