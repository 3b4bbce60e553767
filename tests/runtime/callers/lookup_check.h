/* One checked call of the lookup model. */
#pragma once

#include "tests/runtime/callers/model_calls.h"

enum { kMostRows = 200, kPicks = 3 };

/* The library allocates `sum`, and `picked` is the caller's. */
static inline void check_lookup(const model_calls* model, model_context* context, int64_t rows,
                                int seed) {
  float x[4 * kMostRows];
  float y[4 * kMostRows];
  int64_t indices[kPicks] = {4 * rows - 1, 0, seed % (4 * rows)};
  float picked[kPicks] = {0};
  for (int i = 0; i < 4 * rows; ++i) {
    x[i] = (float)(i + seed);
    y[i] = (float)(i % 7);
  }

  int64_t table_shape[] = {rows, 4};
  int64_t list_shape[] = {kPicks};
  const model_device host = {MODEL_DEVICE_CPU, 0};
  const model_dtype float32 = {MODEL_TYPE_FLOAT, 32, 1};
  const model_tensor inputs[] = {{x, host, 2, float32, table_shape, NULL, 0},
                                 {y, host, 2, float32, table_shape, NULL, 0},
                                 {indices, host, 1, {MODEL_TYPE_INT, 64, 1}, list_shape, NULL, 0}};
  model_tensor outputs[] = {{0}, {picked, host, 1, float32, list_shape, NULL, 0}};
  const int32_t status = model->run(context, inputs, 3, outputs, 2);
  if (status != MODEL_OK) fprintf(stderr, "%s\n", model->last_error());
  REQUIRE(status == MODEL_OK);

  const float* sum = outputs[0].data;
  REQUIRE(outputs[0].shape[0] == rows);
  for (int i = 0; i < 4 * rows; ++i) REQUIRE(sum[i] == x[i] * (float)(i % 4 + 1) + y[i]);
  for (int i = 0; i < kPicks; ++i) REQUIRE(picked[i] == sum[indices[i]]);
  model->tensor_free(&outputs[0]);
}
