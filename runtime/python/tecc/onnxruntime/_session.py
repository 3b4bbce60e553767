"""ONNX Runtime's session, over the libraries that tecc compiles for it."""

import copy
import functools
import json
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import tecc
from tecc.onnxruntime import _errors
from tecc.onnxruntime._binding import IOBinding, OrtValue, unwrapped
from tecc.onnxruntime._description import Declaration, ModelMetadata, NodeArg
from tecc.onnxruntime._feeds import as_tensors, has_labels, shape_of, variant_for, with_labels
from tecc.onnxruntime._libraries import Source, Variant, flags_to_try
from tecc.onnxruntime._options import RunOptions, SessionOptions
from tecc.onnxruntime._providers import CPU, ProviderOptions, Providers, usable_providers

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_MOST_THREADS = 1024
_MOST_VARIANTS_LOADED = 16
# By the status of the C API.
_ERRORS = dict.fromkeys((1, 2, 3, 4), _errors.InvalidArgument) | dict.fromkeys(
    (6, 7, 8), _errors.EPFail
)
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def _as_session_error(error: tecc.RunError) -> Exception:
    return _ERRORS.get(error.status, _errors.RuntimeException)(str(error))


def _load(source: Source, target: str, options: Mapping[str, Any], variant: str) -> tecc.Model:
    """`variant` is JSON, so that a cache can hash it."""
    problems = []
    for flags in flags_to_try(target, options.get("device", 0)):
        try:
            model = source.load(Variant(**json.loads(variant)), flags, options)
            model.check_hardware()
        except (tecc.CompileError, tecc.RunError) as error:
            problems.append(error)
        else:
            return model
    raise _errors.Fail(f"tecc cannot run {source.name}: {problems[0]}")


