/* Sizes and names of tensors, and the outputs that the library allocates. */
#pragma once

#include <stdbool.h>

#include "runtime/model_abi.h"
#include "runtime/program.h"

/* Memory that so many runs have not needed is given back. */
#define TECC_RUNS_UNTIL_GIVEN_BACK 64

/* A short text, returned by value so that it can stand among printf's arguments. */
typedef struct tecc_text {
  char chars[256];
} tecc_text;

/* As in "float32"; NULL for a type that ONNX does not have. */
const char* tecc_type_name(uint8_t code, uint8_t bits);

/* As tecc_type_name, for any type that a caller may pass. */
tecc_text tecc_type_text(model_dtype dtype);

/* As in "[1, 3, ?]", where ? stands for -1. */
tecc_text tecc_shape_text(int32_t rank, const int64_t* shape);

/* As in "[batch, 3]". */
tecc_text tecc_spec_shape_text(const tecc_tensor_spec* spec);

/* The bytes of a tensor of the spec's type and rank; -1 if a size is negative or they overflow. */
int64_t tecc_tensor_bytes(const tecc_tensor_spec* spec, const int64_t* shape);

/* An output that the library allocated. The tensor handed to the caller points to `shape`, which
 * is how model_tensor_free finds the rest. */
typedef struct tecc_owned_tensor {
  void* data;
  size_t capacity;
  model_device device;
  int64_t shape[];
} tecc_owned_tensor;

int32_t tecc_owned_tensor_create(const tecc_tensor_spec* spec, const int64_t* shape, int64_t bytes,
                                 model_device device, tecc_owned_tensor** result);

/* Ignores NULL. */
void tecc_owned_tensor_destroy(tecc_owned_tensor* owned);

/* Large outputs on the host are kept once they are freed, since the C library would give a later
 * run fresh pages, and each of those costs a fault. The first of these counts a run. */
void tecc_spare_outputs_age(void);
void tecc_spare_outputs_release(void);

model_tensor tecc_owned_tensor_view(tecc_owned_tensor* owned, const tecc_tensor_spec* spec);

/* The inverse of tecc_owned_tensor_view; NULL for a zeroed struct. */
tecc_owned_tensor* tecc_owned_tensor_of(const model_tensor* view);

static inline bool tecc_is_gpu(model_device device) {
  return device.device_type == MODEL_DEVICE_CUDA || device.device_type == MODEL_DEVICE_CUDA_MANAGED;
}
