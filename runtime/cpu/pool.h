/* A pool of threads that share the tasks of one kernel at a time. */
#pragma once

#include <stdbool.h>

#include "runtime/program.h"

#define TECC_MOST_PIECES 64

typedef struct tecc_pool tecc_pool;

typedef struct tecc_job {
  tecc_cpu_kernel kernel;
  const tecc_argument* arguments;
  int64_t task_count;
  int32_t share_count; /* at most the pool's size */
  int32_t
      pieces_per_share; /* 1 to TECC_MOST_PIECES; a piece is what another thread can take over */
  char* scratch;        /* thread i gets scratch + i * scratch_stride */
  size_t scratch_stride;
} tecc_job;

/* A pool of `size` threads, the caller included. The others start with the first job. */
int32_t tecc_pool_create(int32_t size, tecc_pool** result);

/* The one pool of the default size that all NULL contexts use, so that many callers do not
 * multiply the threads. */
int32_t tecc_pool_retain_shared(tecc_pool** result);

/* Ignores NULL. */
void tecc_pool_release(tecc_pool* pool);

int32_t tecc_pool_size(const tecc_pool* pool);

/* Runs the job and waits for it. Does nothing and returns false if the pool has another job. */
bool tecc_pool_try_run(tecc_pool* pool, const tecc_job* job);

/* Ends the threads of every pool that has no job, before their code is unloaded. */
void tecc_pools_stop(void);
