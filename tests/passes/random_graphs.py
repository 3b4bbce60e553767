"""Seeded random graphs over symbolic sizes.

A size is known by its value in each of the calls, so no algebra is needed to keep a graph valid.
"""

import dataclasses
import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SYMBOLS = {"n": (1, 0, 5, 18), "m": (1, 4, 9, 2), "k": (7, 3, 6, 33)}
CALLS = 4
MOST_ELEMENTS = 3000
FLOAT = np.dtype(np.float32)
OTHER_TYPES = [np.float16, np.float64, np.int8, np.int32, np.int64]


def fixed(size):
    return np.full(CALLS, size)


def is_fixed(size):
    return (size == size[0]).all()


def elements(shape):
    return math.prod(shape, start=fixed(1))


def replaced(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def name_of(size):
    """How an input can declare `size`, or None."""
    names = [name for name, values in SYMBOLS.items() if (size == values).all()]
    return int(size[0]) if is_fixed(size) else next(iter(names), None)


@dataclasses.dataclass
class Tensor:
    name: str
    shape: list
    dtype: np.dtype = FLOAT
    # No rounding is left to the target, so a comparison of its elements has one right answer.
    is_exact: bool = True

    @property
    def rank(self):
        return len(self.shape)


STEPS = []


def step(weight, ranks=range(1, 6), floats=False, exact=False):
    """Registers a way to go on from a tensor. It adds nothing if the sizes do not suit it."""

    def register(method):
        def suits(x):
            return x.rank in ranks and (x.dtype == FLOAT or not floats) and x.is_exact >= exact

        STEPS.append((method, weight, suits))
        return method

    return register


class RandomGraph:
    def __init__(self, seed, length):
        self.prefix = f"g{seed}_"
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.tensors = [], [], [], []
        self.start()
        while len(self.tensors) - len(self.inputs) < length:
            x = self.tensors[-min(self.random.geometric(0.7), len(self.tensors))]
            if x.rank > 5 or elements(x.shape).max() > MOST_ELEMENTS or x.rank == 0:
                x = self.start()
            methods, weights = zip(*((m, w) for m, w, suits in STEPS if suits(x)), strict=True)
            methods[self.random.choice(len(methods), p=np.divide(weights, sum(weights)))](self, x)
        read = {name for node in self.nodes for name in node.input}
        made = [x for x in self.tensors if not any(x is given for given in self.inputs)]
        self.outputs = [x for x in made if x.name not in read or self.chance(0.1)]

    def call(self, number):
        shapes = ([size[number] for size in x.shape] for x in self.inputs)
        return [self.random.uniform(-1, 1, shape).astype(FLOAT) for shape in shapes]

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def constant(self, values, dtype=np.int64):
        name = f"{self.prefix}w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, *shape):
        return self.constant(self.random.uniform(-0.5, 0.5, shape), FLOAT)

    def new_input(self, shape):
        self.inputs.append(Tensor(f"{self.prefix}x{len(self.inputs)}", shape))
        self.tensors.append(self.inputs[-1])
        return self.inputs[-1]

    def start(self):
        sizes = [*map(np.array, SYMBOLS.values())] * 2 + [*map(fixed, [1, 2, 3, 4, 6, 8, 20])]
        while True:
            shape = [self.pick(sizes) for _ in range(self.pick([1, 2, 2, 3, 3, 4, 4]))]
            if elements(shape).max() <= MOST_ELEMENTS // 2:
                return self.new_input(shape)

    def node(self, op, *inputs, **attributes):
        name = f"{self.prefix}{op}{len(self.nodes)}"
        names = [x.name if isinstance(x, Tensor) else x for x in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def add(self, op, inputs, shape, rounds=False, dtype=None, **attributes):
        is_exact = not rounds and all(x.is_exact for x in inputs if isinstance(x, Tensor))
        name = self.node(op, *inputs, **attributes)
        self.tensors.append(Tensor(name, shape, np.dtype(dtype or inputs[0].dtype), is_exact))
        return self.tensors[-1]

    def size(self, x, axis):
        return self.node("Shape", x, start=axis, end=axis + 1)

    @step(6, floats=True)
    def unary(self, x):
        # A sine would turn the last bit of a large sum into the leading digits of its result.
        wave = "Sin" if x.is_exact else "Atan"
        op = self.pick(["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", wave, "Softplus"])
        self.add(op, [x], x.shape, rounds=op not in ("Relu", "Neg", "Abs"))

    @step(3, exact=True)
    def cast(self, x):
        dtype = np.dtype(self.pick(OTHER_TYPES) if x.dtype == FLOAT else FLOAT)
        if x.dtype == FLOAT:
            x = self.add("Mul", [x, self.constant(5, FLOAT)], x.shape)
        self.add("Cast", [x], x.shape, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def partner(self, x):
        """A tensor that broadcasts with `x`, in some calls or in all, and their common shape."""

        def joint(other):
            a, b = ([fixed(1)] * (max(x.rank, other.rank) - y.rank) + y.shape for y in (x, other))
            if all(((p == q) | (p == 1) | (q == 1)).all() for p, q in zip(a, b, strict=True)):
                return [np.where(p == 1, q, p) for p, q in zip(a, b, strict=True)]
            return None

        fits = [y for y in self.tensors if y is not x and y.dtype == x.dtype and joint(y)]
        if fits and self.chance(0.6):
            other = self.pick(fits)
        elif x.dtype != FLOAT:
            other = x
        elif self.chance(0.5):
            sizes = [self.pick([1, size[0]]) if is_fixed(size) else 1 for size in x.shape]
            other = Tensor(self.weight(*sizes), [*map(fixed, sizes)])
        else:
            sizes = [size if name_of(size) and self.chance(0.7) else fixed(1) for size in x.shape]
            other = self.new_input(sizes[self.axis(x) :])
        return other, joint(other)

    @step(12)
    def binary(self, x):
        other, shape = self.partner(x)
        self.add(self.pick(["Add", "Sub", "Mul", "Max", "Min"]), [x, other], shape)

    @step(2, exact=True)
    def where(self, x):
        other, shape = self.partner(x)
        is_large = self.node("Greater", x, self.constant(0, x.dtype))
        self.add("Where", [is_large, x, other], shape, dtype=x.dtype)

    @step(2, floats=True)
    def add_positions(self, x):
        count = self.node("Squeeze", self.size(x, x.rank - 1))
        positions = self.node("Range", self.constant(0), count, self.constant(1))
        self.add("Add", [x, self.node("Cast", positions, to=TensorProto.FLOAT)], x.shape)

    @step(6, floats=True)
    def reduce(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        is_empty = elements([x.shape[axis] for axis in axes]).min() == 0
        op = "ReduceSum" if is_empty else self.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
        keeps = self.chance(0.7)
        shape = x.shape
        for axis in reversed(axes):
            shape = replaced(shape, axis, *[fixed(1)] * keeps)
        rounds = op in ("ReduceSum", "ReduceMean")
        total = self.add(op, [x, self.constant(axes)], shape, rounds, keepdims=keeps)
        if keeps and self.chance(0.6):
            self.add("Add", [x, total], x.shape)

    @step(3, floats=True)
    def normalize(self, x):
        op = self.pick(["Softmax", "LogSoftmax", "LayerNormalization"])
        if op == "LayerNormalization":
            inputs, attributes = [x, self.weight(1)], {"epsilon": 0.1}
        else:
            inputs, attributes = [x], {}
        self.add(op, inputs, x.shape, rounds=True, axis=self.axis(x), **attributes)

    @step(1, floats=True)
    def running_sum(self, x):
        form = {"exclusive": self.chance(0.5), "reverse": self.chance(0.5)}
        self.add("CumSum", [x, self.constant(self.axis(x))], x.shape, rounds=True, **form)

    @step(2, exact=True)
    def best(self, x):
        axis = self.axis(x)
        if (count := min(x.shape[axis].min(), 3)) == 0:
            return
        if self.chance(0.7):
            shape = replaced(x.shape, axis, fixed(1))
            self.add(self.pick(["ArgMax", "ArgMin"]), [x], shape, dtype=np.int64, axis=axis)
        else:
            shape = replaced(x.shape, axis, fixed(count))
            top = self.add("TopK", [x, self.constant([count])], shape, axis=axis)
            self.nodes[-1].output.append(f"{top.name}_places")

    @step(7, ranks=range(2, 6))
    def transpose(self, x):
        order = self.random.permutation(x.rank).tolist()
        self.add("Transpose", [x], [x.shape[axis] for axis in order], perm=order)

    @step(7)
    def reshape(self, x):
        """Cuts the sizes into factors, and joins those in another order."""
        factors = []
        for axis, size in enumerate(x.shape):
            divisor = self.pick([d for d in (1, 2, 3, 4) if (size % d == 0).all()])
            if divisor == 1:
                factors.append((size, self.size(x, axis)))
            else:
                factor = self.constant([divisor])
                rest = self.node("Div", self.size(x, axis), factor)
                factors += [(fixed(divisor), factor), (size // divisor, rest)]
        if self.chance(0.5):
            factors = [factors[k] for k in self.random.permutation(len(factors))]
        shape, names = [], []
        for size, name in factors:
            joins = bool(shape) and self.chance(0.4)
            shape.append(shape.pop() * size if joins else size)
            names.append(self.node("Mul", names.pop(), name) if joins else name)
        self.add("Reshape", [x, self.node("Concat", *names, axis=0)], shape, allowzero=1)

    @step(6)
    def slice(self, x):
        axis, stride = self.axis(x), self.pick([1, 1, 1, 2, 3, -1, -2])
        start, end = self.pick([0, 1, 2, 4, -3]), self.pick([2, 5, -1, 1000, 1000])
        if stride < 0:
            start, end = self.pick([-1, 3, 1000]), self.pick([-1000, -1000, 0])
        size = np.array([len(range(length)[start:end:stride]) for length in x.shape[axis]])
        if size.any():
            bounds = [self.constant([value]) for value in (start, end, axis, stride)]
            self.add("Slice", [x, *bounds], replaced(x.shape, axis, size))

    @step(2)
    def gather(self, x):
        axis = self.axis(x)
        if (least := x.shape[axis].min()) > 0:
            places = self.random.integers(-least, least, self.pick([(), (), (3,), (2, 2)]))
            shape = replaced(x.shape, axis, *map(fixed, places.shape))
            self.add("Gather", [x, self.constant(places)], shape, axis=axis)

    @step(6)
    def concat(self, x):
        axis = self.axis(x)

        def fits(y):
            others = (replaced(z.shape, axis) for z in (x, y))
            return (y.rank, y.dtype) == (x.rank, x.dtype) and np.array_equal(*others)

        is_wide = self.chance(0.1) and elements(x.shape).max() < MOST_ELEMENTS // 10
        candidates = [*filter(fits, self.tensors)]
        parts = [self.pick(candidates) for _ in range(20 if is_wide else self.pick([1, 1, 2]))]
        parts.insert(self.random.integers(len(parts) + 1), x)
        size = sum(part.shape[axis] for part in parts)
        self.add("Concat", parts, replaced(x.shape, axis, size), axis=axis)

    @step(4)
    def pad(self, x):
        mode = self.pick(["constant", "reflect", "edge", "wrap"])
        pads = np.zeros((2, x.rank), np.int64)
        for axis in {self.axis(x), self.axis(x)}:
            most = 3 if mode == "constant" else min(x.shape[axis].min() - (mode == "reflect"), 3)
            pads[:, axis] = self.random.integers(0, max(most, 0) + 1, 2)
        shape = [size + extra for size, extra in zip(x.shape, pads.sum(0), strict=True)]
        self.add("Pad", [x, self.constant(pads.ravel())], shape, mode=mode)

    @step(2, ranks=range(1, 5))
    def repeat(self, x):
        if self.chance(0.5):
            counts = [self.pick([1, 1, 2, 3]) for _ in x.shape]
            shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
            self.add("Tile", [x, self.constant(counts)], shape)
        else:
            axis = self.axis(x)
            sizes = self.node("Concat", self.size(x, axis), self.constant([1] * x.rank), axis=0)
            self.add("Expand", [x, sizes], [x.shape[axis], *x.shape])

    @step(1, ranks=range(2, 6))
    def triangle(self, x):
        diagonal = self.constant(self.pick([-1, 0, 2]))
        self.add("Trilu", [x, diagonal], x.shape, upper=self.chance(0.5))

    @step(2, floats=True)
    def resize(self, x):
        scales = np.ones(x.rank)
        scales[[self.axis(x), self.axis(x)]] = self.pick([0.5, 1.5, 2, 2, 3])
        shape = [(size * by).astype(int) for size, by in zip(x.shape, scales, strict=True)]
        mode = self.pick(["nearest", "nearest", "linear", "cubic"])
        inputs = [x, "", self.constant(scales, FLOAT)]
        self.add("Resize", inputs, shape, rounds=mode != "nearest", mode=mode)

    def window(self, x):
        """Attributes and the sizes of the result's image, or None if the image is too small."""
        count = x.rank - 2
        taps = [self.pick([1, 2, 3, 3, 5]) for _ in range(count)]
        strides = [self.pick([1, 1, 2]) for _ in range(count)]
        pads = [int(self.random.integers(side)) for side in taps * 2]
        travels = [x.shape[2 + k] + pads[k] + pads[count + k] - taps[k] for k in range(count)]
        if np.min(travels) < 0 or np.min(x.shape[2:]) == 0:
            return None
        image = [travel // stride + 1 for travel, stride in zip(travels, strides, strict=True)]
        return {"kernel_shape": taps, "strides": strides, "pads": pads}, image

    @step(4, ranks=[3, 4], floats=True)
    def pool(self, x):
        if window := self.window(x):
            op = self.pick(["MaxPool", "AveragePool"])
            self.add(op, [x], x.shape[:2] + window[1], rounds=op != "MaxPool", **window[0])

    @step(3, ranks=[3, 4], floats=True)
    def convolve(self, x):
        if is_fixed(x.shape[1]) and (window := self.window(x)):
            (attributes, image), channels = window, int(x.shape[1][0])
            groups = self.pick([1, channels])
            filters = self.pick([5, 16]) if groups == 1 else groups
            weights = self.weight(filters, channels // groups, *attributes["kernel_shape"])
            inputs, shape = [x, weights, self.weight(filters)], [x.shape[0], fixed(filters), *image]
            self.add("Conv", inputs, shape, rounds=True, group=groups, **attributes)

    @step(1, ranks=[2, 3, 4], floats=True)
    def multiply(self, x):
        if is_fixed(x.shape[-1]):
            columns = fixed(self.pick([1, 4, 7, 18]))
            other = self.weight(x.shape[-1][0], columns[0])
        else:
            columns = x.shape[-2]
            other = self.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        self.add("MatMul", [x, other], [*x.shape[:-1], columns], rounds=True)


def model_of(graphs):
    """One model of several graphs, as a compile has a cost of its own."""

    def joined(field):
        return [item for graph in graphs for item in getattr(graph, field)]

    inputs = [
        helper.make_tensor_value_info(x.name, TensorProto.FLOAT, [*map(name_of, x.shape)])
        for x in joined("inputs")
    ]
    outputs = [helper.make_empty_tensor_value_info(x.name) for x in joined("outputs")]
    graph = helper.make_graph(joined("nodes"), "random", inputs, outputs, joined("weights"))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
