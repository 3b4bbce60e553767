"""Hatchling's hook for `pip wheel` and `pip install`: builds tecc, and puts it into the wheel."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Through these, pip's isolation would reach conda, which is written in Python too.
ISOLATION_VARIABLES = ("PYTHONPATH", "PYTHONNOUSERSITE")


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
