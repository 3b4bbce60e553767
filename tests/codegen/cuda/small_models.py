"""Models with seeded weights, and sums of the simulator's counters."""

import numpy as np
from onnx import numpy_helper

from tests.harness import parse_model

# The simulator's own GPU. One architecture compiles sooner than the default four.
ONE_ARCH = ("--arch", "sm_90")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def with_weights(text, **weights):
    """A weight is an array, or the shape of a random one."""
    model = parse_model(text)
    for seed, (name, weight) in enumerate(weights.items(), 1):
        if isinstance(weight, tuple):
            weight = normal(*weight, seed=seed) / np.float32(np.sqrt(np.prod(weight[1:])))
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


def implementations(model):
    """One for each group of nodes, however many launches and variants it has."""
    groups = {tuple(kernel["nodes"]): kernel for kernel in model.report["kernels"]}
    return [kernel["implementation"] for kernel in groups.values()]


def multiplying(model):
    """The launches that do a GEMM's arithmetic, and not those that prepare its operands."""
    counters = ("tensor_multiply_adds", "scalar_multiply_adds")
    return [launch for launch in model.launches if any(launch[name] for name in counters)]


def total(model, counter):
    return sum(launch[counter] for launch in model.launches)


def sector_use(model):
    return total(model, "global_sectors_ideal") / total(model, "global_sectors")


def has_bank_conflicts(model):
    return total(model, "shared_cycles") > total(model, "shared_cycles_ideal")
