"""Random graphs give the reference evaluator's results, however far they are fused."""

import numpy as np
import pytest

from tests.frontend.evaluated import EvaluatedModel
from tests.harness import one_arch
from tests.passes.random_graphs import CALLS, RandomGraph, model_of

GRAPHS_PER_LIBRARY = 25
QUICK_LONG_GRAPHS = 2


def pytest_generate_tests(metafunc):
    if "first_seed" in metafunc.fixturenames:
        count = metafunc.config.getoption("--graphs")
        metafunc.parametrize("first_seed", range(0, count, GRAPHS_PER_LIBRARY))


class Reference:
    def __init__(self, graphs, folder):
        self.model = model_of(graphs)
        self.outputs = [x for graph in graphs for x in graph.outputs]
        self.calls = [[x for graph in graphs for x in graph.call(k)] for k in range(CALLS)]
        self.results = EvaluatedModel(self.model, folder).run_all(*self.calls)

    def check(self, compiled):
        for call, results in enumerate(compiled.run_all(*self.calls)):
            for x, actual, expected in zip(self.outputs, results, self.results[call], strict=True):
                place = f"{x.name} in call {call}"
                assert expected.shape == tuple(size[call] for size in x.shape), place
                # Terms may cancel, so errors count against the inputs' scale too.
                tolerance = 0 if x.is_exact else 1e-4 * np.abs(expected).max(initial=0.1)
                np.testing.assert_allclose(
                    actual, expected, rtol=0, atol=tolerance, err_msg=place, strict=True
                )


def test_short_graphs(first_seed, compile_model, target, tmp_path):
    seeds = range(first_seed, first_seed + GRAPHS_PER_LIBRARY)
    reference = Reference([RandomGraph(seed, 3 + seed % 4) for seed in seeds], tmp_path)
    reference.check(compile_model(reference.model, "--isolate-tensors", *one_arch(target)))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(k, marks=[pytest.mark.full] * (k >= QUICK_LONG_GRAPHS)) for k in range(40)],
)
def test_a_long_graph_fused_and_unfused(seed, compile_model, target, tmp_path):
    reference = Reference([RandomGraph(seed, 30)], tmp_path)
    counts = []
    for flags in (["--max-fusion-depth", 1], ["--max-fusion-depth", 2], []):
        compiled = compile_model(reference.model, *flags, *one_arch(target))
        counts.append(len(compiled.report["kernels"]))
        reference.check(compiled)
    assert counts[0] > counts[2]
