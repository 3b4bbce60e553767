/* Runs a program on the host's own processor. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/context.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/processor.h"
#include "runtime/error.h"
#include "runtime/weights.h"

/* Handing a share to another core, and moving its data there, costs around a microsecond. */
static const int64_t kLeastCyclesPerShare = 5000;
/* A piece that another thread takes over finds none of its data in that thread's cache. */
static const int64_t kLeastCyclesPerPiece = 40000;
static const size_t kHugePageBytes = (size_t)2 << 20;

typedef struct host_buffer {
  char* data;
  size_t capacity; /* without the spare bytes */
} host_buffer;

typedef struct cpu_context {
  model_context base;
  tecc_pool* pool;
  host_buffer* workspaces;
  host_buffer scratch;
  int32_t fault;
  int64_t run_start_ns;
  size_t last_launch;
  bool is_odd_trip; /* of a loop, which shows in a launch that is no later than the last */
  /* Stands in for the data of empty tensors, so that a clamped index has somewhere to go. */
  int64_t nothing[TECC_SPARE_BYTES / sizeof(int64_t)];
} cpu_context;

static cpu_context* cpu_of(model_context* context) {
  return (cpu_context*)context;
}

static void release(host_buffer* buffer) {
  free(buffer->data);
  *buffer = (host_buffer){NULL, 0};
}

static int32_t reserve(host_buffer* buffer, size_t bytes, size_t kept_bytes, const char* purpose) {
  /* An empty buffer keeps its spare bytes, as a clamped index goes there. */
  const bool exact = tecc_this_program.isolates_tensors && bytes > 0;
  if (buffer->data && (exact ? bytes == buffer->capacity : bytes <= buffer->capacity)) {
    return MODEL_OK;
  }
  const size_t capacity = exact ? bytes : tecc_grown_capacity(buffer->capacity, bytes);
  if (kept_bytes > buffer->capacity) kept_bytes = buffer->capacity;
  if (kept_bytes > capacity) kept_bytes = capacity;
  if (kept_bytes == 0) release(buffer); /* first, as there may not be room for both */

  const size_t spare = exact ? 0 : TECC_SPARE_BYTES;
  const bool huge = capacity >= kHugePageBytes;
  void* data = NULL;
  if (posix_memalign(&data, huge ? kHugePageBytes : TECC_ALIGNMENT, capacity + spare)) {
    return tecc_out_of_host_memory(capacity, purpose);
  }
  /* Only a hint: huge pages spare strided kernels most of their TLB misses. */
  if (huge) madvise(data, capacity, MADV_HUGEPAGE);
  if (kept_bytes > 0) memcpy(data, buffer->data, kept_bytes);
  free(buffer->data);
  *buffer = (host_buffer){data, capacity};
  return MODEL_OK;
}

static int32_t open_context(model_context* context, const model_context_options* options) {
  cpu_context* cpu = cpu_of(context);
  if (options->device_id != 0 || options->stream) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "options: a cpu model takes no device_id or stream");
  }
  if (options->threads > TECC_MAX_THREADS) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "options: expected at most %d threads, got %d",
                     TECC_MAX_THREADS, options->threads);
  }
  context->call.weights = (const char*)tecc_weights().data;
  context->call.fault = &cpu->fault;

  const size_t bytes = (tecc_this_program.workspace_count + 1) * sizeof *cpu->workspaces;
  cpu->workspaces = calloc(1, bytes);
  if (!cpu->workspaces) return tecc_out_of_host_memory(bytes, "a context");

  if (context->implicit) return tecc_pool_retain_shared(&cpu->pool);
  int32_t threads = options->threads;
  if (threads == 0) TECC_TRY(tecc_default_thread_count(&threads));
  return tecc_pool_create(threads, &cpu->pool);
}

static void release_buffers(model_context* context) {
  cpu_context* cpu = cpu_of(context);
  for (size_t i = 0; cpu->workspaces && i < tecc_this_program.workspace_count; ++i) {
    release(&cpu->workspaces[i]);
  }
  release(&cpu->scratch);
}

static void close_context(model_context* context) {
  cpu_context* cpu = cpu_of(context);
  tecc_pool_release(cpu->pool);
  release_buffers(context);
  free(cpu->workspaces);
}

static void* address_of(cpu_context* cpu, const tecc_span* span) {
  return span->bytes > 0 ? (void*)span->data : cpu->nothing;
}

static int32_t run(model_context* context) {
  cpu_context* cpu = cpu_of(context);
  for (size_t i = 0; i < tecc_this_program.input_count; ++i) {
    context->input_pointers[i] = address_of(cpu, &context->binding->inputs[i]);
  }
  cpu->fault = 0;
  cpu->last_launch = SIZE_MAX;
  cpu->is_odd_trip = true; /* until the first launch */
  if (context->profiling) cpu->run_start_ns = tecc_now_ns();
  TECC_TRY(tecc_this_program.run(&context->call));
  return tecc_check_fault(cpu->fault);
}

static int32_t workspace(model_context* context, size_t slot, int64_t bytes, int64_t kept_bytes,
                         char** data) {
  host_buffer* buffer = &cpu_of(context)->workspaces[slot];
  TECC_TRY(reserve(buffer, (size_t)bytes, (size_t)kept_bytes, "the workspace"));
  *data = buffer->data;
  return MODEL_OK;
}

