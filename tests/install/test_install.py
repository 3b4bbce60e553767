"""An installed tecc, after it has been moved."""

import os
import re
import shutil
import sys
import tarfile

import numpy as np
import onnx
import pytest

import tecc
from tests.harness import BUILD, HAS_CUDA, ROOT, parse_model, python_environment, run
from tests.install.user import (
    CMAKE,
    assert_builds_a_plugin_and_runs_a_model,
    assert_self_contained,
    cached,
)

PROJECT = """
cmake_minimum_required(VERSION 3.19)
project(app LANGUAGES C CXX)
find_package(tecc 0.1 REQUIRED)
tecc_add_plugin(schedules batched_matmul.cpp)
tecc_add_model(product model.onnxtxt TARGET cpu PLUGINS schedules OPTIONS --dim batch=1)
add_executable(app app.c)
target_link_libraries(app PRIVATE product)
set_target_properties(app PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS app)
install(FILES $<TARGET_FILE:product::library> DESTINATION lib)
"""
APP = """
#include <stdio.h>
#include "product.h"

int main(void) {
  float value = 3;
  int64_t shape[] = {1, 1, 1};
  model_tensor x = {.data = &value, .ndim = 3, .dtype = {MODEL_TYPE_FLOAT, 32, 1}, .shape = shape};
  model_tensor inputs[] = {x, x}, output = {0};
  if (model_run(NULL, inputs, 2, &output, 1) != MODEL_OK) return 1;
  printf("%g", *(float*)output.data);
}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run(CMAKE, "--install", BUILD, "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved elsewhere")


def test_it_loads_only_its_own_libraries_and_glibc(prefix):
    assert_self_contained(prefix)


def test_it_builds_a_plugin_and_runs_a_model(prefix, target, tmp_path):
    assert_builds_a_plugin_and_runs_a_model(prefix, target, tmp_path)


def test_each_bundled_package_has_its_licence(prefix):
    documents = prefix / "share/doc/tecc"
    assert "Apache License" in (documents / "LICENSE").read_text()
    index = (documents / "third-party/README").read_text()
    packages = {line.split()[0] for line in index.split("\n\n")[1].splitlines()}
    assert packages >= {"libonnx", "libprotobuf", "libabseil", "libstdcxx", "yaml-cpp", "cli11"}
    for name in [*packages, "GPL-3.0"]:
        assert list((documents / "third-party" / name).iterdir())


def test_a_model_is_a_cmake_target(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "app.c").write_text(APP)
    shutil.copy(ROOT / "models/plugins/batched_matmul.cpp", tmp_path)
    model = tmp_path / "model.onnxtxt"
    shutil.copy(ROOT / "models/scenarios/batched_matmul.onnxtxt", model)
    build = tmp_path / "build"
    generator = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={cached('CMAKE_MAKE_PROGRAM')}"]
    run(CMAKE, "-S", tmp_path, "-B", build, *generator, f"-DCMAKE_PREFIX_PATH={prefix}")
    run(CMAKE, "--build", build)
    assert run(build / "app").stdout == "9"
    assert "Compiling the model" not in run(CMAKE, "--build", build).stdout

    model.write_text(model.read_text().replace("r = MatMul(a, b)", "p = MatMul(a, b) r = Neg(p)"))
    assert "Compiling the model" in run(CMAKE, "--build", build, "--target", "product").stdout
    run(CMAKE, "--build", build)
    run(CMAKE, "--install", build, "--prefix", tmp_path / "deployed")
    shutil.rmtree(build)
    assert run(tmp_path / "deployed/bin/app").stdout == "-9"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_new_external_data_rebuilds_a_model(generator, prefix, tmp_path):
    source, build = tmp_path / "the source", tmp_path / "build"
    source.mkdir()
    (source / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.19)
      project(app LANGUAGES C)
      find_package(tecc REQUIRED)
      tecc_add_model(shift model.onnx TARGET cpu INPUT_VALUES k=0)""")
    model = parse_model("g (float[1] x, float k) => (float[1] y) { y = Sum(x, w, k) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), "w"))
    options = {"save_as_external_data": True, "location": "the weights", "size_threshold": 0}
    onnx.save(model, source / "model.onnx", **options)
    flags = [f"-DCMAKE_MAKE_PROGRAM={cached('CMAKE_MAKE_PROGRAM')}"] if generator == "Ninja" else []
    run(CMAKE, "-S", source, "-B", build, "-G", generator, *flags, f"-DCMAKE_PREFIX_PATH={prefix}")
    run(CMAKE, "--build", build)
    assert "Compiling the model" not in run(CMAKE, "--build", build).stdout

    (source / "the weights").write_bytes(np.float32([5]).tobytes())
    run(CMAKE, "--build", build)
    assert tecc.load(build / "shift.tecc/libshift.so")(np.float32([1])).tolist() == [6]


def test_the_examples_of_getting_started(prefix, tmp_path):
    page = (prefix / "share/doc/tecc/docs/getting-started.md").read_text()
    blocks = dict(re.findall(r"^```(\w*)\n(.*?)^```", page, re.M | re.S))
    for name, language in {"affine.onnxtxt": "", "main.c": "c", "CMakeLists.txt": "cmake"}.items():
        (tmp_path / name).write_text(blocks[language])
    commands = re.findall(r"^    ((?:tecc-|cc |cmake ).*)", page, re.M)
    script = "\n".join(commands).replace("=PREFIX", f"='{prefix}'")
    path = os.pathsep.join([str(prefix / "bin"), os.defpath, str(CMAKE.parent)])
    done = run("sh", "-ec", script, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert done.stdout.splitlines().count("4 6") == 3
    python = run(sys.executable, "-c", blocks["python"], cwd=tmp_path, env=python_environment())
    assert python.stdout == "[[4. 6.]]\n"


@pytest.mark.full
def test_a_clone_installs_and_packages(git_url, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", git_url, clone)
    run(clone / "dev", "install", "installed", cwd=tmp_path)
    run(clone / "dev", "package", "archives", cwd=tmp_path)
    shutil.rmtree(clone)
    (archive,) = (tmp_path / "archives").iterdir()
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    assert archive.name == f"{unpacked.name}.tar.gz"
    for prefix in (tmp_path / "installed", unpacked):
        assert_self_contained(prefix)
        for target in ["cpu", "cuda"] if HAS_CUDA else ["cpu"]:
            assert_builds_a_plugin_and_runs_a_model(prefix, target, tmp_path / "work")
