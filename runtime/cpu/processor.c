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

enum { kListBytes = 512 };

static const char kCapVariable[] = "TECC_MAX_CPU_ARCH";

/* Lists the program's instruction sets that the processor lacks. False if there are none. */
static bool lacks_features(const tecc_processor* cpu, char missing[kListBytes]) {
  missing[0] = '\0';
  for (const char* name = tecc_this_program.cpu_features; name && *name;) {
    const size_t length = strcspn(name, ",");
    if (!tecc_has_feature(cpu, name, length)) {
      const size_t used = strlen(missing);
      snprintf(missing + used, kListBytes - used, "%s%.*s", used ? ", " : "", (int)length, name);
    }
    name += length + (name[length] == ',');
  }
  return missing[0] != '\0';
}

/* Where the level stands in its family, whatever its extensions; -1 if it is none. */
static int rank_of(const char* level) {
  static const char* const kBases[] = {"aarch64", "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};
  const size_t length = strcspn(level, "+");
  for (int rank = 0; rank < (int)(sizeof kBases / sizeof *kBases); ++rank) {
    if (strlen(kBases[rank]) == length && strncasecmp(kBases[rank], level, length) == 0)
      return rank;
  }
  return -1;
}

static bool is_within(const char* level, const char* cap) {
  if (rank_of(level) != rank_of(cap)) return rank_of(level) < rank_of(cap);
  for (const char* added = strchr(level, '+'); added; added = strchr(added + 1, '+')) {
    char extension[kListBytes];
    snprintf(extension, sizeof extension, "%.*s", (int)strcspn(added + 1, "+") + 1, added);
    if (!strcasestr(cap, extension)) return false;
  }
  return true;
}

static bool has_bad_cap;

/* The lowest level stays if none suits, so that the message names the least that is needed. */
__attribute__((constructor(101))) static void choose_level(void) {
  if (!tecc_this_program.fallback) return;
  const char* cap = getenv(kCapVariable);
  const bool is_capped = cap && *cap;
  has_bad_cap = is_capped && rank_of(cap) < 0;
  const tecc_processor cpu = tecc_query_processor();
  char missing[kListBytes];
  while (tecc_this_program.fallback &&
         ((is_capped && !is_within(tecc_this_program.cpu_level, cap)) ||
          lacks_features(&cpu, missing))) {
    tecc_this_program = *tecc_this_program.fallback;
  }
}

int32_t tecc_check_cpu_features(void) {
  static atomic_bool passed; /* cpuid takes tens of microseconds in a virtual machine */
  if (atomic_load(&passed)) return MODEL_OK;
  if (has_bad_cap) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "%s: expected a level such as x86-64-v3",
                     kCapVariable);
  }
  const tecc_processor cpu = tecc_query_processor();
  char missing[kListBytes];
  if (lacks_features(&cpu, missing)) {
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
