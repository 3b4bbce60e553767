"""What programs use of ONNX Runtime's module, on tecc.

import tecc.onnxruntime as ort        # in your own code
tecc.onnxruntime.install()            # from here on, `import onnxruntime` gives this module
python -m tecc.onnxruntime app.py     # the same, for a program that is not edited
"""

import os
import sys
from pathlib import Path
from types import ModuleType

from tecc.onnxruntime._binding import IOBinding, OrtValue
from tecc.onnxruntime._description import ModelMetadata, NodeArg
from tecc.onnxruntime._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from tecc.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tecc.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from tecc.onnxruntime._session import InferenceSession

# Programs compare it to choose among calls, so it is that of the module that this one follows.
__version__ = "1.32.0"

__all__ = [
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# Programs import its exceptions, and at times its session, from these modules of `capi`.
_INNER_MODULES = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")


def install() -> None:
    """Makes `import onnxruntime` give this module, here and in multiprocessing's children."""
    module = sys.modules[__name__]
    capi = ModuleType("onnxruntime.capi")
    vars(capi).update(dict.fromkeys(_INNER_MODULES, module), __path__=[])
    vars(module)["capi"] = capi
    sys.modules.update({"onnxruntime": module, capi.__name__: capi})
    sys.modules.update({f"{capi.__name__}.{name}": module for name in _INNER_MODULES})
    # A child that is spawned inherits the path, and not the modules.
    if (stand_in := str(Path(__file__).with_name("_for_children"))) not in sys.path:
        sys.path.insert(0, stand_in)


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    os.environ["TECC_SEED"] = str(seed % (2**63 - 1) + 1)


def _without_effect(*_: object, **__: object) -> None:
    """tecc has no log, sends nothing anywhere, and loads no library but the driver."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
set_default_logger_severity = set_default_logger_verbosity = _without_effect
