/* Runs a program on an NVIDIA GPU. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/cuda/buffers.h"
#include "runtime/error.h"

/* What kernels may assume of an input or output. */
static const uintptr_t kTensorAlignment = 16;
static const int64_t kLargestGrid[3] = {INT32_MAX, 65535, 65535};

/* Where a tensor passes through when kernels cannot use it in place. */
typedef struct staging {
  tecc_cuda_buffer device;
  tecc_cuda_buffer pinned;
} staging;

typedef struct cuda_context {
  model_context base;
  tecc_cuda_device* device;
  tecc_cuda_queue queue;
  tecc_cuda_buffer* workspaces;
  staging* stagings; /* the inputs', then the outputs', then that of the symbols */
  tecc_cuda_buffer read_area;
  tecc_cublas cublas; /* opened by the first library call */

  /* The fault flag, then the arrival counters. The bytes between them stand in for the data of
   * empty tensors. */
  tecc_cuda_buffer fault;
  tecc_cuda_buffer fault_copy;
  bool fault_unchecked; /* a run has returned without looking at the flag */
  bool fault_stale;     /* the flag may be set, by a run whose failure has been reported */
} cuda_context;

static cuda_context* cuda_of(model_context* context) {
  return (cuda_context*)context;
}

static size_t staging_count(void) {
  return tecc_this_program.input_count + tecc_this_program.output_count + 1;
}

/* ---- The fault flag ---- */

static int32_t clear_fault(cuda_context* cuda) {
  TECC_TRY(tecc_queue_forbid_capture(&cuda->queue, "clear an earlier run's fault"));
  const size_t bytes = cuda->fault.capacity;
  TECC_TRY(
      tecc_cuda_check(tecc_cu.fill(tecc_address_of(cuda->fault.data), 0, bytes, cuda->queue.stream),
                      "clear the fault flag"));
  cuda->fault_stale = false;
  return MODEL_OK;
}

static int32_t request_fault(cuda_context* cuda) {
  if (tecc_this_program.fault_count == 0) return MODEL_OK;
  return tecc_queue_copy(&cuda->queue, kCommandDownload, cuda->fault_copy.data, cuda->fault.data,
                         sizeof(int32_t));
}

/* Waits for the issued commands, which end with a request_fault. */
static int32_t await_fault(cuda_context* cuda) {
  TECC_TRY(tecc_queue_wait(&cuda->queue));
  cuda->fault_unchecked = false;
  if (tecc_this_program.fault_count == 0) return MODEL_OK;
  const int32_t fault = *(const int32_t*)cuda->fault_copy.data;
  cuda->fault_stale = fault != 0;
  return tecc_check_fault(fault);
}

static int32_t drain(cuda_context* cuda) {
  TECC_TRY(tecc_queue_forbid_capture(&cuda->queue, "wait for the GPU"));
  TECC_TRY(request_fault(cuda));
  TECC_TRY(tecc_queue_flush(&cuda->queue));
  return await_fault(cuda);
}

/* ---- Contexts ---- */

static int32_t open_on_device(cuda_context* cuda, cu_stream stream) {
  model_context* context = &cuda->base;
  tecc_cuda_queue* queue = &cuda->queue;
  TECC_TRY(
      tecc_queue_open(queue, cuda->device, stream, context->profiling ? &context->profile : NULL));
  const size_t flag_bytes = TECC_ALIGNMENT + TECC_ARRIVAL_COUNTERS * sizeof(uint32_t);
  TECC_TRY(tecc_reserve_device(queue, &cuda->fault, flag_bytes, 0, "a context"));
  TECC_TRY(tecc_reserve_pinned(queue, &cuda->fault_copy, sizeof(int32_t)));
  context->call.weights = tecc_pointer_of(cuda->device->weights);
  context->call.sm = cuda->device->sm;
  context->call.multiprocessors = cuda->device->multiprocessors;
  context->call.fault = (int32_t*)cuda->fault.data;
  context->call.arrivals = (uint32_t*)(cuda->fault.data + TECC_ALIGNMENT);
  return clear_fault(cuda);
}

