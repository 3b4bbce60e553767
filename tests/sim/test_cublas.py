"""The stand-in for cuBLASLt, called with no part of tecc's runtime."""

import re
import sys
from pathlib import Path

import pytest

from tests.harness.build import BUILD, launcher, run

STAND_IN = BUILD / "lib/tecc/sim/cublas_stand_in.so"

pytestmark = pytest.mark.skipif(not STAND_IN.exists(), reason="the toolkit has no cuBLASLt")


def run_client(*mistake, status=0):
    major = re.search(rb"libcublasLt\.so\.(\d+)", STAND_IN.read_bytes())[1].decode()
    client = Path(__file__).with_name("cublas_client.py")
    return run(*launcher("cuda"), sys.executable, client, major, *mistake, status=status)


def test_matrices_are_column_major_and_the_bias_has_a_number_per_row():
    done = run_client()
    assert (done.stdout.split(), done.stderr) == (["1062.5", "1284.25"], "")


@pytest.mark.parametrize(
    ("mistake", "status", "message"),
    [
        ("row-major", 0, "op(A) is 3 x 2, op(B) 3 x 1 and D 2 x 1"),
        ("attribute-size", 0, "the real cuBLASLt refuses it"),
        ("overrun", 1, "(out_of_bounds): cublasLtMatmul: A needs 32 bytes"),
        ("misaligned", 1, "(misaligned): cublasLtMatmul: B is not aligned to the 256 bytes"),
    ],
)
def test_a_mistake_is_named(mistake, status, message):
    assert message in run_client(mistake, status=status).stderr
