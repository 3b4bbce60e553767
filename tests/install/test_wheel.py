"""The Python package as pip installs it. These tests fetch its dependencies."""

import json
import platform
import re
import shutil
import sys

import pytest

from tests.harness import HAS_CUDA, parse_model, run
from tests.install.user import (
    as_user,
    assert_builds_a_plugin_and_runs_a_model,
    assert_self_contained,
)

pytestmark = pytest.mark.full

SCRIPT = """
import sys, numpy, tecc
tecc.compile("model.onnx", "model.so", target=sys.argv[1])
assert tecc.load("model.so")(x=numpy.float32([-1, 2])).tolist() == [0, 2]
"""


def install(requirement, folder):
    """Gives the programs' folder of a new virtual environment."""
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", requirement)
    model = parse_model("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "venv/bin"


def test_from_a_git_url(git_url, tmp_path):
    programs = install(f"git+{git_url}", tmp_path)
    as_user(programs / "python", "-c", SCRIPT, "cpu", cwd=tmp_path)
    assert "float32" in as_user(programs / "tecc-run", "model.so", cwd=tmp_path).stdout


def test_from_a_wheel(git_url, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{git_url}")
    (wheel,) = tmp_path.glob("tecc-*-py3-none-manylinux_2_*.whl")
    assert platform.machine() != "x86_64" or int(wheel.name.split("_")[2]) <= 28
    programs = install(f"{wheel}[cuda]" if HAS_CUDA else wheel, tmp_path)
    run(programs / "pip", "install", "auditwheel")
    audit = json.loads(run(programs / "auditwheel", "show", "--json", wheel).stdout)
    assert wheel.name.endswith(f"-{audit['overall_tag']}.whl")
    as_user(programs / "python", "-c", SCRIPT, "cpu", cwd=tmp_path)

    ask = "import tecc; print(tecc.installation_prefix(), end='')"
    prefix = tmp_path / as_user(programs / "python", "-c", ask, cwd=tmp_path).stdout
    assert (prefix.parent / "py.typed").exists()
    assert_self_contained(prefix)
    assert_builds_a_plugin_and_runs_a_model(prefix, "cpu", tmp_path / "plugin")
    if HAS_CUDA:
        as_user(
            programs / "tecc-sim", "--", programs / "python", "-c", SCRIPT, "cuda", cwd=tmp_path
        )
        # The toolkit is that of NVIDIA's wheels, whatever else the machine has.
        compile_it = [programs / "tecc-compile", "model.onnx", "--target", "cuda", "-o", "model.so"]
        traced = as_user(
            "env", "LD_DEBUG=files", *compile_it, "--cache", "off", cwd=tmp_path
        ).stderr
        builtins = re.findall(r"calling init: (.*libnvrtc-builtins.*)", traced)
        assert builtins and all(path.startswith(str(tmp_path)) for path in builtins)
        (nvrtc,) = tmp_path.glob("venv/**/libnvrtc.so.13")
        nvrtc.write_bytes(b"")
        assert str(tmp_path) in as_user(*compile_it, cwd=tmp_path, status=1).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the extra is for x86-64")
def test_an_extra_brings_the_c_compiler(git_url, tmp_path):
    programs = install(f"tecc[cc] @ git+{git_url}", tmp_path)
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("mktemp", "rm", "tr"):
        (tools / name).symlink_to(shutil.which(name))
    as_user("env", f"PATH={tools}", programs / "python", "-c", SCRIPT, "cpu", cwd=tmp_path)
