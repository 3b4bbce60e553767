"""A model run by the reference evaluator, which checks the importers with no kernel involved."""

import math
import struct
import subprocess
from pathlib import Path

import onnx

from tests.harness import BUILD, CompiledModel, ModelError, Refused
from tests.harness.model import decode_tensor, encode_tensor

EVALUATE = BUILD / "tests/bin/tecc-evaluate"
RUN_FAILED = 3


def _serialize(array):
    code, bits, shape, data = encode_tensor(array)
    return struct.pack(f"{3 + len(shape)}q", code, bits, len(shape), *shape) + data


def _parse(stream):
    while stream:
        code, bits, rank = struct.unpack_from("3q", stream)
        shape = struct.unpack_from(f"{rank}q", stream, 24)
        start = 24 + 8 * rank
        end = start + -(-math.prod(shape) * bits // 8)
        yield decode_tensor(code, bits, shape, stream[start:end])
        stream = stream[end:]


class EvaluatedModel(CompiledModel):
    """Has the calls of CompiledModel, but refuses a model only when it runs."""

    def __init__(self, model, folder):
        self.precision = "fp32"
        self.onnx_path = model if isinstance(model, Path) else folder / "model.onnx"
        if not isinstance(model, Path):
            folder.mkdir(parents=True, exist_ok=True)
            onnx.save(model, self.onnx_path)

    def run(self, *inputs):
        stream = b"".join(_serialize(array) for array in inputs)
        done = subprocess.run(
            [EVALUATE, self.onnx_path], input=stream, capture_output=True, check=False
        )
        message = done.stderr.decode(errors="replace")
        if done.returncode == 1:
            raise Refused(message)
        if done.returncode == RUN_FAILED:
            raise ModelError(done.returncode, message)
        assert done.returncode == 0, f"tecc-evaluate: status {done.returncode}\n{message}"
        return list(_parse(done.stdout))

    def run_all(self, *calls):
        return [self.run(*inputs) for inputs in calls]
