"""Runs tecc-compile."""

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from tecc._errors import CompileError, Error
from tecc._model import Model, StrPath, load
from tecc._programs import compiler_environment, program

_REFUSALS = (1, 2)  # exit statuses: a bad model, and bad usage


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def compile(
    model: StrPath | ModelProto,
    output: StrPath | None = None,
    *,
    target: Literal["cpu", "cuda"],
    precision: Literal["fp32", "tf32", "fp16", "bf16"] | None = None,
    arch: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    plugins: Sequence[StrPath] = (),
    flags: Sequence[StrPath] = (),
) -> Model:
    """Compiles an ONNX file or an `onnx.ModelProto` into the library `output`, and loads that.

    With no `output`, the library is a temporary file that lasts as long as the result. The options
    are tecc-compile's flags, and `flags` passes any others, as in `["--max-fusion-depth", "1"]`.
    """
    if isinstance(plugins, str) or isinstance(flags, str):
        raise TypeError("plugins and flags are lists, not strings")
    options = [("--target", target), ("--precision", precision), ("--arch", arch)]
    options += [("--plugin", _argument(plugin)) for plugin in plugins]
    for name, shape in (input_shapes or {}).items():
        options.append(("--input-shape", f"{name}={'x'.join(map(str, shape))}"))
    for name, size in (dims or {}).items():
        bounds = size if isinstance(size, Sequence) else [size]
        options.append(("--dim", f"{name}={':'.join(map(str, bounds))}"))
    # Joined to its flag, a name that starts with a dash is not taken for another flag.
    arguments = [f"{flag}={value}" for flag, value in options if value is not None]

    scratch = Path(tempfile.mkdtemp(prefix="tecc-"))
    try:
        library = scratch / "model.so" if output is None else output
        _run_compiler([_model_file(model, scratch), "-o", _argument(library), *arguments, *flags])
        loaded = load(library)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    if output is None:
        (scratch / "model.onnx").unlink(missing_ok=True)
        weakref.finalize(loaded, _remove_if_own, scratch, os.getpid())
    else:
        shutil.rmtree(scratch)
    return loaded


def _argument(path: StrPath) -> str:
    return str(Path(path).absolute())


def _model_file(model: StrPath | ModelProto, scratch: Path) -> str:
    if isinstance(model, str | os.PathLike):
        return _argument(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"the model must be a path or a ModelProto, not {type(model).__name__}")
    (scratch / "model.onnx").write_bytes(model.SerializeToString())
    return _argument(scratch / "model.onnx")


def _remove_if_own(folder: Path, owner_id: int) -> None:
    if os.getpid() == owner_id:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _run_compiler(arguments: Sequence[StrPath]) -> None:
    compiler = program("tecc-compile")
    if not compiler.exists():
        raise Error(f"the compiler {compiler} is missing")
    with subprocess.Popen(
        [compiler, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=compiler_environment(),
    ) as process:
        try:
            message = process.communicate()[1].decode(errors="replace").strip()
        except BaseException:
            # Killing it, as subprocess.run would, leaves it no chance to remove its files.
            process.terminate()
            process.wait()
            raise
    if process.returncode in _REFUSALS:
        raise CompileError(message.removeprefix("tecc-compile: error: "))
    if process.returncode != 0:
        raise Error(f"tecc-compile ended with status {process.returncode}: {message}")
