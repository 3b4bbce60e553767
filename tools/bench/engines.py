"""tecc and its peers behind one interface. Each is imported only in the process that runs it."""

import importlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from tools.bench.workload import Arrays, Workload

type Call = Callable[[Arrays], Any]
"""Gives a sequence of the outputs, each of which `numpy.asarray` can read."""

BF16_TOLERANCE = 5e-2


@dataclass(frozen=True)
class Engine:
    title: str
    module: str
    distribution: str | None
    load: Callable[[Any, Path, int], Call]
    """Takes the imported module, the model or what `compile` wrote, and the threads."""
    compile: Callable[[Workload, Path], None] | None = None
    least_tolerance: float = 0.0

    def import_module(self) -> Any:
        return importlib.import_module(self.module)

    def version(self) -> str:
        if self.distribution is None:
            return str(self.import_module().__version__)
        return importlib.metadata.version(self.distribution)


def compile_tecc(*flags: str) -> Callable[[Workload, Path], None]:
    def run(workload: Workload, output: Path) -> None:
        import tecc

        tecc.compile(workload.model, output, target="cpu", flags=["--cache=off", *flags])

    return run


def compile_tuned(workload: Workload, output: Path) -> None:
    graph = onnx.load(workload.model, load_external_data=False).graph
    sizes = {
        dim.dim_param: size
        for entry, array in zip(graph.input, workload.inputs(), strict=False)
        for dim, size in zip(entry.type.tensor_type.shape.dim, array.shape, strict=True)
        if dim.dim_param
    }
    output.with_suffix(".tuning.json").unlink(missing_ok=True)
    flags = [f"--tune-dim={name}={size}" for name, size in sizes.items()]
    compile_tecc("--tune", *flags)(workload, output)


def load_tecc(tecc: Any, library: Path, threads: int) -> Call:
    model = tecc.load(library, threads=threads)
    names = [entry.name for entry in model.inputs]
    outputs: dict[str, Any] = {}

    def call(inputs: Arrays) -> Any:
        outputs.update(model.run(dict(zip(names, inputs, strict=True)), out=outputs))
        return list(outputs.values())

    return call


def load_onnxruntime(onnxruntime: Any, model: Path, threads: int) -> Call:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def load_openvino(openvino: Any, model: Path, threads: int, precision: str = "f32") -> Call:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def compile_tvm(workload: Workload, output: Path) -> None:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    processor = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": processor, "num-cores": os.cpu_count()})
    with tempfile.TemporaryDirectory() as scratch:
        workload.write_simplified(Path(scratch, "model.onnx"))
        module = from_onnx(onnx.load(Path(scratch, "model.onnx")))
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    with target:
        module = tvm.relax.get_pipeline("zero")(module)
    tvm.compile(module, target).export_library(str(output))


def load_tvm(tvm: Any, library: Path, threads: int) -> Call:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(library)), tvm.cpu())["main"]

    def call(inputs: Arrays) -> Any:
        result = main(*map(tvm.runtime.tensor, inputs))
        return [tensor.numpy() for tensor in ([result] if hasattr(result, "numpy") else result)]

    return call


def compile_iree(workload: Workload, output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        fixed, imported = Path(scratch, "model.onnx"), Path(scratch, "model.mlir")
        workload.write_simplified(fixed)
        programs = Path(sys.executable).parent
        subprocess.run([programs / "iree-import-onnx", fixed, "-o", imported], check=True)
        flags = [
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            "--iree-llvmcpu-target-cpu=host",
            "--iree-opt-level=O2",
            "--iree-opt-data-tiling",
            # Its defaults refuse the kernels that it makes for long sequences.
            "--iree-llvmcpu-stack-allocation-limit=1048576",
            "--iree-llvmcpu-fail-on-large-vector=false",
        ]
        subprocess.run([programs / "iree-compile", imported, *flags, "-o", output], check=True)


def load_iree(runtime: Any, module: Path, threads: int) -> Call:
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    main = runtime.load_vm_flatbuffer_file(str(module), driver="local-task")["main"]

    def call(inputs: Arrays) -> Any:
        result = main(*inputs)
        return result if isinstance(result, tuple | list) else [result]

    return call


ENGINES = {
    "tecc": Engine("tecc", "tecc", None, load_tecc, compile_tecc()),
    "tuned": Engine("tecc, tuned", "tecc", None, load_tecc, compile_tuned),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", "onnxruntime", load_onnxruntime),
    "openvino": Engine("OpenVINO", "openvino", "openvino", load_openvino),
    "tecc_bf16": Engine(
        "tecc, bf16", "tecc", None, load_tecc, compile_tecc("--precision=bf16"), BF16_TOLERANCE
    ),
    "openvino_bf16": Engine(
        "OpenVINO, bf16",
        "openvino",
        "openvino",
        partial(load_openvino, precision="bf16"),
        least_tolerance=BF16_TOLERANCE,
    ),
    "tvm": Engine("TVM", "tvm", "apache-tvm", load_tvm, compile_tvm),
    "iree": Engine("IREE", "iree.runtime", "iree-base-runtime", load_iree, compile_iree),
}


def is_peer(name: str) -> bool:
    return ENGINES[name].module != "tecc"
