"""The programs that the package carries."""

import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def installation_prefix() -> Path:
    """The folder with tecc's `bin`, `include` and CMake package, for `CMAKE_PREFIX_PATH`."""
    carried = _PACKAGE / "_prefix"
    # In a checkout, the build folder has the same layout.
    return carried if carried.is_dir() else _PACKAGE.parents[2] / "build"


def program(name: str) -> Path:
    return installation_prefix() / "bin" / name


def compiler_environment() -> dict[str, str]:
    """Names the C compiler and the toolkit of the wheel's extras, unless the user has others."""
    environment = dict(os.environ)
    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin and not environment.get("CC") and not shutil.which("cc"):
        environment["CC"] = str(_PACKAGE / "_zig_cc.sh")
        environment["TECC_ZIG"] = str(Path(zig.origin).with_name("zig"))
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or ():
        toolkit = Path(folder, "cu13")
        is_whole = (toolkit / "bin/ptxas").exists() and (toolkit / "lib/libnvrtc.so.13").exists()
        if is_whole and not environment.get("CUDA_HOME"):
            environment["CUDA_HOME"] = str(toolkit)
    return environment


def _become(name: str, environment: dict[str, str]) -> None:
    path = program(name)
    if not path.exists():
        sys.exit(f"{name}: this build of tecc does not have the program")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execve(path, [str(path), *sys.argv[1:]], environment)


def tecc_compile() -> None:
    _become("tecc-compile", compiler_environment())


def tecc_run() -> None:
    _become("tecc-run", dict(os.environ))


def tecc_sim() -> None:
    _become("tecc-sim", dict(os.environ))
