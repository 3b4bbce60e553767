#define _GNU_SOURCE
#include "runtime/cpu/processor.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cpu/features.h"
#include "runtime/error.h"
#include "runtime/program.h"

int32_t tecc_check_cpu_features(void) {
  static atomic_bool passed; /* cpuid takes tens of microseconds in a virtual machine */
  const char* name = tecc_this_program.cpu_features;
  if (!name || atomic_load(&passed)) return MODEL_OK;

  const tecc_processor cpu = tecc_query_processor();
  char missing[512] = "";
  while (*name) {
    const size_t length = strcspn(name, ",");
    if (!tecc_has_feature(&cpu, name, length)) {
      const size_t used = strlen(missing);
      snprintf(missing + used, sizeof missing - used, "%s%.*s", used ? ", " : "", (int)length,
               name);
    }
    name += length + (name[length] == ',');
  }
  if (missing[0]) {
    return tecc_fail(MODEL_UNSUPPORTED_HARDWARE,
                     "this library was compiled for %s, and this processor lacks %s: compile the "
                     "model again with a lower --arch",
                     tecc_this_program.arch, missing);
  }
  atomic_store(&passed, true);
  return MODEL_OK;
}

int32_t tecc_default_thread_count(int32_t* count) {
  const char* setting = getenv("TECC_NUM_THREADS");
  if (!setting || !*setting) {
    *count = tecc_usable_cores();
    return MODEL_OK;
  }
  const char* rest = setting;
  const int64_t value = tecc_parse_count(&rest);
  if (*rest || value < 1 || value > TECC_MAX_THREADS) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "TECC_NUM_THREADS: expected a number from 1 to %d, got '%s'", TECC_MAX_THREADS,
                     setting);
  }
  *count = (int32_t)value;
  return MODEL_OK;
}
