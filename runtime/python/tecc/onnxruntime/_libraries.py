"""A session's model, and the libraries that are compiled from it."""

import functools
import hashlib
import itertools
import json
import os
import platform
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import tecc
from tecc._compiler import model_file, run_compiler
from tecc._gpus import architecture_of
from tecc.onnxruntime._cache import cached, digest_of, key_of
from tecc.onnxruntime._description import Description, Dims, describe
from tecc.onnxruntime._errors import Fail, InvalidProtobuf, NoSuchFile

# Unlike the rest of Linux's list, these do not change with its version or the microcode's.
_INSTRUCTION_SETS = re.compile(r"\b(?:s+e|avx|amx|bmi|fma|f16c|abm|movbe|popcnt|asimd)\w*")


@dataclass
class Variant:
    """How a library's inputs differ from those that the file declares."""

    shapes: dict[str, Dims] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)  # as nested lists


@functools.cache
def _compiler_version() -> list[str]:
    """Two builds may have one number."""
    prefix = tecc.installation_prefix()
    parts = [prefix / "bin/tecc-compile", prefix / "lib/tecc/libtecc_runtime.a"]
    parts += sorted(prefix.glob("share/tecc/runtime/kernel/*.h"))
    return [tecc.__version__, *(digest_of(part) for part in parts if part.exists())]


@functools.cache
def _instruction_sets() -> list[str]:
    with Path("/proc/cpuinfo").open() as lines:
        first = itertools.takewhile(str.strip, lines)
        listed = " ".join(line for line in first if line.startswith(("flags", "Features")))
    return sorted(_INSTRUCTION_SETS.findall(listed))


def _files_named_by(flags: list[str]) -> list[str]:
    """Such as a plugin or a tuning file, whose contents decide the library too."""
    readers = ("--plugin", "--tuning-file", "--config")
    words = [word for flag in flags for word in flag.split("=", 1)]
    paths = [Path(word).expanduser() for flag, word in itertools.pairwise(words) if flag in readers]
    return [digest_of(path) for path in paths if path.is_file()]


def _apply(variant: Variant, model: Any) -> None:
    import onnx

    graph = model.graph
    replaced = {*variant.overrides, *variant.constants}
    for tensors in (graph.initializer, graph.sparse_initializer):
        for index in reversed(range(len(tensors))):
            if getattr(tensors[index], "values", tensors[index]).name in replaced:
                del tensors[index]
    for value in graph.input:
        code = value.type.tensor_type.elem_type
        if value.name in variant.shapes:
            value.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(code, variant.shapes[value.name])
            )
        if value.name in variant.constants:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            constant = np.array(variant.constants[value.name], dtype)
            graph.initializer.append(onnx.numpy_helper.from_array(constant, value.name))


class Source:
    """A model's file or bytes. `data_folder` is where the external data of bytes lies."""

    def __init__(self, model: Path | bytes, data_folder: Path) -> None:
        if isinstance(model, Path) and not model.is_file():
            raise NoSuchFile(f"there is no model at {model}")
        self.model = model
        self.name = model.name if isinstance(model, Path) else "a model"
        self._folder = model.parent if isinstance(model, Path) else data_folder
        self._own_digest = self._digest_own_bytes()
        self.description = cached(
            key_of("description", _compiler_version(), self._own_digest),
            self._write_description,
            lambda entry: Description.from_json(json.loads((entry / "model.json").read_text())),
        )
        self._data_digests = self._digest_external_data()

    def _digest_own_bytes(self) -> str:
        if isinstance(self.model, Path):
            return digest_of(self.model) if self.model.is_file() else ""
        return hashlib.sha256(self.model).hexdigest()

    def _digest_external_data(self) -> list[str]:
        """The compiler says what is wrong with a file that is missing or lies elsewhere."""
        paths = [self._folder / name for name in self.description.external_files]
        return [digest_of(path) if path.is_file() else "" for path in paths]

    def _check_unchanged(self, is_same: bool) -> None:
        """Or else an entry would hold one model under the digest of another."""
        if not is_same:
            raise Fail(f"the files of {self.name} have changed since its session was created")

    def _parse(self) -> Any:
        import onnx
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

        serialized = self.model.read_bytes() if isinstance(self.model, Path) else self.model
        try:
            model = onnx.ModelProto.FromString(serialized)
        except DecodeError:
            model = None
        if model is None or not model.HasField("graph"):
            raise InvalidProtobuf(
                f"{self.name} is truncated or corrupt, or is not in ONNX's format"
            )
        return model

    def _write_description(self, entry: Path) -> None:
        (entry / "model.json").write_text(json.dumps(asdict(describe(self._parse()))))
        self._check_unchanged(self._digest_own_bytes() == self._own_digest)

    def _compile(self, variant: Variant, flags: list[str], entry: Path) -> None:
        self._check_unchanged(self._digest_own_bytes() == self._own_digest)
        is_watched = sys.stderr is not None and sys.stderr.isatty()
        if is_watched:
            print(f"tecc: compiling {self.name}, once", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=entry) as scratch:
            path = str(self.model) if isinstance(self.model, Path) else ""
            if variant != Variant() or not path:
                model = self._parse()
                _apply(variant, model)
                path = model_file(model, Path(scratch, "source"), self._folder)
                del model
            run_compiler([path, "-o", entry / "model.so", *flags], is_watched)
        digests = self._digest_own_bytes(), self._digest_external_data()
        self._check_unchanged(digests == (self._own_digest, self._data_digests))

    def load(self, variant: Variant, flags: list[str], options: Mapping[str, Any]) -> tecc.Model:
        """`options` are those of `tecc.load`."""
        names_arch = any(flag.partition("=")[0] == "--arch" for flag in flags)
        hardware = [platform.machine(), [] if names_arch else _instruction_sets()]
        model = [self._own_digest, self._data_digests, asdict(variant)]
        return cached(
            key_of("library", _compiler_version(), model, flags, _files_named_by(flags), hardware),
            functools.partial(self._compile, variant, flags),
            lambda entry: tecc.load(entry / "model.so", **options),
        )


def flags_to_try(target: str, device: int) -> list[list[str]]:
    """A GPU that is newer than tecc gets the default library, whose PTX it can compile."""
    flags = ["--target", target, *shlex.split(os.environ.get(f"TECC_{target.upper()}_FLAGS", ""))]
    arch = architecture_of(device) if target == "cuda" else None
    if arch is None or any(flag.partition("=")[0] == "--arch" for flag in flags):
        return [flags]
    return [[*flags, "--arch", arch], flags]
