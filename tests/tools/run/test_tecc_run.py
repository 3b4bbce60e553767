"""tecc-run, on the hand-written programs of tests/runtime/programs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save_tensor

from tests.harness import BUILD, CompiledModel, launcher, one_arch, run, tool

LOOKUP = BUILD / "tests/programs/lookup_cpu.so"
X = np.arange(12, dtype=np.float32).reshape(3, 4)
Y = np.ones((3, 4), np.float32)
INDICES = np.int64([11, 0])
SUM = X * np.float32([1, 2, 3, 4]) + Y
PICKED = SUM.ravel()[INDICES]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "y": Y, "indices": INDICES, "sum": SUM, "picked": PICKED}.items():
        np.save(name, array)


def tecc_run(arguments, library=LOOKUP, status=0, target="cpu"):
    done = run(*launcher(target), tool("tecc-run"), library, *arguments.split(), status=status)
    return done.stdout + done.stderr


def test_prints_the_signature():
    assert tecc_run("").splitlines() == [
        "cpu model for any, precision fp32, ABI version 1",
        "input  x: float32[rows, 4]",
        "input  y: float32[rows, 4]",
        "input  indices: int64[count=0:1000]",
        "output sum: float32[rows, 4]",
        "output picked: float32[count=0:1000]",
    ]


def test_help_and_version():
    assert "\n  tecc-run model.so --profile" in run(tool("tecc-run"), "--help").stdout
    assert re.fullmatch(r"tecc-run \d+\.\d+\.\d+\n", run(tool("tecc-run"), "--version").stdout)


def test_compares_named_and_unnamed_files(target):
    library = BUILD / f"tests/programs/lookup_{target}.so"
    arguments = "-i y.npy -i x=x.npy -i indices.npy -e picked=picked.npy -e sum.npy"
    assert tecc_run(arguments, library, target=target).count("matches, exactly") == 2


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (SUM + np.float32(X == 6), "worst at [1, 2], expected 20, got 19"),
        (np.where(X == 5, np.float32("nan"), SUM), "at [1, 1], expected nan, got 11"),
        (SUM.T, "expected f32[4, 3], got f32[3, 4]"),
        (SUM.astype(np.float64), "expected f64[3, 4], got f32[3, 4]"),
    ],
)
def test_says_where_an_output_differs(wrong, message):
    np.save("wrong", wrong)
    assert message in tecc_run("-i x.npy -i y.npy -e wrong.npy", status=1)


def test_the_tolerance_is_relative():
    np.save("near", SUM * np.float32(1.001))
    tecc_run("-i x.npy -i y.npy -e near.npy", status=1)
    assert "relative error 0.001" in tecc_run("-i x.npy -i y.npy -e near.npy --tolerance 0.002")


def test_reads_a_data_set_of_pb_files(tmp_path):
    typed = helper.make_tensor("", TensorProto.INT64, [2], INDICES.tolist())
    tensors = {"input_2": typed} | {
        name: numpy_helper.from_array(array)
        for name, array in {"input_0": X, "input_1": Y, "output_0": SUM, "output_1": PICKED}.items()
    }
    for name, tensor in tensors.items():
        (tmp_path / f"{name}.pb").write_bytes(tensor.SerializeToString())
    assert tecc_run("--data-set .").count("matches") == 2

    (tmp_path / "input_1.pb").write_bytes(tensors["input_1"].SerializeToString()[:-3])
    assert "cannot read ./input_1.pb" in tecc_run("--data-set .", status=1)
    assert "the model has 3 inputs" in tecc_run("--data-set nowhere", status=1)
    for missing in 1, 0:
        (tmp_path / f"output_{missing}.pb").unlink()
        assert f"2 outputs, and . has {missing} files" in tecc_run("--data-set .", status=1)


def test_saving_and_tracing_destroy_nothing(tmp_path):
    tecc_run("-i x.npy -i y.npy --save saved --trace trace.json --runs 1")
    np.save("saved/output_0", SUM + 1)
    (tmp_path / "notes.json").write_text("{}")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for arguments, message in [
        ("-i x.npy -i y.npy -e saved/output_0.npy --save saved", "is an input"),
        ("-i saved/input_1.npy -i saved/input_0.npy --save saved", "is an input"),
        ("-i x.npy --trace x.npy", "is an input"),
        ("--trace notes.json", "would overwrite"),
    ]:
        assert message in tecc_run(arguments, status=1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
    tecc_run("-i saved/input_0.npy -i saved/input_1.npy --save saved --trace trace.json --runs 1")
    assert np.array_equal(np.load("saved/output_0.npy"), SUM)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_every_layout_of_npy(version, tmp_path):
    with (tmp_path / "other.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(X.astype(">f4")), version)
    assert "matches, exactly" in tecc_run("-i other.npy -i y.npy -e sum.npy")


def test_refuses_every_truncation_of_an_npy_file(tmp_path):
    whole = (tmp_path / "x.npy").read_bytes()
    for size in range(0, len(whole), 7):
        (tmp_path / "cut.npy").write_bytes(whole[:size])
        assert "cannot read cut.npy" in tecc_run("-i cut.npy", status=1)
    (tmp_path / "huge.npy").write_bytes(
        whole.replace(b"(3, 4), }" + b" " * 12, b"(3000000000000, 4), }")
    )
    assert "needs 48000000000000 bytes" in tecc_run("-i huge.npy", status=1)


def test_random_inputs_follow_the_seed_and_the_sizes():
    for folder, seed in {"a": 1, "b": 1, "c": 2}.items():
        tecc_run(f"--dim rows=50 --dim count=7 --seed {seed} --save {folder}")
    x, y, indices = (np.load(f"a/input_{i}.npy") for i in range(3))
    assert x.shape == (50, 4) and -1 <= x.min() < -0.9 and 0.9 < x.max() < 1
    assert indices.shape == (7,) and set(indices) == {0, 1}
    np.testing.assert_allclose(np.load("a/output_0.npy"), x * [1, 2, 3, 4] + y, atol=1e-6)
    assert np.array_equal(x, np.load("b/input_0.npy"))
    assert not np.array_equal(x, np.load("c/input_0.npy"))
    assert "y[3, 4]: random" in tecc_run("-i x.npy")


def test_handles_scalars_and_sizes_that_depend_on_the_data():
    np.save("mixed", np.float32([-1, 2, 3]))
    tecc_run("-i mixed.npy --save . --time --runs 2", BUILD / "tests/programs/positives_cpu.so")
    assert np.load("output_0.npy").tolist() == [2, 3]
    assert np.load("output_1.npy").tolist() == 2


def test_times_and_profiles(tmp_path):
    text = tecc_run("--dim rows=50000 --time --runs 7 --profile --trace trace.json --threads 1")
    times = re.search(r"median (\S+) ms, p99 (\S+) ms, min (\S+) ms, over 7 runs", text)
    median, p99, fastest = map(float, times.groups())
    assert 0 < fastest <= median <= p99

    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    calls, microseconds, _, gflops, _, ceiling = rows["add"]
    assert calls == "1" and ceiling.endswith("%")
    assert float(gflops) == pytest.approx(200 / float(microseconds), rel=0.1, abs=0.06)
    assert rows["pick"][3:] == ["-", "-", "-"]
    assert rows["total"][0] == "3"
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["scale", "add", "pick"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-i z=x.npy", 1, "the model has no input 'z', only: x, y, indices"),
        ("-i x=x.npy -i x=y.npy", 1, "input 'x' is given twice"),
        ("-i missing.npy", 1, "cannot read missing.npy: No such file"),
        ("-i indices.npy", 1, "input 0 'x': expected float32, got int64"),
        ("-e x.npy -e x.npy -e x.npy", 1, "no output left"),
        ("--dim batch=2", 1, "no dimension 'batch'"),
        ("--dim count=2000", 1, "at most 1000"),
        ("--save x.npy/below", 1, "x.npy/below"),
        ("-i x.npy --dim rows=9", 1, "'rows' cannot be 9"),
        ("--tolerance 0.1", 2, "nothing without --expect or --data-set"),
        ("--runs 3", 2, "nothing without --time"),
        ("--time --peak-gbps 3", 2, "nothing without --profile"),
        ("--dim rows", 2, "expected NAME=SIZE"),
        ("--runs 0", 2, "--runs"),
    ],
)
def test_bad_arguments_get_a_reason(arguments, status, message):
    assert message in tecc_run(arguments, status=status)


def test_refuses_what_is_not_a_model(tmp_path):
    assert "cannot load the library" in tecc_run("", "x.npy", status=1)
    (tmp_path / "other.c").write_text("int other;")
    run("cc", "-shared", "other.c", "-o", "other.so")
    assert "not a model compiled by tecc" in tecc_run("", "other.so", status=1)


def traced_costs(model, flags=""):
    tecc_run(f"--trace trace.json {flags}", model.library, target=model.target)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    return [(event["args"]["flops"], event["args"]["bytes"]) for event in events]


def traced_flops(model):
    return [flops for flops, _ in traced_costs(model)]


def test_work_is_counted_where_sizes_come_from_data(compile_model):
    model = compile_model(
        """g (float[n] x, bool[n] keep) => (float[m] y) {
          kept = Compress(x, keep)  y = Exp(kept) }""",
        "--max-fusion-depth=1",
    )
    np.save("keep", np.arange(100) < 37)
    assert traced_costs(model, "-i keep=keep.npy")[-1] == (37, 2 * 37 * 4)


def test_each_trip_of_a_loop_has_its_own_work(compile_model):
    model = compile_model(
        """g (float[5] x, int64 trips) => (float[m] y) {
          y = Loop(trips, "", x) <body = doubling (int64 i, bool go, float[k] a)
            => (bool on, float[j] b) {
              on = Identity(go)  b = Concat<axis = 0>(a, a) }> }"""
    )
    np.save("trips", np.int64(3))
    moved = [size for _, size in traced_costs(model, "-i trips=trips.npy")]
    assert [size for size in moved if size >= 60][:3] == [3 * 4 * 5, 3 * 4 * 10, 3 * 4 * 20]


def test_a_state_counts_its_length_and_not_its_spare_room(compile_model):
    model = compile_model(
        """g (float[new, 4] x, float[old, 4] past) => (float[1, 4] y, float[all, 4] present) {
          present = Concat<axis = 0>(past, x)
          axes = Constant<value_ints = [0]>()
          y = ReduceSum(present, axes) }""",
        "--state=present=past",
    )
    Path("prompt").mkdir()
    save_tensor(numpy_helper.from_array(np.ones((9, 4), "f")), "prompt/input_0.pb")
    append, total = traced_costs(model, "--after prompt --dim new=1")
    assert (append, total) == ((0, 4 * 4), (10 * 4, (10 + 1) * 4 * 4))


@pytest.mark.parametrize(("count", "rows_read"), [(3, 3), (5000, 1000)])
def test_a_lookup_counts_the_rows_that_it_reads(compile_model, count, rows_read):
    model = compile_model(
        """g (float[1000, 8] table, int64[n] ids) => (float[n, 8] y) { y = Gather(table, ids) }"""
    )
    np.save("ids", np.arange(count) % 1000)
    [(_, moved)] = traced_costs(model, "-i ids=ids.npy")
    assert moved == count * 8 + (rows_read + count) * 8 * 4


def test_a_slice_counts_its_own_elements(compile_model):
    model = compile_model(
        """g (float[1000] x) => (float[10] y) <int64[1] start = {20}, int64[1] end = {30}> {
          y = Slice(x, start, end) }"""
    )
    assert [moved for _, moved in traced_costs(model)] == [2 * 10 * 4]


def test_a_copy_before_a_product_is_not_credited_with_its_arithmetic(compile_model):
    model = compile_model(
        """g (float[1, 3, 8, 8] x, float[16, 3, 5, 5] w) => (float[1, 16, 8, 8] y) {
          y = Conv<pads = [2, 2, 2, 2]>(x, w) }"""
    )
    assert traced_flops(model) == [0, 2 * (16 * 8 * 8) * (3 * 5 * 5)]


@pytest.mark.cuda
def test_nor_is_the_epilogue_after_a_librarys_product(tmp_path):
    text = """g (float[32, 64] x, float[64, 48] w) => (float[32, 48] y) {
      product = MatMul(x, w)  y = Erf(product) }"""
    model = CompiledModel(text, tmp_path, "cuda", "--libs", "cublas", *one_arch("cuda"))
    assert traced_flops(model) == [2 * 32 * 64 * 48, 0]
