"""The cuda backend under tecc-sim, judged by the simulator's report too."""

import ctypes
import json
import os
from collections import Counter

import pytest

from tests.harness import BUILD, CompiledModel, launcher, run, tool

pytestmark = pytest.mark.cuda

LOOKUP = BUILD / "tests/programs/lookup_cuda.so"

# The runtime carries on without these: it launches kernel by kernel, or has nothing left to do.
GRAPH_BUILDING = {
    "cuGraphCreate",
    "cuGraphAddKernelNode",
    "cuGraphAddMemcpyNode",
    "cuGraphInstantiateWithFlags",
    "cuGraphExecKernelNodeSetParams",
    "cuGraphExecMemcpyNodeSetParams",
}
OTHER_WAYS = {"cuModuleLoadData", "cuStreamIsCapturing"}
RELEASES = {
    "cuMemFree",
    "cuMemFreeHost",
    "cuModuleUnload",
    "cuStreamDestroy",
    "cuEventDestroy",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuDevicePrimaryCtxRelease",
}
MODE_EXCHANGE = "cuThreadExchangeStreamCaptureMode"
# A release needs these to reach the GPU's context, and returns no status.
WAYS_IN = {"cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent", MODE_EXCHANGE}


@pytest.fixture
def simulate(tmp_path):
    """Runs tests of runtime_test, and gives their output and the simulator's report."""

    def run_tests(pattern, *flags, **environment):
        report = tmp_path / "report.json"
        command = [BUILD / "tests/bin/runtime_test", f"--gtest_filter={pattern}"]
        simulator = launcher("cuda", "--report", report, *flags)
        output = run(*simulator, *command, env=os.environ | environment).stdout
        assert " 0 tests" not in output
        return output, json.loads(report.read_text())

    return run_tests


def test_the_backend_leaks_nothing_and_needs_no_warning(simulate):
    _, report = simulate("Cuda*", "--device", "sm_90,sm_80")
    assert report["leaks"] == {}
    assert report["warnings"] == []


def test_a_steady_run_is_one_graph_launch(simulate):
    one, two, three = (
        Counter(simulate("*.RepeatsOneRun", TEST_RUNS=runs)[1]["calls"]) for runs in "123"
    )
    second = two - one
    assert second["cuGraphLaunch"] == 1
    assert not any("Alloc" in name or "Memcpy" in name or "BeginCapture" in name for name in second)
    assert three - two == {
        MODE_EXCHANGE: 2,
        "cuCtxPushCurrent": 1,
        "cuPointerGetAttribute": 5,
        "cuGraphLaunch": 1,
        "cuCtxPopCurrent": 1,
    }


def test_a_steady_run_on_host_tensors_is_one_graph_launch_too(simulate):
    calls = simulate("Cuda/*.ASteadyRunAllocatesNothing/*")[1]["calls"]
    assert calls["cuGraphLaunch"] == 5
    assert calls["cuGraphInstantiateWithFlags"] == 1


def test_sizes_and_pointers_that_keep_changing_update_one_graph(simulate):
    calls = simulate("*.RunsInFlightShareAGraphThatIsUpdated")[1]["calls"]
    assert (calls["cuGraphInstantiateWithFlags"], calls["cuGraphLaunch"]) == (1, 9)


def test_nothing_relies_on_a_free_to_wait_or_on_fresh_addresses(simulate):
    _, report = simulate("CudaRecycling.*:CudaFailures.*:Cuda/*", "--recycle-memory")
    assert (report["faults"], report["leaks"]) == ([], {})


def test_contexts_share_the_kernels_and_weights(simulate):
    calls = simulate("*.KeepsInOrderWithTheDefaultStream")[1]["calls"]
    assert calls["cuModuleLoadData"] == 1


def test_a_failure_of_each_driver_call_is_reported_and_leaks_nothing(simulate):
    calls = simulate("CudaFailures.*")[1]["calls"]
    for name, count in calls.items():
        refusals = 0
        for nth in range(1, count + 1):
            output, report = simulate("CudaFailures.*", "--fail", f"{name}:{nth}")
            refused = "refused with" in output
            refusals += refused
            assert report["leaks"] == {} or (name in WAYS_IN and not refused), f"{name}:{nth}"
        assert (refusals == 0) == (name in GRAPH_BUILDING | OTHER_WAYS | RELEASES), name


@pytest.mark.parametrize("device", ["sm_80", "sm_86", "sm_87", "sm_90", "sm_100", "sm_120"])
def test_one_library_serves_many_gpus(device):
    done = run(*launcher("cuda", "--device", device), tool("tecc-run"), LOOKUP, "--run")
    assert "refused_call" not in done.stderr


def test_a_tegras_cubin_is_kept_from_other_gpus(tmp_path):
    text = "g (float[3] x) => (float[3] y) { y = Neg(x) }"
    library = CompiledModel(text, tmp_path, "cuda", "--arch", "sm_87").library
    for device in "sm_87", "sm_89":
        done = run(*launcher("cuda", "--device", device), tool("tecc-run"), library, "--run")
        assert "refused_call" not in done.stderr


def test_a_cubin_that_fails_to_load_gives_way_to_the_ptx(simulate):
    calls = simulate("*.RepeatsOneRun", "--fail", "cuModuleLoadData")[1]["calls"]
    assert calls["cuModuleLoadData"] == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "sm_75"], "compiled for sm_80,sm_90, and GPU 0 is sm_75"),
        (["--device", "none"], "no GPU"),
        (["--driver", "11.4"], "the NVIDIA driver is too old: it supports CUDA 11.4"),
        (["--memory", "1MB"], "out of GPU memory: cannot allocate"),
    ],
)
def test_an_unfit_gpu_gets_a_clear_error(flags, message, tmp_path):
    simulator = launcher("cuda", "--report", tmp_path / "report.json", *flags)
    done = run(*simulator, tool("tecc-run"), LOOKUP, "--dim", "rows=30000", status=1)
    assert message in done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["leaks"] == {}


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_with_no_driver_the_library_loads_and_says_so():
    assert "cuda model" in run(tool("tecc-run"), LOOKUP).stdout
    assert "no CUDA driver" in run(tool("tecc-run"), LOOKUP, "--run", status=1).stderr
