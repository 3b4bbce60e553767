"""A program for ONNX Runtime, which runs unedited. Usage: session.py DECODER.onnx"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

ort.disable_telemetry_events()
assert "CPUExecutionProvider" in ort.get_available_providers()
options = ort.SessionOptions()
options.intra_op_num_threads = 1
options.log_severity_level = 3
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
path = Path(sys.argv[1])
feeds = {"x": [[[1, 2]]], "gain": np.array(2, np.float32), "past": np.ones((1, 2, 2), np.float32)}

for source in str(path), path, path.read_bytes():
    session = ort.InferenceSession(source, options, providers=[("CPUExecutionProvider", {})])
    assert session.run(["y"], feeds)[0].tolist() == [[[8, 12]]]

x = session.get_inputs()[0]
assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["batch", "new", 2])
assert [output.name for output in session.get_outputs()] == ["y", "present"]
assert session.get_providers() == ["CPUExecutionProvider"]
assert session.get_modelmeta().custom_metadata_map == {"alphabet": "abc"}
with pytest.raises(InvalidArgument):
    session.run(None, feeds | {"x": np.ones((1, 1, 2), np.float64)})

binding = session.io_binding()
for name, value in feeds.items():
    binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(np.array(value, "float32")))
binding.bind_output("y")
session.run_with_iobinding(binding)
assert binding.copy_outputs_to_cpu()[0].tolist() == [[[8, 12]]]
