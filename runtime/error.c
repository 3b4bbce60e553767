#include "runtime/error.h"

#include <stdio.h>

#include "runtime/program.h"

static _Thread_local char message[TECC_MESSAGE_BYTES];

int32_t tecc_vfail(int32_t status, const char* format, va_list arguments) {
  vsnprintf(message, sizeof message, format, arguments);
  return status;
}

int32_t tecc_fail(int32_t status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tecc_vfail(status, format, arguments);
  va_end(arguments);
  return status;
}

int32_t tecc_out_of_host_memory(size_t bytes, const char* purpose) {
  return tecc_fail(MODEL_OUT_OF_MEMORY, "out of host memory: cannot allocate %zu bytes for %s",
                   bytes, purpose);
}

int32_t tecc_check_fault(int32_t fault) {
  if (fault == 0) return MODEL_OK;
  if (fault < 0 || (size_t)fault > tecc_this_program.fault_count) {
    return tecc_fail(MODEL_BAD_DATA, "a kernel raised the unknown fault %d", fault);
  }
  return tecc_fail(MODEL_BAD_DATA, "%s", tecc_this_program.faults[fault - 1]);
}

const char* tecc_error_message(void) {
  return message;
}

int32_t tecc_null_argument(const char* name) {
  return tecc_fail(MODEL_INVALID_ARGUMENT, "the argument '%s' is NULL", name);
}
