"""Random graphs give the reference evaluator's results, however far they are fused."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.frontend.evaluated import EvaluatedModel
from tests.harness import assert_close, one_arch

NODES = 36
QUICK_SEEDS = 3
MOST_ELEMENTS = 3000


class RandomGraph:
    """Tracks each tensor's shape, in which None is the symbolic size n."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.read = [], [], set()
        self.inputs = {"x": (None, 6, 4), "y": (None, 12), "z": (2, 4, 5, 6)}
        self.shapes = dict(self.inputs)
        steps = [self.unary, self.binary, self.binary, self.reduce, self.softmax, self.transpose]
        steps += [self.reshape, self.slice, self.concat, self.matmul, self.conv]
        while len(self.nodes) < NODES:
            x = self.recent()
            if self.shapes[x] and math.prod(size or 5 for size in self.shapes[x]) < MOST_ELEMENTS:
                self.pick(steps)(x, list(self.shapes[x]))
            else:
                self.binary(self.pick(list(self.inputs)), None)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def recent(self):
        names = list(self.shapes)
        return names[-min(self.random.geometric(0.5), len(names))]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(self.random.uniform(-0.5, 0.5, shape).astype(np.float32))

    def add(self, op, inputs, shape, **attributes):
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.read.update(inputs)
        self.shapes[name] = tuple(shape)

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def unary(self, x, shape):
        self.add(self.pick(["Relu", "Tanh", "Neg", "Sigmoid", "Abs", "Erf"]), [x], shape)

    def binary(self, x, _):
        shape = self.shapes[x]
        fits = [
            name
            for name, other in self.shapes.items()
            if name != x
            and len(other) <= len(shape)
            and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))
        ]
        if fits and self.random.random() < 0.75:
            other = self.pick(fits)
        else:
            other = self.weight(*(self.pick([1, size or 1]) for size in shape))
        self.add(self.pick(["Add", "Sub", "Mul", "Max"]), [x, other], shape)

    def reduce(self, x, shape):
        axes = sorted(
            {self.axis(shape), self.axis(shape)} if len(shape) > 2 else {self.axis(shape)}
        )
        result = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self.add(self.pick(["ReduceMean", "ReduceMax"]), [x, self.constant(axes)], result)
        if self.random.random() < 0.7:
            self.add("Add", [x, list(self.shapes)[-1]], shape)

    def softmax(self, x, shape):
        self.add("Softmax", [x], shape, axis=self.axis(shape))

    def transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        self.add("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def reshape(self, x, shape):
        rest = math.prod(size or 1 for size in shape)
        result = [None] * shape.count(None)
        for _ in range(self.random.integers(1, 3)):
            result.append(self.pick([d for d in range(1, rest + 1) if rest % d == 0]))
            rest //= result[-1]
        result = [[*result, rest][k] for k in self.random.permutation(len(result) + 1)]
        self.add("Reshape", [x, self.constant([size or -1 for size in result])], result)

    def slice(self, x, shape):
        axis = self.axis(shape)
        if (size := shape[axis]) is None or size < 2:
            return
        start, end, step = self.pick([(1, size, 1), (0, size, 2), (size - 1, 0, -1)])
        shape[axis] = len(range(start, end, step))
        self.add("Slice", [x, *(self.constant([v]) for v in (start, end, axis, step))], shape)

    def concat(self, x, shape):
        axis = self.axis(shape)
        if shape[axis] is not None:
            other = self.pick([name for name, s in self.shapes.items() if s == tuple(shape)])
            shape[axis] *= 2
            self.add("Concat", [other, x], shape, axis=axis)

    def matmul(self, x, shape):
        if len(shape) > 1 and shape[-1] is not None:
            columns = self.pick([1, 4, 7, 18])
            self.add("MatMul", [x, self.weight(shape[-1], columns)], [*shape[:-1], columns])

    def conv(self, x, shape):
        if len(shape) == 4 and shape[1] is not None:
            side, groups = self.pick([1, 3]), self.pick([1, shape[1]])
            filters = 5 if groups == 1 else groups
            inputs = [x, self.weight(filters, shape[1] // groups, side, side), self.weight(filters)]
            shape[1] = filters
            self.add("Conv", inputs, shape, pads=[side // 2] * 4, group=groups)

    def model(self):
        def declare(name):
            shape = [size or "n" for size in self.shapes[name]]
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        results = [node.name for node in self.nodes]
        outputs = [name for name in results if name not in self.read or self.random.random() < 0.1]
        inputs, outputs = ([declare(name) for name in names] for names in (self.inputs, outputs))
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def call(self, n):
        shapes = ([size or n for size in shape] for shape in self.inputs.values())
        return [self.random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(
    "seed",
    [pytest.param(k, marks=[pytest.mark.full] * (k >= QUICK_SEEDS)) for k in range(40)],
)
def test_fused_and_unfused_agree_with_the_evaluator(seed, compile_model, target, tmp_path):
    graph = RandomGraph(seed)
    model = graph.model()
    calls = [graph.call(n) for n in (1, 5)]
    reference = EvaluatedModel(model, tmp_path).run_all(*calls)
    counts = []
    for flags in (["--max-fusion-depth", 1], ["--max-fusion-depth", 2], []):
        compiled = compile_model(model, *flags, *one_arch(target))
        counts.append(len(compiled.report["kernels"]))
        for outputs, expected in zip(compiled.run_all(*calls), reference, strict=True):
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_close(actual, wanted)
    assert counts[0] > counts[1] >= counts[2]
