"""What the packager promises about a library and its header."""

import re
import shutil

import numpy as np
import pytest

from tests.harness import CompiledModel, ModelError, Refused, run

GRAPH = """g (float[batch, 3] features, int64[batch] picks) => (float[batch, 3] scores) {
    rows = Gather(features, picks)  scores = Softmax(rows) }"""
FEATURES = np.arange(6, dtype=np.float32).reshape(2, 3)
PICKS = np.array([1, 0])


def test_links_only_to_the_c_library_and_exports_only_the_abi(compile_model):
    library = compile_model(GRAPH).library
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", library).stdout)
    assert needed
    assert all(re.match(r"lib(c|m|dl|pthread)\.so|ld-linux", name) for name in needed), needed
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", library).stdout.split()
    assert "model_run" in symbols
    assert all(symbol.startswith("model_") for symbol in symbols), symbols


def test_runs_alone_in_an_empty_folder(compile_model, tmp_path):
    compiled = compile_model(GRAPH)
    (tmp_path / "empty").mkdir()
    compiled.library = shutil.move(compiled.library, tmp_path / "empty/moved.so")
    compiled.check([FEATURES, PICKS])


def test_header_is_c99_and_documents_the_tensors(compile_model):
    header = compile_model(GRAPH).library.with_suffix(".h")
    run("cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", "-x", "c", header)
    assert '"picks"  int64[batch]' in header.read_text()


def test_the_same_model_gives_the_same_bytes(compile_model):
    assert compile_model(GRAPH).library.read_bytes() == compile_model(GRAPH).library.read_bytes()


def test_a_wrong_shape_names_the_tensor_and_both_shapes(compile_model):
    with pytest.raises(ModelError, match=r"features.*\[batch, 3\].*\[2, 4\]"):
        compile_model(GRAPH).run(np.zeros((2, 4), np.float32), PICKS)


def test_bounds_of_a_dimension_are_checked_in_each_run(compile_model):
    compiled = compile_model(GRAPH, "--dim", "batch=1:2")
    compiled.check([FEATURES, PICKS])
    with pytest.raises(ModelError, match="batch"):
        compiled.run(np.zeros((3, 3), np.float32), np.zeros(3, np.int64))


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_a_failed_compile_leaves_the_old_library_and_no_litter(compiler, tmp_path):
    library = CompiledModel(GRAPH, tmp_path, "cpu").library
    before = library.read_bytes(), sorted(tmp_path.iterdir())
    with pytest.raises(Refused, match=compiler):
        CompiledModel(GRAPH, tmp_path, "cpu", "--cc", compiler)
    assert (library.read_bytes(), sorted(tmp_path.iterdir())) == before


def test_launches_share_a_kernel_whatever_their_sizes_are_called(compile_model):
    model = compile_model(
        """g (float[m, k] a, float[k, n] b, float[p, q] c, float[q, r] d)
           => (float[m, n] y, float[p, r] z) { y = MatMul(a, b)  z = MatMul(c, d) }"""
    )
    kernels = model.report["kernels"]  # each product's variants
    first, second = kernels[: len(kernels) // 2], kernels[len(kernels) // 2 :]
    assert first
    assert [kernel["name"] for kernel in first] == [kernel["name"] for kernel in second]
    assert not re.search(r"\b[mnk]\b", str([kernel.get("grid") for kernel in second]))
    random = np.random.default_rng(0)
    shapes = [(3, 40), (40, 70), (90, 9), (9, 5)]
    model.check([random.standard_normal(shape, np.float32) for shape in shapes])
