/* The services of program.h that both targets have. */
#include "runtime/context.h"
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
