/* The cores that this process may use. The compiler asks too, so it needs nothing but libc. */
#ifndef TECC_RUNTIME_CPU_CORES_H
#define TECC_RUNTIME_CPU_CORES_H

#include <stdint.h>

#define TECC_MAX_THREADS 1024

#ifdef __cplusplus
extern "C" {
#endif

/* By the process's affinity, and the quotas of its cgroup and of those above it. */
int32_t tecc_usable_cores(void);

/* The cores' worth of time that the cgroups allow, rounded up; 0 if they set no limit. `process` is
 * a folder such as /proc/self. */
int64_t tecc_quota_cores(const char* process);

#ifdef __cplusplus
}
#endif

/* Reads digits and moves past them, up to an overflow; 0 if there are none. strtol would tie the
 * library to the newer C libraries, which rename it. */
static inline int64_t tecc_parse_count(const char** text) {
  int64_t value = 0;
  for (; **text >= '0' && **text <= '9' && value <= (INT64_MAX - (**text - '0')) / 10; ++*text) {
    value = value * 10 + (**text - '0');
  }
  return value;
}

#endif
