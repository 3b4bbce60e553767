/* sum = x * [1, 2, 3, 4] + y, and picked = sum.flat[indices]: symbols, a constraint, weights, a
 * workspace and a fault. */
#include <inttypes.h>

#include "tests/runtime/programs/target.h"

enum { kRows, kCount };
static const tecc_symbol kSymbols[] = {{"rows", 0, INT64_MAX}, {"count", 0, 1000}};
static const tecc_dim kTable[] = {{kRows, 0, "rows"}, {TECC_DIM_FIXED, 4, "4"}};
static const tecc_dim kList[] = {{kCount, 0, "count"}};
static const tecc_tensor_spec kInputs[] = {{"x", MODEL_TYPE_FLOAT, 32, 2, kTable},
                                           {"y", MODEL_TYPE_FLOAT, 32, 2, kTable},
                                           {"indices", MODEL_TYPE_INT, 64, 1, kList}};
static const tecc_tensor_spec kOutputs[] = {{"sum", MODEL_TYPE_FLOAT, 32, 2, kTable},
                                            {"picked", MODEL_TYPE_FLOAT, 32, 1, kList}};
static const char* const kFaults[] = {"node 'pick': an index is out of range"};
static _Alignas(TECC_ALIGNMENT) const float kWeights[] = {1, 2, 3, 4};

static int32_t output_shapes(const int64_t* symbols, int64_t* const* shapes) {
  if (symbols[kCount] > 4 * symbols[kRows]) {
    return tecc_broken_constraint("expected count <= 4 * rows, got %" PRId64, symbols[kCount]);
  }
  shapes[0][0] = symbols[kRows];
  shapes[0][1] = 4;
  shapes[1][0] = symbols[kCount];
  return MODEL_OK;
}

static int32_t run(tecc_call* call) {
  const int64_t rows = call->symbols[kRows];
  const int64_t count = call->symbols[kCount];
  char* scaled = NULL;
  void* sum = NULL;
  void* picked = NULL;
  TECC_TRY(tecc_workspace(call, 0, rows * 16, 0, &scaled));
  TECC_TRY(tecc_output(call, 0, (int64_t[]){rows, 4}, &sum));
  TECC_TRY(launch(call, scale_launch, rows, (operands){scaled, call->inputs[0], call->weights}));
  TECC_TRY(launch(call, add_launch, rows, (operands){sum, scaled, call->inputs[1]}));
  TECC_TRY(tecc_output(call, 1, &count, &picked));
  return launch(call, pick_launch, count,
                (operands){picked, sum, call->inputs[2], call->fault, 4 * rows});
}

static void launch_costs(const int64_t* symbols, tecc_cost* costs) {
  const double elements = 4 * (double)symbols[kRows];
  costs[scale_launch] = (tecc_cost){elements, 8 * elements};
  costs[add_launch] = (tecc_cost){elements, 12 * elements};
}

tecc_program tecc_this_program = {
    TARGET_FIELDS,
    .precision = "fp32",
    .symbol_count = COUNT_OF(kSymbols),
    .symbols = kSymbols,
    .input_count = COUNT_OF(kInputs),
    .inputs = kInputs,
    .output_count = COUNT_OF(kOutputs),
    .outputs = kOutputs,
    .launch_count = kLaunchCount,
    .launches = kLaunches,
    .fault_count = COUNT_OF(kFaults),
    .faults = kFaults,
    .workspace_count = 1,
    .weights_begin = (const unsigned char*)kWeights,
    .weights_end = (const unsigned char*)kWeights + sizeof kWeights,
    .output_shapes = output_shapes,
    .run = run,
    .launch_costs = launch_costs,
};
