#include "runtime/cuda/queue.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/error.h"

/* Thousands of launches: only a loop makes so many, and the GPU should not wait for its end. */
static const size_t kMostPendingBytes = (size_t)1 << 20;

int32_t tecc_queue_open(tecc_cuda_queue* queue, const tecc_cuda_device* device, cu_stream stream,
                        tecc_profile* profile) {
  queue->device = device;
  queue->profile = profile;
  if (!stream) {
    /* A blocking stream keeps in order with the legacy default one, which PyTorch uses. */
    TECC_TRY(tecc_cuda_check(tecc_cu.stream_create(&stream, kCuStreamBlocking), "create a stream"));
    queue->owns_stream = true;
  }
  queue->stream = stream;
  return MODEL_OK;
}

void tecc_queue_close(tecc_cuda_queue* queue) {
  if (queue->stream) tecc_cu.stream_wait(queue->stream);
  tecc_graphs_release(&queue->graphs);
  for (size_t i = 0; i < queue->timer_count; ++i) tecc_cu.event_destroy(queue->timers[i]);
  if (queue->owns_stream) tecc_cu.stream_destroy(queue->stream);
  free(queue->timers);
  free(queue->pending.data);
}

int32_t tecc_queue_begin_run(tecc_cuda_queue* queue) {
  cu_enum capture = kCuNotCapturing;
  queue->issued = false;
  if (!queue->owns_stream) {
    TECC_TRY(tecc_cuda_check(tecc_cu.capture_status(queue->stream, &capture), "query the stream"));
  }
  queue->caller_captures = capture != kCuNotCapturing;
  queue->was_captured |= queue->caller_captures;
  return queue->profile ? tecc_queue_forbid_capture(queue, "time its kernels") : MODEL_OK;
}

void tecc_queue_abandon_run(tecc_cuda_queue* queue) {
  queue->pending.size = 0;
  if (queue->profile) queue->profile->count = 0;
  if (queue->issued && !queue->caller_captures) tecc_cu.stream_wait(queue->stream);
}

int32_t tecc_queue_add(tecc_cuda_queue* queue, tecc_command command,
                       const tecc_argument* arguments) {
  if (queue->pending.size > kMostPendingBytes) TECC_TRY(tecc_queue_flush(queue));
  TECC_TRY(tecc_commands_append(&queue->pending, command, arguments));
  /* An event takes its launch's cost as it is now, which a loop's next trip may change. */
  return queue->profile ? tecc_queue_flush(queue) : MODEL_OK;
}

/* A graph's copy may be bound to an allocation, and a caller can free one and get its address
 * again. So the allocation is part of the command. */
static int64_t allocation_of(tecc_command_kind kind, const void* pointer) {
  int64_t id = 0;
  if (kind == kCommandCopy) {
    tecc_cu.pointer_attribute(&id, kCuPointerAllocation, tecc_address_of(pointer));
  }
  return id;
}

int32_t tecc_queue_copy(tecc_cuda_queue* queue, tecc_command_kind kind, void* target,
                        const void* source, int64_t bytes) {
  const tecc_argument arguments[] = {{.pointer = target},
                                     {.pointer = (void*)source},
                                     {.size = bytes},
                                     {.size = allocation_of(kind, target)},
                                     {.size = allocation_of(kind, source)}};
  const tecc_command command = {.kind = kind,
                                .argument_count = sizeof arguments / sizeof *arguments};
  return tecc_queue_add(queue, command, arguments);
}

static int32_t record_timer(tecc_cuda_queue* queue, size_t index) {
  if (index == queue->timer_count) {
    const size_t bytes = (index + 1) * sizeof(cu_event);
    cu_event* timers = realloc(queue->timers, bytes);
    if (!timers) return tecc_out_of_host_memory(bytes, "the profile");
    queue->timers = timers;
    TECC_TRY(tecc_cuda_check(tecc_cu.event_create(&timers[index], 0), "create a timer"));
    ++queue->timer_count;
  }
  return tecc_cuda_check(tecc_cu.event_record(queue->timers[index], queue->stream),
                         "time a kernel");
}

