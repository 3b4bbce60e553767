"""With sm_90a a kernel starts early, and the simulator faults on an access before its wait."""

import re

import numpy as np
import pytest

from tests.codegen.cuda.small_models import normal, with_weights
from tests.harness import run

TEXT = """g (float[n, 96] x, int64[n] picks) => (float[n, 96] y) {
    rows = Gather(table, picks)
    a = Add(x, rows)
    hidden = MatMul(a, up)
    p = Softmax(hidden)
    b = MatMul(p, down)
    y = LayerNormalization(b, scale)
}"""


def graph():
    return with_weights(TEXT, table=(10, 96), up=(96, 1024), down=(1024, 96), scale=(96,))


def call(rows, seed=0):
    return [normal(rows, 96, seed=seed), np.arange(rows) % 10]


def kernels_in(ptx):
    return re.split(r"\.entry ", ptx.read_text())[1:]


def test_every_kernel_waits_in_plain_runs_and_in_graphs(compile_model, tmp_path):
    model = compile_model(graph(), "--arch", "sm_80,sm_90a", "--emit-source", tmp_path / "source")
    hopper = [*tmp_path.glob("source/*90a*.ptx")]
    assert hopper
    for ptx in tmp_path.glob("source/*.ptx"):
        for kernel in kernels_in(ptx):
            assert kernel.count("griddepcontrol.wait") == (ptx in hopper)
    model.check(*[call(2, seed) for seed in range(4)], call(40), call(40, 1), call(40, 2))
    expected = model.run(*call(2))[0]
    (elsewhere,) = model.run_all(call(2), simulator_flags=["--device", "sm_80"])[0]
    np.testing.assert_allclose(elsewhere, expected, atol=1e-4)


def test_weights_are_prefetched_before_the_wait_but_tables_are_not(compile_model, tmp_path):
    compile_model(graph(), "--arch", "sm_90a", "--emit-source", tmp_path / "source")
    source = "".join(path.read_text() for path in tmp_path.glob("source/*.cu"))
    sizes = {int(size) for size in re.findall(r"prefetch_weight<(\d+)>", source)}
    assert sizes == {4 * 96, 4 * 96 * 1024}
    for ptx in tmp_path.glob("source/*.ptx"):
        for kernel in kernels_in(ptx):
            assert kernel.rfind("prefetch.global") < kernel.find("griddepcontrol.wait")


@pytest.mark.full
def test_the_launches_do_overlap(compile_model, tmp_path):
    """Without the wait they collide."""
    source = tmp_path / "source"
    model = compile_model(graph(), "--arch", "sm_90a", "--emit-source", source)
    prelude = source / "runtime/kernel/cuda.h"
    prelude.write_text(prelude.read_text().replace("griddepcontrol.wait;", ""))
    run("make", "-C", source, "cubins")
    run("make", "-C", source)
    model.library = source / "model.so"
    with pytest.raises(AssertionError, match=r"griddepcontrol\.wait"):
        model.run(*call(2))
