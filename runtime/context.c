#include "runtime/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "runtime/error.h"
#include "runtime/state/state.h"
#include "runtime/weights.h"

/* Less than this is not worth giving back. */
static const int64_t kLeastBytesGivenBack = 8 << 20;
/* A small run asks for less than this part of the largest request. */
static const int64_t kSmallPart = 4;

static int32_t set_up(model_context* context, const model_context_options* options) {
  TECC_TRY(tecc_binding_create(&context->binding));
  const size_t bytes = (tecc_this_program.input_count + 1) * sizeof(void*);
  context->input_pointers = malloc(bytes);
  if (!context->input_pointers) return tecc_out_of_host_memory(bytes, "a context");
  context->call.symbols = context->binding->symbols;
  context->call.inputs = context->input_pointers;
  context->device_id = options->device_id;
  context->seed = options->seed;
  context->profiling = (options->flags & MODEL_CONTEXT_PROFILE) != 0;
  uint64_t revision = 0;
  TECC_TRY(tecc_weights_begin_use(&revision));
  TECC_TRY(tecc_this_program.backend->open(context, options));
  return tecc_weights_end_use(revision);
}

static int32_t create(const model_context_options* options, bool implicit, model_context** result) {
  const tecc_backend* backend = tecc_this_program.backend;
  if (backend->check_processor) TECC_TRY(backend->check_processor());
  TECC_TRY(tecc_weights_retain());
  model_context* context = calloc(1, backend->context_size);
  if (!context) {
    tecc_weights_release();
    return tecc_out_of_host_memory(backend->context_size, "a context");
  }
  context->program = &tecc_this_program;
  context->implicit = implicit;
  const int32_t status = set_up(context, options);
  if (status != MODEL_OK) {
    tecc_context_destroy(context);
    return status;
  }
  *result = context;
  return MODEL_OK;
}

int32_t tecc_context_create(const model_context_options* options, model_context** result) {
  return create(options, false, result);
}

void tecc_context_destroy(model_context* context) {
  tecc_this_program.backend->close(context);
  tecc_profile_release(&context->profile);
  free(context->input_pointers);
  free(context->binding);
  free(context);
  tecc_weights_release();
}

int32_t tecc_context_check(const model_context* context) {
  if (context->program == &tecc_this_program) return MODEL_OK;
  return tecc_fail(MODEL_INVALID_ARGUMENT, "the context was made by another model's library");
}

int32_t tecc_context_enter(model_context* context) {
  TECC_TRY(tecc_context_check(context));
  if (!atomic_exchange_explicit(&context->in_use, true, memory_order_acquire)) return MODEL_OK;
  return tecc_fail(MODEL_BUSY, "another thread is using this context: give each thread its own");
}

int32_t tecc_context_leave(model_context* context, int32_t status) {
  atomic_store_explicit(&context->in_use, false, memory_order_release);
  return status;
}

int32_t tecc_device_of(const model_tensor* inputs, const model_tensor* outputs) {
  const tecc_program* program = &tecc_this_program;
  if (program->backend->device_type == MODEL_DEVICE_CPU) return 0;
  for (size_t i = 0; i < program->input_count; ++i) {
    if (tecc_is_gpu(inputs[i].device)) return inputs[i].device.device_id;
  }
  for (size_t i = 0; i < program->output_count; ++i) {
    if (tecc_is_gpu(outputs[i].device)) return outputs[i].device.device_id;
  }
  return 0;
}

static int32_t run_bound(model_context* context) {
  if (context->state) TECC_TRY(tecc_state_prepare(context));
  if (context->profiling) {
    TECC_TRY(tecc_profile_begin(&context->profile, context->binding->symbols));
    context->call.costs = context->profile.costs;
  }
  uint64_t revision = 0;
  TECC_TRY(tecc_weights_begin_use(&revision));
  TECC_TRY(tecc_this_program.backend->run(context));
  return tecc_weights_end_use(revision);
}

static bool is_oversized(model_context* context) {
  if (context->run_request > context->largest_request) {
    context->largest_request = context->run_request;
  }
  const bool is_small = context->largest_request >= kLeastBytesGivenBack &&
                        context->run_request < context->largest_request / kSmallPart;
  context->small_runs = is_small ? context->small_runs + 1 : 0;
  context->run_request = 0;
  const tecc_backend* backend = tecc_this_program.backend;
  if (backend->has_lent_buffers && backend->has_lent_buffers(context)) context->small_runs = 0;
  return context->small_runs >= TECC_RUNS_UNTIL_GIVEN_BACK;
}

int32_t tecc_context_run(model_context* context, const model_tensor* inputs,
                         model_tensor* outputs) {
  TECC_TRY(tecc_bind_tensors(context->binding, inputs, outputs, context->device_id));
  const int32_t status = run_bound(context);
  tecc_binding_finish(context->binding, status == MODEL_OK);
  /* What grew for a call that was too large would starve the next one. */
  if (is_oversized(context) || status == MODEL_OUT_OF_MEMORY) {
    tecc_this_program.backend->release_buffers(context);
    context->largest_request = context->small_runs = 0;
  }
  if (status == MODEL_OUT_OF_MEMORY) tecc_spare_outputs_release();
  tecc_spare_outputs_age();
  return status;
}

/* ---- Implicit contexts ---- */

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static model_context* idle_contexts; /* the latest to be used is first: its memory is in cache */

static void lock_idle(void) {
  pthread_mutex_lock(&idle_mutex);
}
static void unlock_idle(void) {
  pthread_mutex_unlock(&idle_mutex);
}

/* A child must not inherit the mutex from a thread that it does not have. */
__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(lock_idle, unlock_idle, unlock_idle);
}

int32_t tecc_implicit_context_borrow(int32_t device_id, model_context** result) {
  lock_idle();
  model_context** link = &idle_contexts;
  while (*link && (*link)->device_id != device_id) link = &(*link)->next_idle;
  *result = *link;
  if (*link) *link = (*link)->next_idle;
  unlock_idle();
  if (*result) return MODEL_OK;

  const model_context_options options = {.struct_size = sizeof options, .device_id = device_id};
  return create(&options, true, result);
}

/* One that calls needed only while they overlapped would keep its large buffers for ever. */
static model_context* take_forgotten_context(uint64_t now) {
  for (model_context** link = &idle_contexts; *link; link = &(*link)->next_idle) {
    model_context* context = *link;
    if (context->largest_request < kLeastBytesGivenBack) continue;
    if (now - context->last_return < (uint64_t)16 * TECC_RUNS_UNTIL_GIVEN_BACK) continue;
    *link = context->next_idle;
    return context;
  }
  return NULL;
}

void tecc_implicit_context_return(model_context* context) {
  static uint64_t returns;
  lock_idle();
  context->last_return = ++returns;
  context->next_idle = idle_contexts;
  idle_contexts = context;
  model_context* forgotten = take_forgotten_context(returns);
  unlock_idle();
  if (forgotten) tecc_context_destroy(forgotten);
}

void tecc_implicit_contexts_release(void) {
  lock_idle();
  model_context* context = idle_contexts;
  idle_contexts = NULL;
  unlock_idle();
  while (context) {
    model_context* next = context->next_idle;
    tecc_context_destroy(context);
    context = next;
  }
}