static int32_t open_context(model_context* context, const model_context_options* options) {
  cuda_context* cuda = cuda_of(context);
  const size_t bytes = staging_count() * sizeof(staging) +
                       tecc_this_program.workspace_count * sizeof(tecc_cuda_buffer);
  cuda->stagings = calloc(1, bytes);
  if (!cuda->stagings) return tecc_out_of_host_memory(bytes, "a context");
  cuda->workspaces = (tecc_cuda_buffer*)(cuda->stagings + staging_count());

  TECC_TRY(tecc_cuda_device_retain(options->device_id, &cuda->device));
  TECC_TRY(tecc_cuda_enter(cuda->device));
  return tecc_cuda_leave(open_on_device(cuda, options->stream));
}

static void release_grown_buffers(cuda_context* cuda) {
  for (size_t i = 0; i < staging_count(); ++i) {
    tecc_release_device(&cuda->stagings[i].device);
    tecc_release_pinned(&cuda->stagings[i].pinned);
  }
  for (size_t i = 0; i < tecc_this_program.workspace_count; ++i) {
    tecc_release_device(&cuda->workspaces[i]);
  }
  tecc_release_pinned(&cuda->read_area);
}

/* Sets no message, as the run's own failure is the one to report. */
static void release_buffers(model_context* context) {
  cuda_context* cuda = cuda_of(context);
  if (tecc_cuda_push(cuda->device->context) != kCuSuccess) return;
  if (tecc_cu.stream_wait(cuda->queue.stream) == kCuSuccess) {
    tecc_graphs_forget(&cuda->queue.graphs);
    release_grown_buffers(cuda);
  }
  tecc_cuda_pop();
}

static bool has_lent_buffers(model_context* context) {
  return cuda_of(context)->queue.was_captured;
}

static void close_context(model_context* context) {
  cuda_context* cuda = cuda_of(context);
  if (cuda->device) {
    /* If the driver is shutting down, these calls fail harmlessly, and host memory is freed. */
    const bool entered = tecc_cuda_push(cuda->device->context) == kCuSuccess;
    tecc_queue_close(&cuda->queue);
    tecc_cublas_close(&cuda->cublas);
    release_grown_buffers(cuda);
    tecc_release_device(&cuda->fault);
    tecc_release_pinned(&cuda->fault_copy);
    if (entered) tecc_cuda_pop();
    tecc_cuda_device_release(cuda->device);
  }
  free(cuda->stagings);
}

/* ---- Inputs and outputs ---- */

static bool is_staged(const tecc_span* span) {
  return span->bytes > 0 && (!span->on_gpu || (uintptr_t)span->data % kTensorAlignment != 0);
}

/* A kernel that faults on a host pointer would take the process's CUDA context with it. */
static int32_t check_gpu_pointer(const cuda_context* cuda, const tecc_span* span, const char* role,
                                 const tecc_tensor_spec* spec) {
  if (!span->on_gpu || span->bytes == 0) return MODEL_OK;
  int owner = 0;
  const cu_enum result =
      tecc_cu.pointer_attribute(&owner, kCuPointerDevice, tecc_address_of(span->data));
  if (result == kCuSuccess && owner == cuda->device->id) return MODEL_OK;
  if (result == kCuSuccess) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "%s '%s': expected memory of GPU %d, as its device says, got that of GPU %d",
                     role, spec->name, cuda->device->id, owner);
  }
  if (result != kCuInvalidValue) return tecc_cuda_check(result, "look up a tensor's address");
  return tecc_fail(MODEL_INVALID_ARGUMENT,
                   "%s '%s': expected memory of GPU %d, as its device says, but the driver does "
                   "not know the address %p",
                   role, spec->name, cuda->device->id, (void*)span->data);
}

/* Gives the address at which kernels find the tensor. */
static int32_t place(cuda_context* cuda, const tecc_span* span, staging* stage, void** address) {
  if (!is_staged(span)) {
    *address = span->bytes > 0 ? span->data : cuda->fault.data + kTensorAlignment;
    return MODEL_OK;
  }
  const size_t bytes = (size_t)span->bytes;
  tecc_note_request(&cuda->base, span->bytes);
  TECC_TRY(tecc_reserve_device(&cuda->queue, &stage->device, bytes, 0, "an input or output"));
  *address = stage->device.data;
  return span->on_gpu ? MODEL_OK : tecc_reserve_pinned(&cuda->queue, &stage->pinned, bytes);
}