static int32_t output(model_context* context, size_t index, void** data) {
  *data = address_of(cpu_of(context), &context->binding->outputs[index]);
  return MODEL_OK;
}

static int32_t copy(model_context* context, void* target, const void* source, int64_t bytes) {
  (void)context;
  memmove(target, source, (size_t)bytes);
  return MODEL_OK;
}

static int32_t transfer(model_context* context, tecc_transfer kind, void* target,
                        const void* source, int64_t bytes) {
  if (kind != kTransferZeros) return copy(context, target, source, bytes);
  memset(target, 0, (size_t)bytes);
  return MODEL_OK;
}

static int32_t read_back(model_context* context, void* target, const void* source, int64_t bytes) {
  TECC_TRY(tecc_check_fault(cpu_of(context)->fault));
  if (bytes > 0) memcpy(target, source, (size_t)bytes);
  return MODEL_OK;
}

static int32_t share_count(const cpu_context* cpu, int64_t task_count, int64_t work) {
  int64_t count = tecc_pool_size(cpu->pool);
  if (count > task_count) count = task_count;
  const bool overflowed = work < 0;
  if (!overflowed && count > work / kLeastCyclesPerShare) count = work / kLeastCyclesPerShare;
  return count > 1 ? (int32_t)count : 1;
}

static int32_t pieces_per_share(const tecc_job* job, int64_t work) {
  int64_t count = job->task_count / job->share_count;
  const int64_t worthwhile = work / job->share_count / kLeastCyclesPerPiece;
  const bool overflowed = work < 0;
  if (!overflowed && count > worthwhile) count = worthwhile;
  if (count > TECC_MOST_PIECES) count = TECC_MOST_PIECES;
  return count > 1 ? (int32_t)count : 1;
}

static int32_t assign_scratch(cpu_context* cpu, int64_t bytes, tecc_job* job) {
  const size_t padded = (size_t)bytes + TECC_SPARE_BYTES + TECC_ALIGNMENT - 1;
  job->scratch_stride = padded - padded % TECC_ALIGNMENT;
  int64_t total = 0;
  if (bytes < 0 || __builtin_mul_overflow(job->scratch_stride, job->share_count, &total)) {
    return tecc_fail(MODEL_WRONG_SHAPE, "these inputs make a kernel's scratch size overflow");
  }
  tecc_note_request(&cpu->base, total);
  TECC_TRY(reserve(&cpu->scratch, (size_t)total, 0, "a kernel's scratch"));
  job->scratch = cpu->scratch.data;
  return MODEL_OK;
}

/* A loop's kernels read the same weights in each trip. Going backwards in every other one, they
 * start with what the cache still holds. */
static void run_alone(const tecc_job* job, bool is_odd_trip) {
  tecc_share share = {.end = job->task_count, .scratch = job->scratch};
  if (!is_odd_trip || job->task_count > TECC_MOST_PIECES) {
    job->kernel(&share, job->arguments);
    return;
  }
  for (; share.end > 0; --share.end) {
    share.begin = share.end - 1;
    job->kernel(&share, job->arguments);
    share.continues = true;
  }
}

int32_t tecc_launch_cpu(tecc_call* call, size_t launch, tecc_cpu_kernel kernel,
                        const tecc_argument* arguments, int64_t task_count, int64_t scratch_bytes,
                        int64_t work) {
  if (task_count <= 0) return MODEL_OK;
  model_context* context = tecc_context_of(call);
  cpu_context* cpu = cpu_of(context);
  tecc_job job = {.kernel = kernel,
                  .arguments = arguments,
                  .task_count = task_count,
                  .share_count = share_count(cpu, task_count, work)};
  job.pieces_per_share = pieces_per_share(&job, work);
  TECC_TRY(assign_scratch(cpu, scratch_bytes, &job));
  if (launch <= cpu->last_launch) cpu->is_odd_trip = !cpu->is_odd_trip;
  cpu->last_launch = launch;

  const int64_t start = context->profiling ? tecc_now_ns() : 0;
  /* A busy pool means that other callers are using the cores, so running alone loses nothing. */
  if (job.share_count == 1 || !tecc_pool_try_run(cpu->pool, &job)) {
    run_alone(&job, cpu->is_odd_trip);
  }
  if (!context->profiling) return MODEL_OK;
  const int64_t duration = tecc_now_ns() - start;
  return tecc_profile_add(&context->profile, launch, start - cpu->run_start_ns, duration);
}

/* Also runs at exit, when other threads may be in a call, so it takes only what is idle. */
__attribute__((destructor)) static void unload(void) {
  tecc_implicit_contexts_release();
  tecc_pools_stop();
}

const tecc_backend tecc_cpu_backend = {
    .device_type = MODEL_DEVICE_CPU,
    .api_anchor = &tecc_api_anchor,
    .context_size = sizeof(cpu_context),
    .open = open_context,
    .close = close_context,
    .run = run,
    .release_buffers = release_buffers,
    .workspace = workspace,
    .output = output,
    .copy = copy,
    .read = read_back,
    .transfer = transfer,
    .check_processor = tecc_check_cpu_features,
};
