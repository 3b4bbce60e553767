/* What this machine's processor offers. */
#pragma once

#include <stdint.h>
#include <time.h>

#include "runtime/cpu/cores.h"

/* Fails, naming them, if the processor lacks instruction sets that the program uses. */
int32_t tecc_check_cpu_features(void);

/* $TECC_NUM_THREADS, or else the usable cores. */
int32_t tecc_default_thread_count(int32_t* count);

static inline int64_t tecc_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
