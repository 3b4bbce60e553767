"""./dev gpu-check: its parts, and a rehearsal of the whole bundle under tecc-sim."""

import json
import os
import sys
import tarfile
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.harness import BUILD, ROOT, launcher, run
from tools.gpu_check.gpu import Gpu
from tools.gpu_check.jobs import JobFailed, run_job
from tools.gpu_check.kernel_cases import all_cases
from tools.gpu_check.kernel_checks import CheckFailed, check_case
from tools.gpu_check.libraries import relative_error
from tools.gpu_check.workloads import FEWEST_CALLS, MODELS, median_milliseconds

IN_CHECKOUT = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'runtime/python'}"}


def test_a_job_that_fails_keeps_its_results_and_names_the_cause():
    results = run_job(partial(map, int, ["1", "x"]), time.monotonic() + 60, IN_CHECKOUT)
    assert next(results) == 1
    with pytest.raises(JobFailed, match=r"^ValueError: invalid literal"):
        next(results)


def test_a_job_ends_at_the_deadline():
    with pytest.raises(JobFailed, match="out of time"):
        list(run_job(partial(time.sleep, 600), time.monotonic() + 0.1, IN_CHECKOUT))


@pytest.mark.parametrize("actual", [[1.0, np.nan], [1.0], [1.0, np.inf]])
def test_a_nan_or_another_shape_is_never_close(actual):
    assert relative_error(np.array(actual), np.ones(2)) == np.inf


def test_a_time_is_the_median_of_enough_calls(monkeypatch):
    clock, seconds = [0], [100] + [2] * (FEWEST_CALLS - 1)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    assert median_milliseconds(lambda: clock.insert(0, clock[0] + seconds.pop())) == 2000
    assert seconds == []


@pytest.mark.cuda
def test_a_case_must_reach_its_family(tmp_path):
    case = next(case for case in all_cases() if case.name == "gather")
    with pytest.raises(CheckFailed, match="no longer reaches rows"):
        list(check_case(replace(case, implementation="rows"), "fp32", Gpu("", 90, ""), tmp_path))


@pytest.mark.cuda
def test_with_no_gpu_it_says_so():
    command = [*launcher("cuda", "--device", "none"), sys.executable, "-m", "tools.gpu_check"]
    assert "there is no GPU to check" in run(*command, status=1, env=IN_CHECKOUT).stderr


@pytest.mark.cuda
def test_a_run_that_is_out_of_time_still_leaves_its_archive(tmp_path):
    command = [*launcher("cuda"), sys.executable, "-m", "tools.gpu_check", "--minutes", "0"]
    run(*command, "--only", "kernels", cwd=tmp_path, status=1, env=IN_CHECKOUT)
    with tarfile.open(tmp_path / "gpu-check-results.tar.gz") as results:
        checks = json.load(results.extractfile("gpu-check-results/results.json"))["checks"]
    assert {check["problem"] for check in checks} == {"out of time"}
    assert any(check["name"].startswith("sm_90a") for check in checks)


@pytest.mark.cuda
@pytest.mark.full
@pytest.mark.skipif(BUILD != ROOT / "build", reason="./dev would make a second build")
def test_the_bundle_passes_a_rehearsal_far_from_the_checkout(tmp_path):
    run(ROOT / "dev", "gpu-check", tmp_path)
    archive = tmp_path / "tecc-gpu-check.tar.gz"
    assert archive.stat().st_size < 50_000_000
    with tarfile.open(archive) as files:
        files.extractall(tmp_path / "else where", filter="data")
    bundle = tmp_path / "else where/tecc-gpu-check"
    simulator = [bundle / "tecc/_prefix/bin/tecc-sim", "--"]
    flags = ["--small", "--batches", "2", "--minutes", "120"]
    environment = os.environ | {"PYTHON": os.environ["TECC_PYTORCH_PYTHON"], "PYTHONPATH": ""}
    run(*simulator, bundle / "run", *flags, cwd=tmp_path, env=environment)

    with tarfile.open(tmp_path / "gpu-check-results.tar.gz") as results:
        times = json.load(results.extractfile("gpu-check-results/results.json"))["times"]
        assert "gpu-check-results/gpt2-fp16-2-sm_90.profile.txt" in results.getnames()
    engines = {each["engine"] for each in times}
    assert engines == {"tecc", "tecc, sm_90", "tecc, cuBLASLt", "PyTorch", "ONNX Runtime"}
    assert {each["workload"]["model"] for each in times} == set(MODELS)
    for each in times:
        assert (each["problem"], each["milliseconds"]) == ("", None)
        assert each["error"] < 1e-2
