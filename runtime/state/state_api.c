/* The public functions of states. As in api.c, none calls another. */
#pragma GCC visibility push(default)
#include "runtime/model_abi.h"
#include "runtime/state/model_state.h"
#pragma GCC visibility pop

#include "runtime/error.h"
#include "runtime/state/edits.h"

static int32_t enter(model_state* state) {
  if (!state) return tecc_null_argument("state");
  if (state->program != &tecc_this_program) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "the state was made by another model's library");
  }
  if (!atomic_exchange_explicit(&state->in_use, true, memory_order_acquire)) return MODEL_OK;
  return tecc_fail(MODEL_BUSY, "another thread is using this state: give each thread its own");
}

static int32_t leave(model_state* state, int32_t status) {
  atomic_store_explicit(&state->in_use, false, memory_order_release);
  return status;
}

/* Enters the state and a context for it. A state that is on no device yet goes to `device_id`. */
static int32_t open_state(model_state* state, int32_t device_id, model_context** context) {
  TECC_TRY(enter(state));
  if (state->device_id >= 0) device_id = state->device_id;
  *context = state->context;
  const int32_t status =
      *context ? tecc_context_enter(*context) : tecc_implicit_context_borrow(device_id, context);
  if (status != MODEL_OK) return leave(state, status);
  state->device_id = device_id;
  return MODEL_OK;
}

static int32_t close_state(model_state* state, model_context* context, int32_t status) {
  if (state->context) {
    tecc_context_leave(context, status);
  } else {
    tecc_implicit_context_return(context);
  }
  return leave(state, status);
}

static int32_t create(model_context* context, model_state** state) {
  if (context) TECC_TRY(tecc_context_check(context));
  return tecc_state_create(context, state);
}

static int32_t step(model_state* state, const model_tensor* inputs, model_tensor* outputs) {
  model_context* context = NULL;
  TECC_TRY(open_state(state, tecc_device_of(inputs, outputs), &context));
  return close_state(state, context, tecc_state_step(state, context, inputs, outputs));
}

int32_t tecc_run_on_fresh_state(model_context* context, const model_tensor* inputs,
                                model_tensor* outputs) {
  model_state* state = NULL;
  TECC_TRY(create(context, &state));
  const int32_t status = step(state, inputs, outputs);
  tecc_state_destroy(state);
  return status;
}

int32_t model_state_create(model_context* context, model_state** state) {
  if (!state) return tecc_null_argument("state");
  *state = NULL;
  return create(context, state);
}

int32_t model_step(model_state* state, const model_tensor* inputs, size_t input_count,
                   model_tensor* outputs, size_t output_count) {
  TECC_TRY(tecc_check_counts(inputs, input_count, outputs, output_count));
  return step(state, inputs, outputs);
}

void model_state_destroy(model_state* state) {
  if (state && state->program == &tecc_this_program) tecc_state_destroy(state);
}

int32_t model_state_reset(model_state* state) {
  TECC_TRY(enter(state));
  tecc_state_reset(state);
  return leave(state, MODEL_OK);
}

int32_t model_state_length(model_state* state, int64_t* length) {
  if (!length) return tecc_null_argument("length");
  TECC_TRY(enter(state));
  *length = tecc_state_length(state);
  return leave(state, MODEL_OK);
}

int32_t model_state_truncate(model_state* state, int64_t length) {
  TECC_TRY(enter(state));
  return leave(state, tecc_state_truncate(state, length));
}

static int32_t copy_from(model_state* target, const model_state* source) {
  model_context* context = NULL;
  if (source->device_id < 0) {
    TECC_TRY(enter(target));
    tecc_state_reset(target);
    return leave(target, MODEL_OK);
  }
  TECC_TRY(open_state(target, source->device_id, &context));
  const int32_t status = target->device_id == source->device_id
                             ? tecc_state_copy(target, context, source)
                             : tecc_fail(MODEL_INVALID_ARGUMENT, "the states are on GPUs %d and %d",
                                         target->device_id, source->device_id);
  return close_state(target, context, status);
}

int32_t model_state_copy(model_state* target, model_state* source) {
  TECC_TRY(enter(source));
  return leave(source, target == source ? MODEL_OK : copy_from(target, source));
}

int32_t model_state_reorder(model_state* state, const int64_t* samples, size_t count) {
  if (!samples && count > 0) return tecc_null_argument("samples");
  model_context* context = NULL;
  TECC_TRY(open_state(state, 0, &context));
  return close_state(state, context, tecc_state_reorder(state, context, samples, count));
}

static int32_t check_tensor(size_t index, const model_tensor* tensor) {
  if (!tensor) return tecc_null_argument("tensor");
  if (index < tecc_this_program.state_count) return MODEL_OK;
  return tecc_fail(MODEL_INVALID_ARGUMENT, "expected an index below %zu, got %zu",
                   tecc_this_program.state_count, index);
}

int32_t model_state_get(model_state* state, size_t index, model_tensor* tensor) {
  TECC_TRY(check_tensor(index, tensor));
  model_context* context = NULL;
  TECC_TRY(open_state(state, 0, &context));
  return close_state(state, context, tecc_state_get(state, context, index, tensor));
}

int32_t model_state_set(model_state* state, size_t index, const model_tensor* tensor) {
  TECC_TRY(check_tensor(index, tensor));
  model_context* context = NULL;
  TECC_TRY(open_state(state, 0, &context));
  return close_state(state, context, tecc_state_set(state, context, index, tensor));
}
