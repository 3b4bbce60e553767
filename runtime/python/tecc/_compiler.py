"""Runs tecc-compile."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tecc._errors import CompileError, Error
from tecc._model import Model, StrPath, load
from tecc._programs import compiler_environment, program
from tecc._proto import ModelProto, save_model

_REFUSALS = (1, 2)  # exit statuses: a bad model, and bad usage
_PROGRESS_LINE = re.compile(rb"\r[^\r\n]*\x1b\[K")


def compile(
    model: StrPath | ModelProto,
    output: StrPath | None = None,
    *,
    target: Literal["cpu", "cuda"],
    precision: Literal["fp32", "tf32", "fp16", "bf16"] | None = None,
    arch: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, float] | None = None,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    state: Literal["auto"] | Mapping[str, str] | None = None,
    last: Mapping[str, int] | None = None,
    plugins: Sequence[StrPath] = (),
    flags: Sequence[StrPath] = (),
    base_dir: StrPath | None = None,
) -> Model:
    """Compiles an ONNX file or an `onnx.ModelProto` into the library `output`, and loads that.

    With no `output`, the library is a temporary file that lasts as long as the result. The options
    are tecc-compile's flags, and `flags` passes any others, as in `["--max-fusion-depth", "1"]`.
    `base_dir` is the folder of a ModelProto's external data, by default the working folder.
    """
    if isinstance(plugins, str) or isinstance(flags, str):
        raise TypeError("plugins and flags are lists, not strings")
    options = [("--target", target), ("--precision", precision), ("--arch", arch)]
    options += [("--plugin", _argument(plugin)) for plugin in plugins]
    for name, shape in (input_shapes or {}).items():
        options.append(("--input-shape", f"{name}={'x'.join(map(str, shape))}"))
    options += [("--input-value", f"{name}={v}") for name, v in (input_values or {}).items()]
    if isinstance(state, str):
        options.append(("--state", state))
    elif state:
        options += [("--state", f"{output}={fed}") for output, fed in state.items()]
    options += [("--last", f"{name}:{axis}") for name, axis in (last or {}).items()]
    for name, size in (dims or {}).items():
        bounds = size if isinstance(size, Sequence) else [size]
        options.append(("--dim", f"{name}={':'.join(map(str, bounds))}"))
    # Joined to its flag, a name that starts with a dash is not taken for another flag.
    arguments = [f"{flag}={value}" for flag, value in options if value is not None]

    scratch = Path(tempfile.mkdtemp(prefix="tecc-"))
    try:
        library = scratch / "model.so" if output is None else output
        source = model_file(model, scratch / "source", base_dir)
        run_compiler([source, "-o", _argument(library), *arguments, *flags])
        loaded = load(library)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    if output is None:
        shutil.rmtree(scratch / "source", ignore_errors=True)
        weakref.finalize(loaded, _remove_if_own, scratch, os.getpid())
    else:
        shutil.rmtree(scratch)
    return loaded


def _argument(path: StrPath) -> str:
    return str(Path(path).absolute())


def model_file(model: StrPath | ModelProto, folder: Path, base_dir: StrPath | None) -> str:
    if isinstance(model, str | os.PathLike):
        if base_dir is not None:
            raise TypeError("base_dir is for a ModelProto: a file's external data lies beside it")
        return _argument(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"the model must be a path or a ModelProto, not {type(model).__name__}")
    folder.mkdir()
    save_model(model, folder / "model.onnx", base_dir)
    return _argument(folder / "model.onnx")


def _remove_if_own(folder: Path, owner_id: int) -> None:
    if os.getpid() == owner_id:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _read_messages(channel: int) -> str:
    """Passes on the compiler's progress, which it draws only if `channel` is a terminal."""
    pending = b""
    with suppress(OSError):  # how a terminal ends
        while chunk := os.read(channel, 1 << 16):
            pending += chunk
            for line in _PROGRESS_LINE.findall(pending):
                print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
            pending = _PROGRESS_LINE.sub(b"", pending)
    return pending.decode(errors="replace").replace("\r\n", "\n").strip()


def run_compiler(arguments: Sequence[StrPath], shows_progress: bool = False) -> None:
    compiler = program("tecc-compile")
    if not compiler.exists():
        raise Error(f"the compiler {compiler} is missing")
    ours, theirs = os.openpty() if shows_progress else os.pipe()
    with os.fdopen(ours, "rb"):
        with os.fdopen(theirs, "wb") as messages:
            process = subprocess.Popen(
                [compiler, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=messages,
                env=compiler_environment(),
            )
        try:
            message = _read_messages(ours)
            process.wait()
        except BaseException:
            # Killing it, as subprocess.run would, leaves it no chance to remove its files.
            process.terminate()
            process.wait()
            raise
    if process.returncode in _REFUSALS:
        raise CompileError(message.removeprefix("tecc-compile: error: "))
    if process.returncode != 0:
        raise Error(f"tecc-compile ended with status {process.returncode}: {message}")
