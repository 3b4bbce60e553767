"""Runs commands as someone who has an installed tecc, but no checkout and no build environment."""

import functools
import os
import re
import shutil
from pathlib import Path

import numpy as np

from tests.harness import BUILD, ROOT, run

# The first argument is the number of folders to hide, and the command follows the folders.
HIDE = (
    'n=$1; shift; for _ in $(seq $n); do mount -t tmpfs none "$1" || exit; shift; done; exec "$@"'
)
UNSHARE = ["unshare", "--mount", "--map-root-user"]


def cached(name):
    """A setting of the build."""
    return Path(re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1])


CMAKE = cached("CMAKE_COMMAND")
BUILD_ENVIRONMENT = cached("ONNX_DIR").parents[2]


@functools.cache
def can_hide_folders():
    return run(*UNSHARE, "mount", "-t", "tmpfs", "none", ROOT, status=None).returncode == 0


def as_user(*command, cwd, **options):
    """Where namespaces are forbidden the folders stay, and only `assert_self_contained` tells."""
    hidden = [ROOT, BUILD_ENVIRONMENT] if (BUILD_ENVIRONMENT / "conda-meta").is_dir() else [ROOT]
    hiding = [*UNSHARE, "sh", "-c", HIDE, "sh", len(hidden), *hidden] if can_hide_folders() else []
    environment = {"PATH": os.defpath, "HOME": str(cwd)}
    return run(*hiding, *command, cwd=cwd, env=environment, **options)


def assert_self_contained(prefix):
    binaries = [*prefix.glob("bin/tecc-*"), *prefix.glob("lib/tecc/**/*.so*")]
    assert binaries
    for binary in binaries:
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(|$)", run("ldd", binary).stdout, re.M):
            is_glibc = re.match(r"lib(c|m|dl|pthread|rt)\.so", name)
            assert is_glibc or Path(path).resolve().is_relative_to(prefix), (binary, name, path)


def assert_builds_a_plugin_and_runs_a_model(prefix, target, folder):
    folder.mkdir(exist_ok=True)
    for name in ("plugins/batched_matmul.cpp", "scenarios/batched_matmul.onnxtxt"):
        shutil.copy(ROOT / "models" / name, folder)
    flags = ["-std=c++20", "-shared", "-fPIC", "-I", prefix / "include"]
    as_user("g++", *flags, "batched_matmul.cpp", "-o", "plugin.so", cwd=folder)
    flags = ["--target", target, "--plugin", "plugin.so", "--report", "report.json", "-o", "m.so"]
    as_user(prefix / "bin/tecc-compile", "batched_matmul.onnxtxt", *flags, cwd=folder)
    assert f"example.batched_matmul.{target}" in (folder / "report.json").read_text()

    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 3, 9, 9)).astype(np.float32)
    for name, array in {"a": a, "b": b, "r": a @ b}.items():
        np.save(folder / f"{name}.npy", array)
    simulator = [prefix / "bin/tecc-sim", "--"] if target == "cuda" else []
    files = ["--input", "a=a.npy", "--input", "b=b.npy", "--expect", "r=r.npy"]
    as_user(*simulator, prefix / "bin/tecc-run", "m.so", *files, cwd=folder)
