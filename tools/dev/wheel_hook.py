"""Hatchling's hook for `pip wheel` and `pip install`: builds tecc, and puts it into the wheel."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import lief
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Through these, pip's isolation would reach conda, which is written in Python too.
ISOLATION_VARIABLES = ("PYTHONPATH", "PYTHONNOUSERSITE")

LIBSTDCXX = "libstdc++.so.6"
FIRST_VERSION = "GLIBCXX_3.4"
HIDDEN = 0x8000  # marks a version that is not the symbol's default

Versions = dict[str, str]


def versions_of(symbols: list[lief.ELF.Symbol]) -> Versions:
    return {
        symbol.name: symbol.symbol_version.symbol_version_auxiliary.name
        for symbol in symbols
        if symbol.symbol_version.has_auxiliary_version
    }


def chosen_by_loader(library: Path) -> Versions:
    """With no version asked for, glibc takes the library's first one, and else the default."""
    binary = lief.ELF.parse(library)
    defined = [symbol for symbol in binary.dynamic_symbols if not symbol.imported]
    default = versions_of([symbol for symbol in defined if symbol.symbol_version.value < HIDDEN])
    first = [symbol for symbol in defined if FIRST_VERSION in versions_of([symbol]).values()]
    return default | versions_of(first)


def drop_versions_from(path: Path, chosen: Versions) -> None:
    binary = lief.ELF.parse(path)
    if binary.find_version_requirement(LIBSTDCXX) is None:
        return
    for name, version in versions_of(list(binary.dynamic_symbols)).items():
        if chosen.get(name, version) != version:
            raise RuntimeError(f"{path} needs {name} in {version}, but would get {chosen[name]}")
    binary.remove_version_requirement(LIBSTDCXX)
    if not binary.symbols_version_requirement and not binary.symbols_version_definition:
        # glibc crashes on a table of versions that has none to refer to.
        for tag in "VERSYM", "VERNEED", "VERNEEDNUM":
            binary.remove(getattr(lief.ELF.DynamicEntry.TAG, tag))
    binary.write(path)


def drop_libstdcxx_versions(prefix: Path) -> None:
    """manylinux forbids the versions that an old system's libstdc++ lacks, going by their names.

    The programs only ever load their own, so they need not ask for any. It keeps its versions,
    which a plugin does ask for.
    """
    chosen = chosen_by_loader(prefix / "lib/tecc" / LIBSTDCXX)
    for path in [*prefix.glob("bin/*"), *prefix.glob("lib/tecc/*.so*")]:
        drop_versions_from(path, chosen)


def platform_tag(prefix: Path) -> str:
    """The programs carry every library but glibc, so its version is all that they ask for."""
    binaries = [*prefix.glob("bin/*"), *prefix.glob("lib/**/*.so*")]
    minors = [re.findall(rb"\0GLIBC_2\.(\d+)", binary.read_bytes()) for binary in binaries]
    newest = max(int(minor) for found in minors for minor in found)
    return f"manylinux_2_{newest}_{platform.machine()}"


class InstallHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._prefix = Path(tempfile.mkdtemp(prefix="tecc-wheel-"))
        if version == "editable":  # the package then uses the checkout's build folder
            self._dev("build", "tecc_programs")
            return
        self._dev("install", self._prefix)
        drop_libstdcxx_versions(self._prefix)
        build_data["force_include"][str(self._prefix)] = "tecc/_prefix"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(self._prefix)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._prefix)

    def _dev(self, *arguments: str | Path) -> None:
        environment = {k: v for k, v in os.environ.items() if k not in ISOLATION_VARIABLES}
        try:
            subprocess.run([Path(self.root, "dev"), *arguments], env=environment, check=True)
        except BaseException:
            shutil.rmtree(self._prefix)
            raise
