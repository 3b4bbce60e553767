"""What the tests of the cpu target's kernels share."""

import platform
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from tests.harness import parse_model

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def with_weights(text, **weights):
    model = parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def architectures():
    """Each vector width that this processor can run."""
    if platform.machine() != "x86_64":
        return ["native"]
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
    return [arch for arch, flag in needs.items() if flag in flags]


def implementations(compiled):
    return {kernel["implementation"] for kernel in compiled.report["kernels"]}