/* In a step, an input such as a mask grows with each token. Its copy should stay the same. */
static int64_t bytes_to_upload(int64_t bytes) {
  const int64_t most_padding = 1 << 20;
  if (tecc_this_program.state_count == 0 || tecc_this_program.isolates_tensors) return bytes;
  int64_t unit = 1 << 10;
  while (unit < bytes && unit < most_padding) unit *= 2;
  return (bytes + unit - 1) / unit * unit;
}

static int32_t upload(cuda_context* cuda, staging* stage, const void* source, int64_t bytes) {
  const int64_t padded = bytes_to_upload(bytes);
  tecc_note_request(&cuda->base, padded);
  TECC_TRY(tecc_reserve_device(&cuda->queue, &stage->device, (size_t)padded, 0, "an input"));
  TECC_TRY(tecc_reserve_pinned(&cuda->queue, &stage->pinned, (size_t)padded));
  memcpy(stage->pinned.data, source, (size_t)bytes);
  return tecc_queue_copy(&cuda->queue, kCommandUpload, stage->device.data, stage->pinned.data,
                         padded);
}

static int32_t send_symbols(cuda_context* cuda) {
  tecc_call* call = &cuda->base.call;
  staging* stage = &cuda->stagings[staging_count() - 1];
  const size_t bytes = tecc_this_program.symbol_count * sizeof *call->symbols;
  if (tecc_this_program.state_count == 0 || bytes == 0) return MODEL_OK;
  TECC_TRY(upload(cuda, stage, call->symbols, (int64_t)bytes));
  call->device_symbols = (const int64_t*)stage->device.data;
  return MODEL_OK;
}

static int32_t send_input(cuda_context* cuda, size_t index) {
  const tecc_span* span = &cuda->base.binding->inputs[index];
  staging* stage = &cuda->stagings[index];
  TECC_TRY(check_gpu_pointer(cuda, span, "input", &tecc_this_program.inputs[index]));
  void** address = &cuda->base.input_pointers[index];
  if (is_staged(span) && !span->on_gpu) {
    TECC_TRY(upload(cuda, stage, span->data, span->bytes));
    *address = stage->device.data;
    return MODEL_OK;
  }
  TECC_TRY(place(cuda, span, stage, address));
  if (!is_staged(span)) return MODEL_OK;
  return tecc_queue_copy(&cuda->queue, kCommandCopy, *address, span->data, span->bytes);
}

static staging* output_staging(cuda_context* cuda, size_t index) {
  return &cuda->stagings[tecc_this_program.input_count + index];
}

static int32_t output(model_context* context, size_t index, void** data) {
  cuda_context* cuda = cuda_of(context);
  const tecc_span* span = &context->binding->outputs[index];
  TECC_TRY(check_gpu_pointer(cuda, span, "output", &tecc_this_program.outputs[index]));
  return place(cuda, span, output_staging(cuda, index), data);
}

static int32_t request_output(cuda_context* cuda, size_t index) {
  const tecc_span* span = &cuda->base.binding->outputs[index];
  const staging* stage = output_staging(cuda, index);
  if (!is_staged(span)) return MODEL_OK;
  if (span->on_gpu) {
    return tecc_queue_copy(&cuda->queue, kCommandCopy, span->data, stage->device.data, span->bytes);
  }
  return tecc_queue_copy(&cuda->queue, kCommandDownload, stage->pinned.data, stage->device.data,
                         span->bytes);
}

static void deliver_output(cuda_context* cuda, size_t index) {
  const tecc_span* span = &cuda->base.binding->outputs[index];
  if (!is_staged(span) || span->on_gpu) return;
  memcpy(span->data, output_staging(cuda, index)->pinned.data, (size_t)span->bytes);
}

/* ---- Runs ---- */

static bool all_on_gpu(const tecc_span* spans, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!spans[i].on_gpu) return false;
  }
  return true;
}

