"""Runs a Python program with tecc in the place of ONNX Runtime."""

import runpy
import sys
from pathlib import Path

from tecc.onnxruntime import install

USAGE = "usage: python -m tecc.onnxruntime (PROGRAM.py | -m MODULE) [ARG...]"


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{__doc__}")
    elif arguments[:1] == ["-m"] and len(arguments) > 1:
        sys.argv = arguments[1:]
        install()
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments and Path(arguments[0]).exists():
        sys.argv = arguments
        if not sys.flags.safe_path:  # Python has put the working folder there
            sys.path[0] = str(Path(arguments[0]).resolve().parent)
        install()
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        problem = f"there is no program '{arguments[0]}'\n" if arguments else ""
        print(problem + USAGE, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
