"""Exports the models, and runs them with the other engines. Only jobs' processes import torch."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .libraries import relative_error
from .workloads import Bench, Measurement, Workload

# Queues one run, and gives the tensor that it writes.
Launch: TypeAlias = Callable[[], Any]

EAGER, GRAPHS, ONNX_RUNTIME, TENSORRT = "PyTorch", "PyTorch, graphs", "ONNX Runtime", "TensorRT"


def installed_peers(is_simulated: bool) -> list[str]:
    """A rehearsal has those that can run on the host."""
    peers = [EAGER] if is_simulated else [EAGER, GRAPHS]
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        if is_simulated or "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            peers.append(ONNX_RUNTIME)
    if importlib.util.find_spec("tensorrt") and not is_simulated:
        peers.append(TENSORRT)
    return peers


@cache
def _model(bench: Bench, is_half: bool, device: str) -> Any:
    from .architectures import build_model

    model = build_model(bench.model, bench.is_small).to(device)
    return model.half() if is_half else model


def _allow_tf32(is_allowed: bool) -> None:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed


def export(bench: Bench, with_half: bool) -> Iterator[None]:
    """Writes the inputs with their fp32 output, and the model with a symbolic batch."""
    import torch

    from .architectures import example_inputs

    _allow_tf32(False)
    inputs = example_inputs(bench.model, bench.is_small, max(2, *bench.batches))
    arguments = [tensor.to(bench.torch_device) for tensor in inputs.values()]
    tensors = inputs | {"output": _model(bench, False, bench.torch_device)(*arguments).cpu()}
    np.savez(bench.data_file, **{name: tensor.numpy() for name, tensor in tensors.items()})
    for is_half in [False, True] if with_half else [False]:
        # The tracing exporter needs no package but onnx. On the host it is as it was rehearsed.
        torch.onnx.export(
            _model(bench, is_half, "cpu"),
            tuple(tensor[:2] for tensor in inputs.values()),
            str(bench.onnx_file(is_half)),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={name: {0: "batch"} for name in tensors},
            opset_version=20,
            dynamo=False,
        )
        yield None


def _as_graph(launch: Launch) -> Launch:
    import torch

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):  # libraries allocate and choose algorithms in their first calls
            launch()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = launch()

    def replay(_owner: Launch = launch) -> Any:  # the graph uses what `launch` keeps alive
        graph.replay()
        return output

    return replay


def _eager(bench: Bench, workload: Workload, inputs: dict[str, Any], _: Any) -> Launch:
    import torch

    _allow_tf32(True)
    torch.backends.cudnn.benchmark = True
    model = _model(bench, workload.precision == "fp16", bench.torch_device)
    model.to(memory_format=torch.channels_last)
    return lambda: model(*inputs.values())


def _graphs(bench: Bench, workload: Workload, inputs: dict[str, Any], output: Any) -> Launch:
    return _as_graph(_eager(bench, workload, inputs, output))


def _onnx_runtime(bench: Bench, workload: Workload, inputs: dict[str, Any], output: Any) -> Launch:
    import onnxruntime

    def open_session(provider: Any) -> Any:
        options = onnxruntime.SessionOptions()
        options.add_free_dimension_override_by_name("batch", workload.batch)
        path = bench.onnx_file(workload.precision == "fp16")
        return onnxruntime.InferenceSession(str(path), options, providers=[provider])

    provider = "CPUExecutionProvider" if bench.gpu.is_simulated else "CUDAExecutionProvider"
    try:
        session = open_session((provider, {"enable_cuda_graph": "1"}))
    except Exception:  # it takes a graph only if no node stays on the host
        session = open_session(provider)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not start")
    binding = session.io_binding()
    for name, tensor in (inputs | {"output": output}).items():
        bind = binding.bind_output if name == "output" else binding.bind_input
        element = np.float32 if tensor.is_floating_point() else np.int64
        bind(name, bench.torch_device, 0, element, tuple(tensor.shape), tensor.data_ptr())

    def launch() -> Any:
        session.run_with_iobinding(binding)
        return output

    return launch


def _tensorrt(bench: Bench, workload: Workload, inputs: dict[str, Any], output: Any) -> Launch:
    import tensorrt as trt  # type: ignore[import-not-found]
    import torch

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    # The file's types decide the precision, and fp32 means tf32 by default.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(bench.onnx_file(workload.precision == "fp16"))):
        raise RuntimeError(str(parser.get_error(0)))
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    for name, tensor in inputs.items():
        shapes.set_shape(name, *[tuple(tensor.shape)] * 3)
    config.add_optimization_profile(shapes)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("TensorRT built no engine")
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()
    for name, tensor in inputs.items():
        context.set_input_shape(name, tuple(tensor.shape))
    for name, tensor in (inputs | {"output": output}).items():
        context.set_tensor_address(name, tensor.data_ptr())

    def launch(_owners: object = (logger, runtime, engine)) -> Any:
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("TensorRT refused the run")
        return output

    return _as_graph(launch)


_PREPARE = {EAGER: _eager, GRAPHS: _graphs, ONNX_RUNTIME: _onnx_runtime, TENSORRT: _tensorrt}


def _measure_one(bench: Bench, workload: Workload, peer: str) -> Measurement:
    import torch

    arrays, expected = bench.data(workload.batch)
    inputs = {
        name: torch.from_numpy(array).to(bench.torch_device) for name, array in arrays.items()
    }
    output = torch.zeros(expected.shape, device=bench.torch_device)
    wait = torch.cpu.synchronize if bench.gpu.is_simulated else torch.cuda.synchronize
    wait()
    launch = _PREPARE[peer](bench, workload, inputs, output)
    milliseconds = bench.time(lambda: (launch(), wait()))
    return Measurement(
        workload, peer, relative_error(launch().cpu().numpy(), expected), milliseconds
    )


def measure(bench: Bench, peers: list[str]) -> Iterator[Measurement]:
    for peer in peers:
        for workload in bench.workloads:
            try:
                yield _measure_one(bench, workload, peer)
            except Exception as error:  # a peer's trouble says nothing about tecc
                yield Measurement(workload, peer, problem=f"{type(error).__name__}: {error}")