static int32_t run_on_device(cuda_context* cuda) {
  const tecc_program* program = &tecc_this_program;
  const tecc_binding* binding = cuda->base.binding;
  tecc_cuda_queue* queue = &cuda->queue;
  /* A step must know that it succeeded before the state may change. */
  bool waits = cuda->base.implicit || program->state_count > 0 ||
               !all_on_gpu(binding->inputs, program->input_count) ||
               !all_on_gpu(binding->outputs, program->output_count);

  TECC_TRY(tecc_queue_begin_run(queue));
  if (waits) TECC_TRY(tecc_queue_forbid_capture(queue, "copy host tensors"));
  for (size_t i = 0; i < program->output_count; ++i) {
    if (!tecc_library_allocates(&binding->caller_outputs[i])) continue;
    TECC_TRY(tecc_queue_forbid_capture(queue, "allocate an output"));
    waits = true; /* or else the caller could free it while a kernel still writes it */
  }
  if (cuda->fault_stale) TECC_TRY(clear_fault(cuda));

  for (size_t i = 0; i < program->input_count; ++i) TECC_TRY(send_input(cuda, i));
  TECC_TRY(send_symbols(cuda));
  TECC_TRY(program->run(&cuda->base.call));
  for (size_t i = 0; i < program->output_count; ++i) TECC_TRY(request_output(cuda, i));
  if (waits) TECC_TRY(request_fault(cuda));
  TECC_TRY(tecc_queue_flush(queue));
  if (!waits) {
    cuda->fault_unchecked = true;
    return MODEL_OK;
  }
  TECC_TRY(await_fault(cuda));
  for (size_t i = 0; i < program->output_count; ++i) deliver_output(cuda, i);
  return MODEL_OK;
}

static int32_t run(model_context* context) {
  cuda_context* cuda = cuda_of(context);
  TECC_TRY(tecc_cuda_enter(cuda->device));
  const int32_t status = run_on_device(cuda);
  if (status != MODEL_OK) {
    tecc_queue_abandon_run(&cuda->queue);
    /* This run's fault must not fail the next one, but an earlier run's must not be lost. */
    if (cuda->queue.issued && !cuda->fault_unchecked) cuda->fault_stale = true;
  }
  cuda->queue.caller_captures = false;
  return tecc_cuda_leave(status);
}

static int32_t synchronize(model_context* context) {
  cuda_context* cuda = cuda_of(context);
  TECC_TRY(tecc_cuda_enter(cuda->device));
  /* The caller may have replayed a captured run, so the flag is read even with no run pending. */
  int32_t status = cuda->fault_stale ? clear_fault(cuda) : MODEL_OK;
  if (status == MODEL_OK) status = drain(cuda);
  if (status == MODEL_OK) status = tecc_queue_read_timers(&cuda->queue);
  return tecc_cuda_leave(status);
}

/* ---- Services ---- */

static int32_t workspace(model_context* context, size_t slot, int64_t bytes, int64_t kept_bytes,
                         char** data) {
  cuda_context* cuda = cuda_of(context);
  tecc_cuda_buffer* buffer = &cuda->workspaces[slot];
  if (buffer->data && !tecc_device_buffer_fits(buffer, (size_t)bytes)) {
    TECC_TRY(tecc_queue_forbid_capture(&cuda->queue, "allocate memory"));
    TECC_TRY(tecc_queue_flush(&cuda->queue)); /* pending commands may use the old memory */
  }
  TECC_TRY(tecc_reserve_device(&cuda->queue, buffer, (size_t)bytes, (size_t)kept_bytes,
                               "the workspace"));
  *data = buffer->data;
  return MODEL_OK;
}

static int32_t copy(model_context* context, void* target, const void* source, int64_t bytes) {
  return tecc_queue_copy(&cuda_of(context)->queue, kCommandCopy, target, source, bytes);
}

static int32_t transfer(model_context* context, tecc_transfer kind, void* target,
                        const void* source, int64_t bytes) {
  cuda_context* cuda = cuda_of(context);
  TECC_TRY(tecc_cuda_enter(cuda->device));
  return tecc_cuda_leave(tecc_queue_transfer(&cuda->queue, kind, target, source, bytes));
}

/* The caller's own copy of the bytes at `address`, if they are of an input on the host. */
static const char* host_original(const cuda_context* cuda, const void* address) {
  for (size_t i = 0; i < tecc_this_program.input_count; ++i) {
    const tecc_span* span = &cuda->base.binding->inputs[i];
    const uintptr_t offset = (uintptr_t)address - (uintptr_t)cuda->base.input_pointers[i];
    if (!span->on_gpu && offset < (uintptr_t)span->bytes) return span->data + offset;
  }
  return NULL;
}

