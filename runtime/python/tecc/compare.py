"""Names the first node at which tecc and ONNX Runtime part, and says whether it is ill-conditioned.

python -m tecc.compare model.onnx inputs.npz
"""

import argparse
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tecc
import tecc.onnxruntime

Values: TypeAlias = dict[str, Any]

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial")
# A node is ill-conditioned if it makes a difference in its inputs so many times as large.
_LEAST_AMPLIFICATION = 10


def relative_error(actual: Any, expected: Any) -> float:
    """In the L2 norm. Infinite where shapes, integers, infinities or NaNs differ."""
    if isinstance(expected, list):  # of a classifier's dicts
        actual, expected = (
            [row[k] for row in rows for k in sorted(row)] for rows in (actual, expected)
        )
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    scale = max(np.linalg.norm(expected), np.linalg.norm(actual))
    return float(np.linalg.norm(actual - expected) / scale) if scale else 0.0


def names_read_by(node: onnx.NodeProto) -> Iterator[str]:
    """With the names inside its subgraphs, among which are those that they capture."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from names_read_by(inner)


def nodes_behind(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Those that the outputs depend on, each after those that it reads."""
    writers = {name: k for k, node in enumerate(graph.node) for name in node.output if name}
    sources: dict[int, set[int]] = {}
    pending = [writers[name] for name in outputs if name in writers]
    while pending:
        if (k := pending.pop()) not in sources:
            sources[k] = {writers[name] for name in names_read_by(graph.node[k]) if name in writers}
            pending += sources[k]
    is_in_order = all(source < k for k, found in sources.items() for source in found)
    order = sorted(sources) if is_in_order else TopologicalSorter(sources).static_order()
    return [graph.node[k] for k in order]


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _nudged(value: Any) -> Any:
    """Each element moves by about one rounding of the tensor's typical one."""
    if not _is_numeric(value) or value.dtype.kind != "f" or not np.isfinite(value).any():
        return value
    step = np.finfo(value.dtype).eps * np.abs(value[np.isfinite(value)]).mean(dtype=np.float64)
    signs = np.random.default_rng(0).choice([-1, 1], value.shape)
    return np.asarray(value + step * signs, value.dtype)


@dataclass
class Comparison:
    model: onnx.ModelProto
    folder: Path
    target: str
    tolerance: float | None

    def _run(self, engine: Any, provider: str, model: onnx.ModelProto, inputs: Values) -> Values:
        options = engine.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.folder)
        )
        serialized = model.SerializeToString()
        session = engine.InferenceSession(serialized, options, [provider], enable_fallback=0)
        if provider not in session.get_providers():
            raise tecc.Error("there is no GPU: with none, put 'tecc-sim --' before the command")
        names = [output.name for output in model.graph.output]
        return dict(zip(names, session.run(None, inputs), strict=True))

    def on_tecc(self, model: onnx.ModelProto, inputs: Values) -> Values:
        return self._run(tecc.onnxruntime, _PROVIDERS[self.target], model, inputs)

    def on_onnx_runtime(self, model: onnx.ModelProto, inputs: Values) -> Values:
        import onnxruntime

        try:
            return self._run(onnxruntime, _PROVIDERS["cpu"], model, inputs)
        except Exception as error:  # its own have no common base
            raise tecc.Error(f"ONNX Runtime fails: {error}") from None

    def differs(self, actual: Any, expected: Any) -> bool:
        is_half = getattr(expected, "dtype", None) == np.float16
        usual = 1e-2 if is_half else 1e-4
        return relative_error(actual, expected) > (
            usual if self.tolerance is None else self.tolerance
        )

    def with_outputs(self, names: Sequence[str]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return model

    def alone(self, node: onnx.NodeProto, operands: Values, output: str) -> Any:
        """What ONNX Runtime makes of one node."""
        read = set(names_read_by(node))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in operands.items()
        ]
        weights = [w for w in self.model.graph.initializer if w.name in read - operands.keys()]
        graph = helper.make_graph(
            [node], "node", declared, [onnx.ValueInfoProto(name=output)], weights
        )
        model = helper.make_model(
            graph,
            ir_version=max(self.model.ir_version, 4),
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )
        return self.on_onnx_runtime(model, operands)[output]

    def judge(self, node: onnx.NodeProto, output: str, ours: Values, theirs: Values) -> str:
        if node.op_type.startswith(_RANDOM_OPS):
            return "It draws random numbers, and each engine has its own."
        read = [name for name in dict.fromkeys(names_read_by(node)) if name in theirs]
        if any(name not in ours for name in read):
            return "It reads a value that is no numeric tensor, so it was not judged alone."
        operands = {name: ours[name] for name in read}
        on_our_inputs = self.alone(node, operands, output)
        if self.differs(ours[output], on_our_inputs):
            error = relative_error(ours[output], on_our_inputs)
            nudged = self.alone(node, {k: _nudged(x) for k, x in operands.items()}, output)
            if _LEAST_AMPLIFICATION * relative_error(nudged, on_our_inputs) >= error:
                return (
                    "It is ill-conditioned: one rounding of its inputs changes ONNX Runtime's own "
                    "result about as much. Neither engine is wrong."
                )
            return (
                "It is well-conditioned, and on the same inputs the results differ by "
                f"{error:.2g}: one of the engines is wrong here."
            )
        before = max((relative_error(ours[name], theirs[name]) for name in read), default=0.0)
        agreement = "On the same inputs both engines give the same result."
        if relative_error(ours[output], theirs[output]) >= _LEAST_AMPLIFICATION * before:
            return f"It is ill-conditioned: its inputs differ by only {before:.2g}. {agreement}"
        return (
            f"It is well-conditioned, and its inputs differ by {before:.2g} already, so rounding "
            f"has added up. {agreement} Raise --tolerance to look further."
        )

    def locate(self, outputs: Sequence[str], inputs: Values) -> Iterator[str]:
        nodes = nodes_behind(self.model.graph, outputs)
        names = [name for node in nodes for name in node.output if name]
        theirs = inputs | self.on_onnx_runtime(self.with_outputs(names), inputs)
        names = [name for name in names if _is_numeric(theirs[name])]
        ours = inputs | self.on_tecc(self.with_outputs(names), inputs)
        for node in nodes:
            for name in node.output:
                if name in ours and self.differs(ours[name], theirs[name]):
                    title = f"'{node.name}' ({node.op_type})" if node.name else node.op_type
                    yield f"They first part at the node {title}, which gives '{name}'."
                    yield from _worst_element(node, name, ours, theirs)
                    yield self.judge(node, name, ours, theirs)
                    return
        yield (
            "No node differs once each stores its result, so the cause lies in how one engine "
            "fuses them. tecc-compile --verify checks tecc's kernels as they are."
        )


