"""A compile that runs out of room says so, and leaves the earlier outputs whole and no litter."""

import itertools
import os
import resource

import pytest

from tests.harness import one_arch, parse_model, run, tool
from tests.install.user import UNSHARE, can_hide_folders

OUTPUTS = ["-o", "model.so", "--report", "report.json", "--emit-graph", "graph.dot"]
SOURCES = ["--emit-source", "project"]

# Copies the folder $1 onto a disk with $2 free bytes, runs the command there, and copies it back.
ON_A_SMALL_DISK = """
folder=$1 free=$2; shift 2
mkdir -p "$folder.disk" && mount -t tmpfs -o size=8m none "$folder.disk" || exit 9
cp -a "$folder" "$folder.disk/work" && cd "$folder.disk/work" || exit 9
cat /dev/zero > ../filler 2> /dev/null
truncate -s "-$free" ../filler
TMPDIR=$PWD "$@"
status=$?
rm -r "$folder" && cp -a . "$folder" && exit $status
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def earlier(tmp_path, target):
    """A folder with one model's outputs, and the command that compiles another in their place."""
    folder = tmp_path / "out"
    folder.mkdir()
    for op in ("Relu", "Neg"):
        model = parse_model(f"g (float[n] x) => (float[n] {op}) {{ {op} = {op}(x) }}")
        (tmp_path / f"{op}.onnx").write_bytes(model.SerializeToString())
    flags = ["--target", target, *one_arch(target), *OUTPUTS]
    run(tool("tecc-compile"), tmp_path / "Relu.onnx", *flags, *SOURCES, cwd=folder)
    return folder, [tool("tecc-compile"), tmp_path / "Neg.onnx", *flags]


@pytest.mark.parametrize("extra", [[], SOURCES], ids=["library", "sources"])
def test_a_full_disk(earlier, extra):
    if not can_hide_folders():
        pytest.skip("mounting a small disk needs user namespaces")
    folder, command = earlier
    before = contents(folder)
    failures = []
    for free in itertools.chain([0], (8192 * 3**power for power in range(6))):
        script = [*UNSHARE, "sh", "-c", ON_A_SMALL_DISK, "sh", folder, free]
        done = run(*script, *command, *extra, status=None)
        if done.returncode == 0:
            break
        assert done.returncode == 1, done.stderr
        assert "No space left on device" in done.stderr
        failures.append(contents(folder))
    assert done.returncode == 0
    assert len(failures) >= 2
    after = contents(folder)
    assert after.keys() == before.keys()
    # The sources come before the C compiler, to help where that fails. They are all old or all new.
    new_sources = {path: after[path] for path in (folder / "project").rglob("*")}
    assert all(left in (before, before | new_sources) for left in failures)


def test_a_limit_on_the_size_of_files(earlier):
    folder, command = earlier
    before = contents(folder)
    limit = resource.RLIMIT_FSIZE, (4096, 4096)
    done = run(*command, cwd=folder, status=1, preexec_fn=lambda: resource.setrlimit(*limit))
    assert "File too large" in done.stderr
    assert contents(folder) == before


def test_a_machine_with_no_c_compiler(earlier):
    folder, command = earlier
    before = contents(folder)
    environment = {name: value for name, value in os.environ.items() if name != "CC"}
    done = run(*command, cwd=folder, status=1, env=environment | {"PATH": str(folder)})
    assert "'cc'" in done.stderr
    assert "C compiler" in done.stderr
    assert contents(folder) == before


def test_a_failed_compile_takes_back_the_folders_that_it_made(earlier):
    folder, command = earlier
    (folder / "empty").mkdir()
    before = contents(folder)
    command = [*command[: -len(OUTPUTS)], "-o", "empty/a/b/model.so", "--report", "empty/a/r.json"]
    run(*command, "--cc", "false", cwd=folder, status=1)
    assert contents(folder) == before
    run(*command, cwd=folder)
    written = {path.name for path in contents(folder).keys() - before.keys()}
    assert written == {"a", "b", "model.so", "model.h", "r.json"}
