"""Models with their own prefixes, linked into one program."""

import re

import pytest

from tests.harness import ROOT, CompiledModel, launcher, one_arch, run, tool

PROGRAM = r"""
#include <stdio.h>
#include <string.h>
#include "twice/model.h"
#include "plain/model.h"
#include "square/model.h"
#include "twice/model.h"

#define REQUIRE(condition) if (!(condition)) return printf("not %s\n", #condition), 1

int main(void) {
  float three = 3;
  int64_t shape[] = {1};
  model_tensor x = {&three, {MODEL_DEVICE_CPU, 0}, 1, {MODEL_TYPE_FLOAT, 32, 1}, shape, NULL, 0};
  model_tensor y[3];
  model_context* context = NULL;
  memset(y, 0, sizeof y);
  REQUIRE(twice_context_create(NULL, &context) == MODEL_OK);

  REQUIRE(square_run(context, &x, 1, &y[0], 1) == MODEL_INVALID_ARGUMENT);
  REQUIRE(strstr(square_last_error(), "another model") && !*twice_last_error());
  square_context_destroy(context);

  REQUIRE(twice_run(context, &x, 1, &y[0], 1) == MODEL_OK);
  REQUIRE(square_run(NULL, &y[0], 1, &y[1], 1) == MODEL_OK);
  REQUIRE(model_run(NULL, &y[1], 1, &y[2], 1) == MODEL_OK);
  printf("%g\n", *(float*)y[2].data);
  twice_tensor_free(&y[0]);
  square_tensor_free(&y[1]);
  model_tensor_free(&y[2]);
  twice_context_destroy(context);
  twice_shutdown();
  square_shutdown();
  model_shutdown();
  return 0;
}
"""


def graph(node):
    return f"g (float[N] x) => (float[N] y) {{ y = {node} }}"


def exports(library):
    return set(run("nm", "-D", "--defined-only", "-j", library).stdout.split())


def test_three_models_link_into_one_program(target, tmp_path):
    prefixed = [*one_arch(target), "--symbol-prefix"]
    models = [
        CompiledModel(graph("Add(x, x)"), tmp_path / "twice", target, *prefixed, "twice"),
        CompiledModel(graph("Mul(x, x)"), tmp_path / "square", target, *prefixed, "square"),
        CompiledModel(graph("Neg(x)"), tmp_path / "plain", "cpu"),
    ]
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text(PROGRAM)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wredundant-decls", "-Werror"]
    run("cc", *strict, source, *(model.library for model in models), "-o", program)
    assert run(*launcher(target), program).stdout == "-36\n"


@pytest.mark.parametrize("prefix", ["bert", "model_v2"])
def test_only_the_prefixed_names_are_exported_and_tecc_run_finds_them(prefix, tmp_path):
    project = tmp_path / "project"
    flags = ["--symbol-prefix", prefix, "--emit-source", project]
    library = CompiledModel(graph("Neg(x)"), tmp_path, "cpu", *flags).library
    endings = re.findall(r"\bmodel(_\w+)\(", (ROOT / "runtime/model_abi.h").read_text())
    run("make", "-j2", "-C", project)
    for each in library, project / "model.so":
        assert exports(each) == {prefix + ending for ending in endings}
        assert "output y[1]" in run(tool("tecc-run"), each, "--run").stdout


@pytest.mark.parametrize("prefix", ["", "2nd", "_x", "my-model", "a;b", "é", "tecc", "tecc_cpu"])
def test_a_bad_prefix_is_bad_usage(prefix, tmp_path):
    flags = ["--target", "cpu", "-o", tmp_path / "m.so", "--symbol-prefix", prefix]
    assert "--symbol-prefix" in run(tool("tecc-compile"), "m.onnx", *flags, status=2).stderr
