"""Runs kernels for instructions that this processor may lack, on the prelude's plain models."""

import platform
from pathlib import Path

import pytest

from tests.harness import CompiledModel

FLAGS = Path("/proc/cpuinfo").read_text().split()
# As Linux spells what each level or extension needs.
NEEDS = {
    "x86-64": "sse2",
    "x86-64-v2": "sse4_2",
    "x86-64-v3": "avx2",
    "x86-64-v4": "avx512vl",
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "amx-int8": "amx_int8",
    "amx-bf16": "amx_bf16",
}

# A C compiler that keeps to this processor, and takes the library's check of it away.
# Optimising vectors that are wider than the processor's takes long.
PLAIN_CC = """#!/bin/sh
for argument; do
  shift
  case $argument in
    -march=*) argument="-march=%s" ;;
    -O2) argument=-Og ;;
    -mavx* | -mamx* | -mprefer*) continue ;;
    host.c) sed -i 's/cpu_features = "[^"]*"/cpu_features = ""/' host.c ;;
  esac
  set -- "$@" "$argument"
done
exec cc -Wno-psabi "$@"
""" % ("x86-64-v3" if "avx2" in FLAGS else "x86-64")


def compiler_for(arch, folder):
    """Makes a CompiledModel for `arch` that runs here."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 compiler")
    flags = ["--arch", arch]
    if not all(NEEDS[part] in FLAGS for part in arch.split("+")):
        (folder / "plain-cc").write_text(PLAIN_CC)
        (folder / "plain-cc").chmod(0o755)
        flags += ["--cc", folder / "plain-cc"]
    return lambda model, *more, **options: CompiledModel(
        model, folder, "cpu", *flags, *more, **options
    )
