"""Compiles ONNX models ahead of time, and calls them with NumPy arrays or PyTorch tensors.

tecc.compile("model.onnx", "model.so", target="cpu")
y = tecc.load("model.so")(x=x)
"""

from tecc._compiler import compile
from tecc._errors import CompileError, Error, RunError
from tecc._model import Model, TensorInfo, load
from tecc._programs import installation_prefix
from tecc._state import State

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Error",
    "Model",
    "RunError",
    "State",
    "TensorInfo",
    "compile",
    "installation_prefix",
    "load",
]
