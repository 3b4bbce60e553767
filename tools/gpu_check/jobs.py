"""Runs work in a process of its own, since a kernel's fault ends all use of a GPU in a process."""

import pickle
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

LOG_CHARACTERS = 4000


class JobFailed(Exception):
    """The message's first line names the cause, and the rest is the end of the job's log."""


def run_job(
    work: Callable[[], Iterable[T]], deadline: float, environment: Mapping[str, str] | None = None
) -> Iterator[T]:
    """Gives what `work` yielded, and then raises JobFailed if it did not reach its end."""
    with tempfile.TemporaryDirectory() as folder:
        request, results = Path(folder, "request"), Path(folder, "results")
        request.write_bytes(pickle.dumps(work))
        results.touch()
        failure = _wait_for([sys.executable, "-B", "-m", __name__, folder], deadline, environment)
        with results.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(file)
    if failure:
        raise failure


def _wait_for(
    command: list[str], deadline: float, environment: Mapping[str, str] | None
) -> JobFailed | None:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        return JobFailed("out of time")
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds, env=environment)
    except subprocess.TimeoutExpired:
        return JobFailed("out of time")
    if done.returncode == 0:
        return None
    log = done.stderr.decode(errors="replace").strip()[-LOG_CHARACTERS:]
    cause = log.rpartition("\n")[2] if done.returncode > 0 else f"signal {-done.returncode}"
    return JobFailed(f"{cause}\n{log}")


def _serve(folder: Path) -> None:
    work: Callable[[], Iterable[Any]] = pickle.loads((folder / "request").read_bytes())
    with (folder / "results").open("wb", buffering=0) as results:
        for result in work():
            results.write(pickle.dumps(result))


if __name__ == "__main__":
    try:
        _serve(Path(sys.argv[1]))
    except Exception as error:
        traceback.print_exc()
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
