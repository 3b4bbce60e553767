/* Calls and their right results, as tests/runtime/recording.py writes them. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "tests/runtime/callers/model_calls.h"

enum { kMostTensors = 64, kMostAxes = 16 };

typedef struct recorded_tensor {
  model_tensor view;
  int64_t shape[kMostAxes];
  size_t bytes;
} recorded_tensor;

typedef struct recorded_call {
  int32_t status;
  char* message; /* a part of it, if the call must fail */
  size_t input_count;
  size_t output_count;
  recorded_tensor inputs[kMostTensors];
  recorded_tensor outputs[kMostTensors];
} recorded_call;

typedef struct recording {
  size_t count;
  recorded_call* calls;
} recording;

static inline int64_t read_number(FILE* file) {
  int64_t number = 0;
  REQUIRE(fread(&number, sizeof number, 1, file) == 1);
  return number;
}

/* With not a byte to spare, so that AddressSanitizer sees any overrun. */
static inline void* allocate_exactly(size_t bytes) {
  void* memory = bytes > 0 ? malloc(bytes) : NULL;
  REQUIRE(memory || bytes == 0);
  return memory;
}

static inline void* read_bytes(FILE* file, size_t* bytes) {
  *bytes = (size_t)read_number(file);
  void* data = allocate_exactly(*bytes);
  REQUIRE(!data || fread(data, *bytes, 1, file) == 1);
  return data;
}

static inline size_t read_tensors(FILE* file, recorded_tensor* tensors) {
  const size_t count = (size_t)read_number(file);
  REQUIRE(count <= kMostTensors);
  for (recorded_tensor* tensor = tensors; tensor < tensors + count; ++tensor) {
    tensor->view = (model_tensor){.shape = tensor->shape, .dtype.lanes = 1};
    tensor->view.dtype.code = (uint8_t)read_number(file);
    tensor->view.dtype.bits = (uint8_t)read_number(file);
    tensor->view.ndim = (int32_t)read_number(file);
    REQUIRE(tensor->view.ndim <= kMostAxes);
    for (int32_t axis = 0; axis < tensor->view.ndim; ++axis)
      tensor->shape[axis] = read_number(file);
    tensor->view.data = read_bytes(file, &tensor->bytes);
  }
  return count;
}

static inline recording read_recording(const char* path) {
  FILE* file = fopen(path, "rb");
  REQUIRE(file);
  recording result = {.count = (size_t)read_number(file)};
  result.calls = calloc(result.count, sizeof *result.calls);
  REQUIRE(result.calls);
  for (recorded_call* call = result.calls; call < result.calls + result.count; ++call) {
    size_t length = 0;
    call->status = (int32_t)read_number(file);
    call->message = read_bytes(file, &length);
    call->input_count = read_tensors(file, call->inputs);
    call->output_count = read_tensors(file, call->outputs);
  }
  fclose(file);
  return result;
}

/* float32 within the relative L2 error of the other tests, and the rest exactly. */
static inline bool has_data_of(const void* data, const recorded_tensor* expected) {
  if (expected->bytes == 0 || memcmp(data, expected->view.data, expected->bytes) == 0) return true;
  if (expected->view.dtype.code != MODEL_TYPE_FLOAT || expected->view.dtype.bits != 32)
    return false;
  const float* got = data;
  const float* wanted = expected->view.data;
  double error = 0;
  double scale = 0;
  for (size_t i = 0; i < expected->bytes / sizeof(float); ++i) {
    if (isfinite(wanted[i])) {
      error += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
      scale += (double)wanted[i] * wanted[i];
    } else if (got[i] != wanted[i] && !(isnan(got[i]) && isnan(wanted[i]))) {
      return false;
    }
  }
  return error <= 1e-4 * 1e-4 * scale;
}

/* Makes the call, into buffers of the caller's or of the library's, and checks all of its result.
 */
static inline void replay(const model_calls* model, model_context* context,
                          const recorded_call* call, bool own_buffers) {
  model_tensor inputs[kMostTensors];
  model_tensor outputs[kMostTensors] = {0};
  own_buffers = own_buffers && call->status == MODEL_OK;
  for (size_t i = 0; i < call->input_count; ++i) inputs[i] = call->inputs[i].view;
  for (size_t i = 0; own_buffers && i < call->output_count; ++i) {
    outputs[i] = call->outputs[i].view;
    outputs[i].data = allocate_exactly(call->outputs[i].bytes);
  }
  const int32_t status =
      model->run(context, inputs, call->input_count, outputs, call->output_count);
  const bool fails_so = status == MODEL_OK || strstr(model->last_error(), call->message);
  if (status != call->status || !fails_so) fprintf(stderr, "%d: %s\n", status, model->last_error());
  REQUIRE(status == call->status && fails_so);

  for (size_t i = 0; i < call->output_count; ++i) {
    const recorded_tensor* expected = &call->outputs[i];
    if (status != MODEL_OK) {
      REQUIRE(outputs[i].data == NULL);
      continue;
    }
    REQUIRE(outputs[i].ndim == expected->view.ndim);
    REQUIRE(memcmp(outputs[i].shape, expected->shape, outputs[i].ndim * sizeof(int64_t)) == 0);
    REQUIRE(has_data_of(outputs[i].data, expected));
    if (own_buffers) {
      free(outputs[i].data);
    } else {
      model->tensor_free(&outputs[i]);
    }
  }
}
