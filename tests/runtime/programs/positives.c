/* The positive elements of x, and their number: a size that depends on the data, a workspace
 * that grows during a run, copies and a scalar. */
#include "tests/runtime/programs/target.h"

static const tecc_symbol kLength = {"length", 1, INT64_MAX};
static const tecc_dim kAll = {0, 0, "length"};
static const tecc_dim kFound = {TECC_DIM_DERIVED, 0, "found"};
static const tecc_tensor_spec kInput = {"x", MODEL_TYPE_FLOAT, 32, 1, &kAll};
static const tecc_tensor_spec kOutputs[] = {{"positives", MODEL_TYPE_FLOAT, 32, 1, &kFound},
                                            {"total", MODEL_TYPE_INT, 64, 0, NULL}};

static int32_t output_shapes(const int64_t* symbols, int64_t* const* shapes) {
  (void)symbols;
  shapes[0][0] = -1;
  return MODEL_OK;
}

static int32_t run(tecc_call* call) {
  operands on = {.first = call->inputs[0], .size = call->symbols[0]};
  char* workspace = NULL;
  int64_t found = 0;
  TECC_TRY(tecc_workspace(call, 0, sizeof found, 0, &workspace));
  on.out = workspace;
  TECC_TRY(launch(call, count_launch, 1, on));
  TECC_TRY(tecc_read(call, &found, workspace, sizeof found));

  TECC_TRY(tecc_workspace(call, 0, TECC_ALIGNMENT + 4 * found, sizeof found, &workspace));
  on.out = workspace + TECC_ALIGNMENT;
  TECC_TRY(launch(call, filter_launch, 1, on));

  void* output = NULL;
  TECC_TRY(tecc_output(call, 0, &found, &output));
  TECC_TRY(tecc_copy(call, output, on.out, 4 * found));
  TECC_TRY(tecc_output(call, 1, NULL, &output));
  return tecc_copy(call, output, workspace, sizeof found);
}

tecc_program tecc_this_program = {
    TARGET_FIELDS,
    .precision = "fp32",
    .symbol_count = 1,
    .symbols = &kLength,
    .input_count = 1,
    .inputs = &kInput,
    .output_count = COUNT_OF(kOutputs),
    .outputs = kOutputs,
    .launch_count = kLaunchCount,
    .launches = kLaunches,
    .workspace_count = 1,
    .output_shapes = output_shapes,
    .run = run,
};
