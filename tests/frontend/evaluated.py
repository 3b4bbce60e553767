"""A model run by the reference evaluator, which checks the importers with no kernel involved."""

import math
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tests.harness import BUILD, CompiledModel, ModelError, Refused

EVALUATE = BUILD / "tests/bin/tecc-evaluate"
RUN_FAILED = 3

DLPACK_TYPES = {
    TensorProto.FLOAT16: (2, 16),
    TensorProto.FLOAT: (2, 32),
    TensorProto.DOUBLE: (2, 64),
    TensorProto.BFLOAT16: (4, 16),
    TensorProto.BOOL: (6, 8),
    TensorProto.FLOAT8E4M3FN: (10, 8),
    TensorProto.FLOAT8E4M3FNUZ: (11, 8),
    TensorProto.FLOAT8E5M2: (12, 8),
    TensorProto.FLOAT8E5M2FNUZ: (13, 8),
    TensorProto.FLOAT8E8M0: (14, 8),
    TensorProto.FLOAT4E2M1: (17, 4),
} | {
    TensorProto.DataType.Value(f"{family}{bits}"): (code, bits)
    for code, family in enumerate(["INT", "UINT"])
    for bits in (2, 4, 8, 16, 32, 64)
}
ONNX_TYPES = {dlpack: onnx_type for onnx_type, dlpack in DLPACK_TYPES.items()}


def _serialize(array):
    proto = numpy_helper.from_array(np.asarray(array))
    header = [*DLPACK_TYPES[proto.data_type], len(proto.dims), *proto.dims]
    return struct.pack(f"{len(header)}q", *header) + proto.raw_data


def _parse(stream):
    while stream:
        code, bits, rank = struct.unpack_from("3q", stream)
        shape = struct.unpack_from(f"{rank}q", stream, 24)
        start = 24 + 8 * rank
        end = start + -(-math.prod(shape) * bits // 8)
        proto = TensorProto(
            data_type=ONNX_TYPES[code, bits], dims=shape, raw_data=stream[start:end]
        )
        yield numpy_helper.to_array(proto)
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
            raise ModelError(message, done.returncode)
        assert done.returncode == 0, f"tecc-evaluate: status {done.returncode}\n{message}"
        return list(_parse(done.stdout))

    def run_all(self, *calls):
        return [self.run(*inputs) for inputs in calls]
