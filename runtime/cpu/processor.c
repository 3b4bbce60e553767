#define _GNU_SOURCE
#include "runtime/cpu/processor.h"

#include <fcntl.h>
#include <sched.h>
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

/* Reads digits and moves past them; 0 if there are none. strtol would tie the archive to the
 * newer C libraries, which rename it. */
static int64_t parse_count(const char** text) {
  int64_t value = 0;
  for (; **text >= '0' && **text <= '9' && value < INT32_MAX; ++*text) {
    value = value * 10 + (**text - '0');
  }
  return value;
}

/* The one or two numbers that a small file starts with; 0 for one that is not there. */
static void read_counts(const char* path, int64_t counts[2]) {
  char contents[64] = "";
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    if (read(file, contents, sizeof contents - 1) < 0) contents[0] = '\0';
    close(file);
  }
  const char* text = contents;
  counts[0] = parse_count(&text);
  if (*text == ' ') ++text;
  counts[1] = parse_count(&text);
}

/* The cores' worth of time that the container allows, rounded up; 0 if it sets no limit. */
static int64_t quota_cores(void) {
  int64_t limit[2];
  read_counts("/sys/fs/cgroup/cpu.max", limit);
  if (limit[0] == 0) {
    int64_t period[2];
    read_counts("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", limit);
    read_counts("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period);
    limit[1] = period[0];
  }
  return limit[1] > 0 ? (limit[0] + limit[1] - 1) / limit[1] : 0;
}

int32_t tecc_usable_cores(void) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  const int64_t quota = quota_cores();
  if (quota > 0 && quota < cores) cores = quota;
  if (cores > TECC_MAX_THREADS) return TECC_MAX_THREADS;
  return cores > 1 ? (int32_t)cores : 1;
}

int32_t tecc_default_thread_count(int32_t* count) {
  const char* setting = getenv("TECC_NUM_THREADS");
  if (!setting || !*setting) {
    *count = tecc_usable_cores();
    return MODEL_OK;
  }
  const char* rest = setting;
  const int64_t value = parse_count(&rest);
  if (*rest || value < 1 || value > TECC_MAX_THREADS) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "TECC_NUM_THREADS: expected a number from 1 to %d, got '%s'", TECC_MAX_THREADS,
                     setting);
  }
  *count = (int32_t)value;
  return MODEL_OK;
}
