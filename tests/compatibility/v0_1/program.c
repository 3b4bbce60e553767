/* Calls every function of the C ABI on affine.onnxtxt, through the header as it was released. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define CHECK(condition)                                                     \
  do {                                                                       \
    if (!(condition)) {                                                      \
      printf("line %d: %s: %s\n", __LINE__, #condition, model_last_error()); \
      exit(1);                                                               \
    }                                                                        \
  } while (0)

static const model_device kHost = {MODEL_DEVICE_CPU, 0};
static const model_dtype kFloat = {MODEL_TYPE_FLOAT, 32, 1};
static const model_dtype kInteger = {MODEL_TYPE_INT, 64, 1};

static void check_signature(int32_t device_type) {
  const model_signature* signature = model_get_signature();
  CHECK(signature && signature->struct_size >= sizeof *signature);
  CHECK(signature->abi_version == MODEL_ABI_VERSION && signature->device_type == device_type);
  CHECK(strcmp(signature->precision, "fp32") == 0 && strlen(signature->arch) > 0);
  CHECK(signature->input_count == 2 && signature->output_count == 2);
  const model_tensor_info* picks = &signature->inputs[1];
  CHECK(strcmp(picks->name, "picks") == 0 && strcmp(picks->type_name, "int64") == 0);
  CHECK(picks->dtype.code == MODEL_TYPE_INT && picks->dtype.bits == 64 && picks->ndim == 1);
  const model_dim* dims = signature->outputs[0].dims;
  CHECK(dims[0].size == -1 && dims[0].min == 0 && dims[0].max == INT64_MAX);
  CHECK(strcmp(dims[0].name, "rows") == 0 && dims[1].size == 2);
}

static void check_runs(model_context* context) {
  float x[] = {0, 1, 0, 0, 1, 1, 1};
  int64_t picks[] = {2};
  int64_t x_shape[] = {3, 2};
  int64_t x_strides[] = {2, 1};
  int64_t picks_shape[] = {1};
  model_tensor inputs[] = {{x, kHost, 2, kFloat, x_shape, x_strides, sizeof(float)},
                           {picks, kHost, 1, kInteger, picks_shape, NULL, 0}};

  int64_t y_shape[2];
  int64_t picked_shape[2];
  int64_t* shapes[] = {y_shape, picked_shape};
  CHECK(model_output_shapes(inputs, 2, shapes, 2) == MODEL_OK);
  CHECK(y_shape[0] == 3 && y_shape[1] == 2 && picked_shape[0] == 1);

  float y[6];
  model_tensor outputs[] = {{y, kHost, 2, kFloat, y_shape, NULL, 0}, {0}};
  CHECK(model_run(context, inputs, 1, outputs, 2) == MODEL_INVALID_ARGUMENT);
  inputs[0].dtype.code = MODEL_TYPE_INT;
  CHECK(model_run(context, inputs, 2, outputs, 2) == MODEL_WRONG_TYPE);
  inputs[0].dtype = kFloat;
  y_shape[0] = 2;
  CHECK(model_run(context, inputs, 2, outputs, 2) == MODEL_WRONG_SHAPE);
  y_shape[0] = 3;
  picks[0] = 3;
  CHECK(model_run(context, inputs, 2, outputs, 2) == MODEL_BAD_DATA);
  CHECK(strlen(model_last_error()) > 0 && outputs[1].data == NULL);
  picks[0] = 2;

  CHECK(model_run(context, inputs, 2, outputs, 2) == MODEL_OK);
  const float expected[] = {1, 2, 3, 4, 4, 6};
  for (int i = 0; i < 6; ++i) CHECK(y[i] == expected[i]);
  const float* picked = (const float*)((const char*)outputs[1].data + outputs[1].byte_offset);
  CHECK(outputs[1].ndim == 2 && outputs[1].shape[0] == 1 && picked[0] == 1 && picked[1] == 1);
  model_tensor_free(&outputs[1]);
  CHECK(outputs[1].data == NULL);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const int is_cuda = strcmp(argv[1], "cuda") == 0;
  check_signature(is_cuda ? MODEL_DEVICE_CUDA : MODEL_DEVICE_CPU);
  check_runs(NULL);

  const model_context_options options = {sizeof options, is_cuda ? 0 : 2, 0, NULL,
                                         MODEL_CONTEXT_PROFILE};
  model_context* context = NULL;
  CHECK(model_context_create(&options, &context) == MODEL_OK);
  check_runs(context);
  CHECK(model_context_synchronize(context) == MODEL_OK);
  const model_profile_event* events = NULL;
  size_t count = 0;
  CHECK(model_context_profile(context, &events, &count) == MODEL_OK && count > 0);
  for (size_t i = 0; i < count; ++i) {
    CHECK(strlen(events[i].name) > 0 && events[i].launch == (int64_t)i);
    CHECK(events[i].start_ns >= 0 && events[i].duration_ns >= 0);
    CHECK(events[i].flops >= 0 && events[i].bytes >= 0);
  }
  model_context_destroy(context);
  model_shutdown();
  return 0;
}
