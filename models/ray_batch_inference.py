"""Runs a compiled model of one input over the rows of a .npy file, with a pool of Ray actors."""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tecc

Batch = dict[str, NDArray[Any]]

# Ray reads these as it is imported. The first keeps a node on loopback, on Linux too.
LOCAL_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
MOST_RETRIES = 3


class Predictor:
    """Each actor loads the library once. A batch's columns are the model's inputs and outputs."""

    def __init__(self, library: Path) -> None:
        self.model = tecc.load(library, threads=1)  # Ray gives an actor one core

    def __call__(self, batch: Batch) -> Batch:
        return self.model.run(batch)


def gpus_per_actor(model: tecc.Model) -> int:
    return 1 if model.target == "cuda" else 0


def infer(
    library: Path,
    rows: NDArray[Any],
    actors: int,
    batch_size: int,
    predictor: type[Predictor] = Predictor,
) -> Batch:
    import ray.data

    model = tecc.load(library)
    (only_input,) = model.inputs
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    # A block is a batch. Rounding can depend on a row's place in one, so Ray must not recut them.
    blocks = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    results = (
        ray.data.from_numpy(blocks)
        .rename_columns({"data": only_input.name})
        .map_batches(
            predictor,
            fn_constructor_args=[library.absolute()],
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_cpus=1,
            num_gpus=gpus_per_actor(model),  # Ray shows an actor only its own GPU
            max_restarts=MOST_RETRIES,
            max_task_retries=MOST_RETRIES,
        )
    )
    batches = list(results.iter_batches(batch_size=None))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@contextlib.contextmanager
def local_cluster(cores: int) -> Iterator[None]:
    """A cluster that contacts no other machine. Nothing may have imported Ray yet."""
    with tempfile.TemporaryDirectory(prefix="ray-") as folder:
        # Even with statistics off, Ray asks the clouds' metadata services where it runs, unless
        # its home has this file.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        # Python finds a user's packages through the home too.
        os.environ.update(LOCAL_ONLY, HOME=folder, PYTHONUSERBASE=site.getuserbase())
        import ray

        ray.init("local", num_cpus=cores, include_dashboard=False, _temp_dir=folder)
        try:
            yield
        finally:
            ray.shutdown()


def running_cluster(address: str) -> Any:
    import ray

    return ray.init(address)


def check_gpus(library: Path, actors: int) -> None:
    """Ray would wait for ever for actors that it cannot place."""
    import ray

    present = int(ray.cluster_resources().get("GPU", 0))
    if actors * gpus_per_actor(tecc.load(library)) > present:
        raise SystemExit(f"each of the {actors} actors needs a GPU, and the cluster has {present}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="whose tensors all have a dynamic first size")
    parser.add_argument("rows", type=Path, help="a .npy file")
    parser.add_argument("results", type=Path, help="the .npz file to write, by output")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--address", help="of a running cluster; by default a local one starts")
    options = parser.parse_args()
    rows = np.load(options.rows, mmap_mode="r")
    if min(len(rows), options.actors, options.batch_size) < 1:
        parser.error("the rows, the actors and the batch size must each be at least 1")

    address = options.address
    with running_cluster(address) if address else local_cluster(options.actors + 1):
        check_gpus(options.library, options.actors)
        results = infer(options.library, np.asarray(rows), options.actors, options.batch_size)
    np.savez(options.results, allow_pickle=False, **results)
    print(f"{options.results}: {', '.join(results)} for {len(rows)} rows")


if __name__ == "__main__":
    main()
