#include "runtime/state/state.h"

#include <stdlib.h>

#include "runtime/error.h"

static void copy_shape(size_t index, int64_t* target, const int64_t* source) {
  const int32_t rank = tecc_this_program.states[index].tensor.rank;
  for (int32_t axis = 0; axis < rank; ++axis) target[axis] = source[axis];
}

/* One block holds the state, its arrays, and then the shapes. */
int32_t tecc_state_create(model_context* context, model_state** result) {
  const tecc_program* program = &tecc_this_program;
  const size_t count = program->state_count;
  size_t bytes = sizeof(model_state) + count * (sizeof(tecc_held) + 2 * sizeof(void*));
  for (size_t i = 0; i < count; ++i) {
    bytes += 2 * (size_t)program->states[i].tensor.rank * sizeof(int64_t);
  }
  model_state* state = calloc(1, bytes);
  if (!state) return tecc_out_of_host_memory(bytes, "the state");
  state->program = program;
  state->context = context;
  state->device_id = context ? context->device_id : -1;
  state->tensors = (tecc_held*)(state + 1);
  state->shapes = (int64_t**)(state->tensors + count);
  state->buffers = (void**)(state->shapes + count);
  int64_t* sizes = (int64_t*)(state->buffers + count);
  for (size_t i = 0; i < count; ++i) {
    const int32_t rank = program->states[i].tensor.rank;
    state->tensors[i].shape = sizes;
    state->tensors[i].next_shape = sizes + rank;
    sizes = state->tensors[i].next_shape + rank;
  }
  *result = state;
  return MODEL_OK;
}

void tecc_state_destroy(model_state* state) {
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) {
    tecc_store_release(&state->tensors[i].current, state->device_id);
    tecc_store_release(&state->tensors[i].spare, state->device_id);
  }
  free(state);
}

static void swap_stores(tecc_held* held) {
  const tecc_store old = held->current;
  held->current = held->spare;
  held->spare = old;
}

int32_t tecc_state_finish(model_state* state, int32_t status) {
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) {
    tecc_held* held = &state->tensors[i];
    if (status == MODEL_OK && held->change != kChangeNone) {
      if (held->change == kChangeToSpare) swap_stores(held);
      copy_shape(i, held->shape, held->next_shape);
      state->shapes[i] = held->shape;
    }
    held->change = kChangeNone;
    /* What grew for a call that was too large would starve the next one. */
    if (status != MODEL_OUT_OF_MEMORY) continue;
    tecc_store_release(&held->spare, state->device_id);
    if (!state->shapes[i]) tecc_store_release(&held->current, state->device_id);
  }
  return status;
}

int32_t tecc_state_stage(model_state* state, size_t index, const int64_t* shape) {
  const tecc_state_spec* spec = &tecc_this_program.states[index];
  tecc_held* held = &state->tensors[index];
  copy_shape(index, held->next_shape, shape);
  held->change = kChangeToSpare;
  return tecc_store_reserve(&held->spare, state->device_id, spec, shape,
                            tecc_capacity_for(spec, shape, state->capacity));
}

static int32_t start_fresh(model_context* context, size_t index, int64_t capacity) {
  const tecc_state_spec* spec = &tecc_this_program.states[index];
  const int64_t* shape = context->binding->state_shapes[index];
  tecc_store* store = &context->state->tensors[index].current;
  TECC_TRY(tecc_store_reserve(store, context->device_id, spec, shape, capacity));
  const tecc_rows rows = tecc_rows_of(spec, shape, capacity);
  return tecc_transfer_rows(context, kTransferZeros, store->data, rows.pitch, store->data, rows);
}

/* One tensor at a time, so that the cache is never in memory twice. */
static int32_t move_to_capacity(model_context* context, size_t index, int64_t capacity) {
  const tecc_state_spec* spec = &tecc_this_program.states[index];
  tecc_held* held = &context->state->tensors[index];
  TECC_TRY(tecc_store_reserve(&held->spare, context->device_id, spec, held->shape, capacity));
  const int32_t status = tecc_transfer_rows(
      context, kTransferWithin, held->spare.data, tecc_rows_of(spec, held->shape, capacity).pitch,
      held->current.data, tecc_rows_of(spec, held->shape, held->current.capacity));
  TECC_TRY(tecc_end_transfers(context, status));
  swap_stores(held);
  tecc_store_release(&held->spare, context->device_id);
  return MODEL_OK;
}

int32_t tecc_state_prepare(model_context* context) {
  const tecc_program* program = &tecc_this_program;
  model_state* state = context->state;
  const int64_t capacity =
      tecc_doubled_until(state->capacity, program->state_room(context->binding->symbols));
  for (size_t i = 0; i < program->state_count; ++i) {
    const int64_t wanted = program->states[i].growing_axis < 0 ? 1 : capacity;
    if (!state->shapes[i]) {
      TECC_TRY(start_fresh(context, i, wanted));
    } else if (state->tensors[i].current.capacity != wanted) {
      TECC_TRY(move_to_capacity(context, i, wanted));
    }
    state->buffers[i] = state->tensors[i].current.data;
  }
  context->call.states = state->buffers;
  context->call.capacity = state->capacity = capacity;
  return MODEL_OK;
}

int32_t tecc_commit_state(tecc_call* call, size_t index, const int64_t* shape, const void* data) {
  model_context* context = tecc_context_of(call);
  const tecc_state_spec* spec = &tecc_this_program.states[index];
  tecc_held* held = &context->state->tensors[index];
  if (!data) {
    copy_shape(index, held->next_shape, shape);
    held->change = kChangeInPlace;
    return MODEL_OK;
  }
  TECC_TRY(tecc_state_stage(context->state, index, shape));
  const tecc_rows rows = tecc_rows_of(spec, shape, tecc_length_of(spec, shape));
  if (rows.count == 1) return tecc_copy(call, held->spare.data, data, rows.width);
  return tecc_transfer_rows(context, kTransferWithin, held->spare.data,
                            tecc_rows_of(spec, shape, held->spare.capacity).pitch, data, rows);
}

int32_t tecc_state_step(model_state* state, model_context* context, const model_tensor* inputs,
                        model_tensor* outputs) {
  const int64_t old_capacity = state->capacity;
  context->state = state;
  context->binding->held_shapes = state->shapes;
  const int32_t status = tecc_context_run(context, inputs, outputs);
  context->state = NULL;
  context->binding->held_shapes = NULL;
  if (status == MODEL_OK) return tecc_state_finish(state, status);
  state->capacity = old_capacity;
  return tecc_state_finish(state, tecc_end_transfers(context, status));
}