class InferenceSession:
    """Compiles its model when it is created, unless that needs a run's inputs."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected a path or bytes, got {type(path_or_bytes).__name__}")
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._falls_back = int(kwargs.get("enable_fallback", 1)) == 1
        is_bytes = isinstance(path_or_bytes, bytes)
        # Programs read these two of ONNX Runtime's session.
        self._model_bytes = path_or_bytes if is_bytes else None
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._source = Source(
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute(),
            Path(self._options.entries.get(_DATA_FOLDER, "")).absolute(),
        )
        self._description = description = self._source.description
        self._usual = Variant(self._fixed_shapes())
        self._positions = {each.name: k for k, each in enumerate(description.outputs)}
        self._has_labels = any(map(has_labels, description.outputs))
        self.set_providers(providers, provider_options)
        self._write_optimized_model()

    def _fixed_shapes(self) -> dict[str, Any]:
        by_name, by_denotation = self._options.sizes_by_name, self._options.sizes_by_denotation
        shapes = {}
        for each in self._description.inputs:
            dims = [
                dim
                if isinstance(dim, int)
                else by_name.get(dim or "", by_denotation.get(role, dim))
                for dim, role in zip(each.dims or [], each.denotations, strict=True)
            ]
            if dims != (each.dims or []):
                shapes[each.name] = each.dims = dims
        return shapes

    def _write_optimized_model(self) -> None:
        """The program may load that file later, and the model itself is as good for tecc."""
        if not (path := self._options.optimized_model_filepath):
            return
        if self._description.external_files:
            raise _errors.NotImplemented("tecc writes no optimized model that has external data")
        model = self._source.model
        if isinstance(model, bytes) or not (Path(path).exists() and model.samefile(path)):
            Path(path).write_bytes(model if isinstance(model, bytes) else model.read_bytes())

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        usable = usable_providers(providers, provider_options)
        for name, options in list(usable.items()):
            try:
                self._use(name, options)
                break
            except _errors.Fail as error:
                if name == CPU or not self._falls_back:
                    raise
                warnings.warn(f"{name} gives way to the next provider: {error}", stacklevel=3)
                del usable[name]
        self._providers = usable

    def _use(self, provider: str, provider_options: Mapping[str, str]) -> None:
        threads = min(max(self._options.intra_op_num_threads, 0), _MOST_THREADS) or None
        device = int(provider_options.get("device_id", 0))
        target, options = (
            ("cpu", {"threads": threads}) if provider == CPU else ("cuda", {"device": device})
        )
        load = functools.lru_cache(_MOST_VARIANTS_LOADED)(
            functools.partial(_load, self._source, target, options)
        )
        inputs, axes = self._description.inputs, self._description.axes
        needs_a_run = any(
            each.name in axes or (each.dtype and each.dims is None) for each in inputs
        )
        self._model = None if needs_a_run else load(json.dumps(asdict(self._usual)))
        self._load = load
        self._as_scalars: set[str] = set()  # the variants that could not be compiled

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise _errors.Fail("the run options say to terminate")
        try:
            results = self._run(input_feed, None)
        except tecc.RunError as error:
            raise _as_session_error(error) from None
        return self._select(results, output_names) if output_names else results

    def _select(self, results: list[Any], names: Sequence[str]) -> list[Any]:
        try:
            return [results[self._positions[name]] for name in names]
        except KeyError as name:
            message = f"there is no output {name}; the outputs are {list(self._positions)}"
            raise _errors.InvalidArgument(message) from None

    def _run(self, feed: Mapping[str, Any], out: Mapping[str, Any] | None) -> list[Any]:
        model = self._model
        results = model._run_arrays(feed, out) if model is not None else None
        if results is None:
            tensors = as_tensors({k: unwrapped(v) for k, v in feed.items()}, self._description)
            model = self._model_for(tensors)
            results = model._run({info.name: tensors[info.name] for info in model.inputs}, out)
        if self._has_labels and model is not None:
            return list(map(with_labels, results, self._description.outputs, model.outputs))
        return results

    def _model_for(self, tensors: dict[str, Any]) -> tecc.Model:
        """May reshape the tensors, to suit the model that it gives."""
        variant = variant_for(tensors, self._description, self._usual)
        if variant == self._usual and self._model is not None:
            return self._model
        key = json.dumps(vars(variant))
        scalars = [each.name for each in self._description.inputs if each.dims == []]
        if key not in self._as_scalars:
            try:
                return self._load(key)
            except _errors.Fail:
                if all(shape_of(tensors[name]) != (1,) for name in scalars):
                    raise
                self._as_scalars.add(key)
        # A machine with no compiler still has the library that takes them as scalars.
        for name in scalars:
            if shape_of(tensors[name]) == (1,):
                tensors[name] = np.reshape(tensors[name], ())
        return self._model_for(tensors)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except (tecc.Error, ValueError) as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names = list(iobinding.buffers)
        self._select(self._description.outputs, names)
        out = {name: buffer for name, buffer in iobinding.buffers.items() if buffer is not None}
        try:
            iobinding.results = self._select(self._run(iobinding.inputs, out), names)
        except tecc.RunError as error:
            raise _as_session_error(error) from None

    def get_inputs(self) -> list[NodeArg]:
        return [each.as_node_arg() for each in self._description.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [each.as_node_arg() for each in self._description.overridable]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe_output(*pair) for pair in enumerate(self._description.outputs)]

    def _describe_output(self, position: int, declared: Declaration) -> NodeArg:
        """What the file leaves out, the library knows."""
        argument = declared.as_node_arg()
        if self._model is None or declared.dims is not None or has_labels(declared):
            return argument
        info = self._model.outputs[position]
        named = {dim for each in self._description.inputs for dim in each.dims or ()}
        argument.type = f"tensor({_ONNX_NAMES.get(info.dtype, info.dtype.replace('_', ''))})"
        argument.shape = [d if isinstance(d, int) or d in named else None for d in info.shape]
        return argument

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._description.metadata)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        self._falls_back = False

    def enable_fallback(self) -> None:
        self._falls_back = True

    def end_profiling(self) -> str:
        """No profile is written: `tecc-run --profile` gives one."""
        return ""