static int32_t read_back(model_context* context, void* target, const void* source, int64_t bytes) {
  cuda_context* cuda = cuda_of(context);
  if (bytes == 0) return drain(cuda);
  const char* original = host_original(cuda, source);
  if (original) {
    memcpy(target, original, (size_t)bytes);
    return MODEL_OK;
  }
  TECC_TRY(tecc_reserve_pinned(&cuda->queue, &cuda->read_area, (size_t)bytes));
  TECC_TRY(tecc_queue_copy(&cuda->queue, kCommandDownload, cuda->read_area.data, source, bytes));
  TECC_TRY(drain(cuda));
  memcpy(target, cuda->read_area.data, (size_t)bytes);
  return MODEL_OK;
}

/* `library_call` may be NULL. */
static int32_t add_launch(cuda_context* cuda, size_t launch, const tecc_library_call* library_call,
                          const tecc_argument* arguments, size_t argument_count,
                          const int64_t* grid) {
  if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0) return MODEL_OK;
  const char* name = tecc_this_program.launches[launch].name;
  if (argument_count > TECC_MAX_KERNEL_ARGUMENTS) {
    return tecc_fail(MODEL_DEVICE_ERROR, "kernel %s has %zu arguments, and a GPU takes %d", name,
                     argument_count, TECC_MAX_KERNEL_ARGUMENTS);
  }
  tecc_command command = {kCommandLaunch, (uint32_t)launch, {0}, (uint32_t)argument_count};
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] < 0 || grid[axis] > kLargestGrid[axis]) {
      return tecc_fail(MODEL_WRONG_SHAPE,
                       "these inputs are too large: kernel %s needs %" PRId64
                       " blocks along %c, and a GPU takes %" PRId64,
                       name, grid[axis], "xyz"[axis], kLargestGrid[axis]);
    }
    command.grid[axis] = (uint32_t)grid[axis];
  }
  if (!library_call) return tecc_queue_add(&cuda->queue, command, arguments);

  tecc_argument joined[TECC_LIBRARY_CALL_ARGUMENTS + TECC_MAX_KERNEL_ARGUMENTS];
  memcpy(joined, library_call, sizeof *library_call);
  memcpy(joined + TECC_LIBRARY_CALL_ARGUMENTS, arguments, argument_count * sizeof *arguments);
  command.kind = kCommandLibraryCall;
  command.argument_count += TECC_LIBRARY_CALL_ARGUMENTS;
  return tecc_queue_add(&cuda->queue, command, joined);
}

int32_t tecc_launch_cuda(tecc_call* call, size_t launch, const tecc_argument* arguments,
                         size_t argument_count, int64_t grid_x, int64_t grid_y, int64_t grid_z) {
  return add_launch(cuda_of(tecc_context_of(call)), launch, NULL, arguments, argument_count,
                    (const int64_t[]){grid_x, grid_y, grid_z});
}

int32_t tecc_launch_cublas(tecc_call* call, size_t launch, const tecc_cublas_call* library_call,
                           const tecc_argument* arguments, size_t argument_count, int64_t grid_x,
                           int64_t grid_y, int64_t grid_z) {
  cuda_context* cuda = cuda_of(tecc_context_of(call));
  if (!cuda->cublas.is_open) {
    TECC_TRY(tecc_queue_forbid_capture(&cuda->queue, "start cuBLASLt"));
    TECC_TRY(tecc_cublas_open(&cuda->cublas));
  }
  const tecc_library_call addressed = {&cuda->cublas, *library_call};
  return add_launch(cuda, launch, cuda->cublas.handle ? &addressed : NULL, arguments,
                    argument_count, (const int64_t[]){grid_x, grid_y, grid_z});
}

const tecc_backend tecc_cuda_backend = {
    .device_type = MODEL_DEVICE_CUDA,
    .api_anchor = &tecc_api_anchor,
    .context_size = sizeof(cuda_context),
    .open = open_context,
    .close = close_context,
    .run = run,
    .release_buffers = release_buffers,
    .workspace = workspace,
    .output = output,
    .copy = copy,
    .read = read_back,
    .transfer = transfer,
    .check_gpu = tecc_cuda_check_hardware,
    .has_lent_buffers = has_lent_buffers,
    .synchronize = synchronize,
    .allocate_output = tecc_cuda_allocate_output,
    .free_output = tecc_cuda_free_output,
    .shutdown = tecc_cuda_unload_unused_devices,
};