def _worst_element(node: onnx.NodeProto, name: str, ours: Values, theirs: Values) -> Iterator[str]:
    actual, expected = ours[name], theirs[name]
    if actual.shape != expected.shape:
        yield f"  Its shape is {list(actual.shape)} here, and {list(expected.shape)} there."
        return
    with np.errstate(invalid="ignore"):
        gaps = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    agrees = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    place = np.unravel_index(np.argmax(np.where(agrees, -1, gaps)), gaps.shape)
    error = relative_error(actual, expected)
    yield f"  The relative error is {error:.2g}. At {list(map(int, place))}:"
    for each in dict.fromkeys([*node.input, name]):
        if each in ours and ours[each].shape == theirs[each].shape == actual.shape:
            yield f"    '{each}' is {ours[each][place]!s} here, and {theirs[each][place]!s} there"


def read_inputs(arguments: Sequence[str], graph: onnx.GraphProto) -> Values:
    constants = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in constants]
    inputs: Values = {}
    for argument in arguments:
        name, _, file = ("", "", argument) if Path(argument).exists() else argument.rpartition("=")
        is_proto = Path(file).suffix.lower() == ".pb"
        loaded = numpy_helper.to_array(onnx.load_tensor(file)) if is_proto else np.load(file)
        if isinstance(loaded, Mapping):
            inputs |= loaded
        elif name := name or next((each for each in names if each not in inputs), ""):
            inputs[name] = loaded
        else:
            raise tecc.Error(f"{file} is one input too many: the model takes {names}")
    if missing := [name for name in names if name not in inputs]:
        raise tecc.Error(f"the inputs {missing} are missing: give NAME=FILE.npy, or one .npz")
    return inputs


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tecc.compare", description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("model", type=Path)
    add("files", nargs="*", metavar="INPUT", help="an .npz, or [NAME=]FILE as .npy or .pb")
    add("-i", "--input", action="append", default=[], metavar="INPUT", help="the same")
    add("--target", choices=list(_PROVIDERS), default="cpu")
    add("--tolerance", type=float, metavar="X", help="the relative L2 error allowed [1e-4]")
    return parser.parse_intermixed_args()


def compare(options: argparse.Namespace) -> bool:
    model = onnx.load(options.model, "protobuf", load_external_data=False)
    inputs = read_inputs(options.files + options.input, model.graph)
    folder = options.model.absolute().parent
    comparison = Comparison(model, folder, options.target, options.tolerance)
    theirs, ours = comparison.on_onnx_runtime(model, inputs), comparison.on_tecc(model, inputs)
    differing = [name for name in theirs if comparison.differs(ours[name], theirs[name])]
    for name, expected in theirs.items():
        verdict = "DIFFERS" if name in differing else "agrees"
        print(
            f"'{name}' {verdict}: relative error {relative_error(ours[name], expected):.2g}",
            flush=True,
        )
    if differing:
        print(*comparison.locate(differing, inputs), sep="\n")
    return not differing


def main() -> int:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    options = _parse_arguments()
    os.environ["TECC_CACHE"] = "off"  # no other run needs these libraries
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return 0 if compare(options) else 1
    except (tecc.Error, OSError, ValueError, DecodeError, ImportError) as error:
        print(f"tecc.compare: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
