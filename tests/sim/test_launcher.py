"""tecc-sim as a user runs it: options, exit status and report."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.harness.build import BUILD, run, tool

pytestmark = pytest.mark.cuda

CLIENT = [
    sys.executable,
    Path(__file__).with_name("client.py"),
    BUILD / "tests/sim/libsim_images.so",
]
STAND_IN = BUILD / "lib/tecc/sim/libcuda.so.1"


@pytest.fixture
def simulate(tmp_path):
    def run_client(flags="", image="tiers_80_ptx", *mistake, status=0):
        report = tmp_path / "report.json"
        command = [tool("tecc-sim"), "--report", report, *flags.split(), "--", *CLIENT, image]
        done = run(*command, *mistake, status=status)
        return done.stdout.strip(), done.stderr, json.loads(report.read_text())

    return run_client


def test_a_clean_run_is_silent_and_reported(simulate):
    output, errors, report = simulate()
    assert (output, errors) == ("80", "")
    (launch,) = report["launches"]
    assert (launch["kernel"], launch["grid"], launch["global_bytes_written"]) == (
        "tier",
        [1, 1, 1],
        4,
    )
    assert report["version"] == 1
    assert report["calls"]["cuMemAlloc"] == report["calls"]["cuMemFree"] == 1
    assert (report["faults"], report["warnings"], report["leaks"]) == ([], [], {})


@pytest.mark.parametrize(
    ("flags", "image", "expected"),
    [
        ("--device sm_75", "tiers_75_cubin", "75"),
        ("--device sm_80", "tiers_80_cubin", "80"),
        ("--device sm_86", "tiers_80_cubin", "80"),
        ("--device sm_89", "tiers_86_cubin", "80"),
        ("--device sm_90", "tiers_90_cubin", "80"),
        ("--device sm_120", "tiers_120_cubin", "80"),
        ("--device sm_90", "tiers_90a_cubin", "90"),
        ("--device sm_90", "tiers_90a_ptx", "90"),
        ("--device sm_100", "tiers_90a_cubin", "cuModuleLoadData CUDA_ERROR_NO_BINARY_FOR_GPU"),
        ("--device sm_100", "tiers_90a_ptx", "cuModuleLoadData CUDA_ERROR_INVALID_PTX"),
        ("--device sm_100", "tiers_75_ptx", "75"),
        ("--device sm_80", "tiers_86_cubin", "cuModuleLoadData CUDA_ERROR_NO_BINARY_FOR_GPU"),
        ("--device sm_90", "tiers_80_cubin", "cuModuleLoadData CUDA_ERROR_NO_BINARY_FOR_GPU"),
        ("--device sm_75", "tiers_80_ptx", "cuModuleLoadData CUDA_ERROR_INVALID_PTX"),
        ("--device none", "tiers_80_ptx", "cuInit CUDA_ERROR_NO_DEVICE"),
        ("--driver 11.8", "tiers_80_ptx", "cuModuleLoadData CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
        ("--memory 1000", "tiers_80_ptx", "cuMemAlloc_v2 CUDA_ERROR_OUT_OF_MEMORY"),
        ("--memory 1KB", "tiers_80_ptx", "80"),
        ("--fail cuMemAlloc", "tiers_80_ptx", "cuMemAlloc_v2 CUDA_ERROR_OUT_OF_MEMORY"),
        ("--fail cuMemAlloc:2", "tiers_80_ptx", "80"),
        ("--fail 2", "tiers_80_ptx", "cuDevicePrimaryCtxRetain CUDA_ERROR_UNKNOWN"),
    ],
)
def test_profiles_images_and_failures(simulate, flags, image, expected):
    assert simulate(flags, image)[0] == expected


def test_a_fault_fails_a_command_that_ignores_it(simulate):
    output, errors, report = simulate("", "tiers_80_ptx", "overrun", status=1)
    assert output == "cuMemcpyDtoH_v2 CUDA_ERROR_ILLEGAL_ADDRESS"
    assert "tecc-sim: fault (out_of_bounds): kernel tier" in errors
    assert [fault["kind"] for fault in report["faults"]] == ["out_of_bounds"]


def test_a_report_replaces_only_an_earlier_one(simulate, tmp_path):
    simulate()
    simulate()
    own = tmp_path / "settings.json"
    own.write_text('{"version": 1}')
    assert "is no report" in run(tool("tecc-sim"), "--report", own, "--", "true", status=2).stderr
    assert own.read_text() == '{"version": 1}'


def test_memory_belongs_to_its_device(simulate):
    _, errors, _ = simulate("--device sm_80,sm_90", "tiers_90_cubin", "other-device", status=1)
    assert "belongs to device 0" in errors


def test_leaks_are_counted(simulate):
    assert simulate("", "tiers_80_ptx", "leak")[2]["leaks"] == {
        "contexts": 1,
        "device_allocations": 1,
    }


def test_work_that_nothing_waits_for_never_runs(simulate):
    _, _, report = simulate("", "tiers_80_ptx", "forget")
    assert report["launches"] == []
    assert [warning["kind"] for warning in report["warnings"]] == ["unsynchronised"]


def test_the_table_sums_over_all_processes():
    client = shlex.join(map(str, [*CLIENT, "tiers_80_ptx"]))
    done = run(tool("tecc-sim"), "--table", "--", "sh", "-c", f"{client} & {client}; wait")
    assert re.search(r"^tier +2 +2 ", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-- sh -c 'exit 5'", 5, ""),
        ("-- sh -c 'kill -TERM $$'", 143, ""),
        ("-- no-such-program", 127, "cannot run no-such-program"),
        ("", 2, "command is required"),
        ("--device sm_1 -- true", 2, "sm_1"),
        ("--driver new -- true", 2, "such as 12.4"),
        ("--fail 0 -- true", 2, "counting from 1"),
        ("--fail cuMalloc -- true", 2, "cuMalloc"),
        ("--report no/such/folder.json -- true", 2, "cannot write"),
    ],
)
def test_exit_status(arguments, status, message):
    assert message in run(tool("tecc-sim"), *shlex.split(arguments), status=status).stderr


def test_the_stand_in_shares_nothing_with_its_host_process():
    assert "libstdc++" not in run("ldd", STAND_IN).stdout
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", STAND_IN).stdout.split()
    assert "cuInit" in symbols
    assert all(re.match("cu(blasLt)?[A-Z]", symbol) for symbol in symbols)


def test_it_tells_its_version():
    assert re.fullmatch(r"tecc-sim \d+\.\d+\.\d+\n", run(tool("tecc-sim"), "--version").stdout)


def test_the_commands_arguments_arrive_as_they_are():
    assert run(tool("tecc-sim"), "--", "echo", "[a,b]", "[]", "--").stdout == "[a,b] [] --\n"
