/* The services of program.h that both targets have. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/context.h"
#include "runtime/cpu/cores.h"
#include "runtime/error.h"

static int32_t size_overflowed(void) {
  return tecc_fail(MODEL_WRONG_SHAPE,
                   "these inputs give an intermediate tensor a size that overflows");
}

int32_t tecc_broken_constraint(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tecc_vfail(MODEL_WRONG_SHAPE, format, arguments);
  va_end(arguments);
  return MODEL_WRONG_SHAPE;
}

int32_t tecc_workspace(tecc_call* call, size_t slot, int64_t bytes, int64_t kept_bytes,
                       char** data) {
  if (bytes < 0 || kept_bytes < 0) return size_overflowed();
  tecc_note_request(tecc_context_of(call), bytes);
  return tecc_this_program.backend->workspace(tecc_context_of(call), slot, bytes, kept_bytes, data);
}

int32_t tecc_output(tecc_call* call, size_t index, const int64_t* shape, void** data) {
  model_context* context = tecc_context_of(call);
  TECC_TRY(tecc_bind_output(context->binding, index, shape));
  return tecc_this_program.backend->output(context, index, data);
}

int32_t tecc_copy(tecc_call* call, void* target, const void* source, int64_t bytes) {
  if (bytes < 0) return size_overflowed();
  if (bytes == 0 || target == source) return MODEL_OK;
  return tecc_this_program.backend->copy(tecc_context_of(call), target, source, bytes);
}

int32_t tecc_read(tecc_call* call, void* host_target, const void* source, int64_t bytes) {
  if (bytes < 0) return size_overflowed();
  return tecc_this_program.backend->read(tecc_context_of(call), host_target, source, bytes);
}

static int32_t read_seed_variable(uint64_t* seed) {
  const char* setting = getenv("TECC_SEED");
  if (!setting || !*setting) return MODEL_OK;
  const char* rest = setting + (*setting == '+');
  const int64_t value = tecc_parse_count(&rest);
  if (*rest || value < 1) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "TECC_SEED: expected a number from 1 on, got '%s'",
                     setting);
  }
  *seed = (uint64_t)value;
  return MODEL_OK;
}

int32_t tecc_random_seed(tecc_call* call, int64_t* seed) {
  model_context* context = tecc_context_of(call);
  if (context->seed == 0) TECC_TRY(read_seed_variable(&context->seed));
  uint64_t bits = context->seed;
  if (bits != 0) {
    /* A long stride keeps the sequences of nearby seeds apart. */
    context->seed += 0x9e3779b97f4a7c15;
  } else if (syscall(SYS_getrandom, &bits, sizeof bits, 0) != sizeof bits) {
    /* Asking in each run, and not once, also sets the children of a fork apart. */
    return tecc_fail(MODEL_DEVICE_ERROR, "the system gave no random seed: set TECC_SEED");
  }
  *seed = (int64_t)(bits & INT64_MAX);
  return MODEL_OK;
}
