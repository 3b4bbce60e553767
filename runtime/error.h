/* Failures: a status for the caller's code, and a message per thread for people. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/model_abi.h"

#define TECC_MESSAGE_BYTES 1024

/* Sets the thread's message and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) int32_t tecc_fail(int32_t status, const char* format,
                                                              ...);
__attribute__((cold, format(printf, 2, 0))) int32_t tecc_vfail(int32_t status, const char* format,
                                                               va_list arguments);

__attribute__((cold)) int32_t tecc_out_of_host_memory(size_t bytes, const char* purpose);

/* The error for a fault flag's value; MODEL_OK if no kernel raised it. */
int32_t tecc_check_fault(int32_t fault);

const char* tecc_error_message(void);

int32_t tecc_null_argument(const char* name);
