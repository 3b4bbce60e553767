/* Checks a call's tensors against the program, and keeps what the run needs of them. */
#pragma once

#include "runtime/tensor.h"

/* A tensor's checked memory. */
typedef struct tecc_span {
  char* data;
  int64_t bytes;
  bool on_gpu;
} tecc_span;

typedef struct tecc_binding {
  int64_t* symbols;
  int64_t** output_shapes; /* -1 for a size that depends on the data */
  tecc_span* inputs;
  tecc_span* outputs;        /* empty until tecc_bind_output, where the library allocates */
  tecc_owned_tensor** owned; /* per output: what this run allocated, or NULL */
  model_tensor* caller_outputs;
  /* Given: NULL, or the shape of each of a state's tensors, with NULL for one that is fresh. */
  int64_t* const* held_shapes;
  int64_t** state_shapes; /* in this call */
} tecc_binding;

static inline bool tecc_library_allocates(const model_tensor* output) {
  return output->dtype.bits == 0;
}

/* The binding and its arrays are one block: release it with free(). */
int32_t tecc_binding_create(tecc_binding** result);

/* Checks the counts, and that the arrays are there. Everything below relies on it. */
int32_t tecc_check_counts(const void* inputs, size_t input_count, const void* outputs,
                          size_t output_count);

/* Reads the symbols from the inputs' and the state's shapes, and computes the outputs' shapes. */
int32_t tecc_bind_shapes(tecc_binding* binding, const model_tensor* inputs);

/* Checks everything that can be checked before a run on GPU `device_id`. */
int32_t tecc_bind_tensors(tecc_binding* binding, const model_tensor* inputs, model_tensor* outputs,
                          int32_t device_id);

/* Checks the caller's buffer against an output's final shape, or allocates the output. */
int32_t tecc_bind_output(tecc_binding* binding, size_t index, const int64_t* shape);

/* Checks a tensor on the host that is to be a state's, and gives its memory. */
int32_t tecc_bind_state_tensor(size_t index, const model_tensor* tensor, tecc_span* span);

/* Ends a run: hands the allocated outputs to the caller, or frees them. */
void tecc_binding_finish(tecc_binding* binding, bool succeeded);
