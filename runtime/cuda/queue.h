/* A context's stream, and the work on its way there.
 *
 * A run collects its commands, and hands them over at its end or where it must wait for the GPU:
 * as one graph launch, if an earlier run had the same kernels there.
 * Every function here needs the device's context to be current. */
#pragma once

#include "runtime/backend.h"
#include "runtime/cuda/graphs.h"
#include "runtime/profile.h"

typedef struct tecc_cuda_queue {
  const tecc_cuda_device* device;
  cu_stream stream;
  bool owns_stream;
  tecc_commands pending;
  tecc_graph_cache graphs;

  bool caller_captures; /* the caller is recording this run into a graph of its own */
  bool was_captured;    /* so a graph of the caller's may refer to the context's memory */
  bool issued;          /* some of this run is on the stream already */

  tecc_profile* profile; /* NULL unless kernels are timed */
  cu_event* timers;      /* two per event of the profile */
  size_t timer_count;
} tecc_cuda_queue;

/* Makes a stream if `stream` is NULL. tecc_queue_close follows even if this fails. */
int32_t tecc_queue_open(tecc_cuda_queue* queue, const tecc_cuda_device* device, cu_stream stream,
                        tecc_profile* profile);

/* Waits for the stream first. */
void tecc_queue_close(tecc_cuda_queue* queue);

int32_t tecc_queue_begin_run(tecc_cuda_queue* queue);

/* Ends a failed run. Afterwards the GPU no longer touches that run's memory. */
void tecc_queue_abandon_run(tecc_cuda_queue* queue);

int32_t tecc_queue_add(tecc_cuda_queue* queue, tecc_command command,
                       const tecc_argument* arguments);
int32_t tecc_queue_copy(tecc_cuda_queue* queue, tecc_command_kind kind, void* target,
                        const void* source, int64_t bytes);

/* Issues the pending commands and then this copy, which is no part of any graph. */
int32_t tecc_queue_transfer(tecc_cuda_queue* queue, tecc_transfer kind, void* target,
                            const void* source, int64_t bytes);

/* Issues the pending commands. */
int32_t tecc_queue_flush(tecc_cuda_queue* queue);

/* Waits for what has been issued. */
int32_t tecc_queue_wait(tecc_cuda_queue* queue);

/* Fails if the caller is capturing. `need` completes "this run must ...". */
int32_t tecc_queue_forbid_capture(const tecc_cuda_queue* queue, const char* need);

/* Puts the kernels' times into the profile. The queue must have been waited for. */
int32_t tecc_queue_read_timers(tecc_cuda_queue* queue);