static int32_t issue(tecc_cuda_queue* queue, tecc_command* command, const tecc_cublas_plan* plan) {
  tecc_profile* profile = command->kind <= kCommandLibraryCall ? queue->profile : NULL;
  if (profile) TECC_TRY(record_timer(queue, 2 * profile->count));
  bool by_library = false;
  TECC_TRY(tecc_command_issue(command, plan, queue->device, queue->stream, &by_library));
  if (!profile) return MODEL_OK;
  TECC_TRY(record_timer(queue, 2 * profile->count + 1));
  TECC_TRY(tecc_profile_add(profile, command->launch, 0, 0));
  if (by_library) profile->events[profile->count - 1].name = "cublasLtMatmul";
  return MODEL_OK;
}

static int32_t issue_one_by_one(tecc_cuda_queue* queue) {
  for (tecc_command* command = NULL; (command = tecc_commands_next(&queue->pending, command));) {
    /* Before any timer starts, as a steady run has its plans already. */
    tecc_cublas_plan plan = tecc_command_prepare(command);
    const int32_t status = issue(queue, command, &plan);
    tecc_cublas_release(&plan);
    TECC_TRY(status);
  }
  return MODEL_OK;
}

int32_t tecc_queue_flush(tecc_cuda_queue* queue) {
  if (queue->pending.size == 0) return MODEL_OK;
  const bool plainly = queue->caller_captures || queue->profile;
  const tecc_replay* replay =
      plainly ? NULL : tecc_graphs_for(&queue->graphs, &queue->pending, queue->device);
  queue->issued = true;
  const int32_t status =
      replay ? tecc_replay_launch(replay, queue->device, queue->stream) : issue_one_by_one(queue);
  queue->pending.size = 0;
  return status;
}

static cu_enum issue_transfer(cu_stream stream, tecc_transfer kind, void* target,
                              const void* source, size_t bytes) {
  switch (kind) {
    case kTransferToDevice: return tecc_cu.upload(tecc_address_of(target), source, bytes, stream);
    case kTransferToHost: return tecc_cu.download(target, tecc_address_of(source), bytes, stream);
    case kTransferZeros: return tecc_cu.fill(tecc_address_of(target), 0, bytes, stream);
    default: return tecc_cu.copy(tecc_address_of(target), tecc_address_of(source), bytes, stream);
  }
}

int32_t tecc_queue_transfer(tecc_cuda_queue* queue, tecc_transfer kind, void* target,
                            const void* source, int64_t bytes) {
  TECC_TRY(tecc_queue_flush(queue));
  queue->issued = true;
  return tecc_cuda_check(issue_transfer(queue->stream, kind, target, source, (size_t)bytes),
                         "copy a state");
}

int32_t tecc_queue_wait(tecc_cuda_queue* queue) {
  TECC_TRY(tecc_queue_forbid_capture(queue, "wait for the GPU"));
  return tecc_cuda_check(tecc_cu.stream_wait(queue->stream), "finish the work on the GPU");
}

int32_t tecc_queue_forbid_capture(const tecc_cuda_queue* queue, const char* need) {
  if (!queue->caller_captures) return MODEL_OK;
  return tecc_fail(MODEL_INVALID_ARGUMENT,
                   "the stream is being captured, and this run must %s. A captured run needs the "
                   "caller's own GPU buffers, and an earlier run with the same shapes",
                   need);
}

static int32_t time_since_first_timer(const tecc_cuda_queue* queue, size_t index, int64_t* ns) {
  float milliseconds = 0;
  TECC_TRY(
      tecc_cuda_check(tecc_cu.event_elapsed(&milliseconds, queue->timers[0], queue->timers[index]),
                      "read a timer"));
  *ns = llround((double)milliseconds * 1e6);
  return MODEL_OK;
}

int32_t tecc_queue_read_timers(tecc_cuda_queue* queue) {
  for (size_t i = 0; queue->profile && i < queue->profile->count; ++i) {
    model_profile_event* event = &queue->profile->events[i];
    int64_t end_ns = 0;
    TECC_TRY(time_since_first_timer(queue, 2 * i, &event->start_ns));
    TECC_TRY(time_since_first_timer(queue, 2 * i + 1, &end_ns));
    event->duration_ns = end_ns - event->start_ns;
  }
  return MODEL_OK;
}
