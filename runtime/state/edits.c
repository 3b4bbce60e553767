#include "runtime/state/edits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/kernel/host.h"

static const tecc_state_spec* spec_at(size_t index) {
  return &tecc_this_program.states[index];
}

static tecc_rows current_rows(const model_state* state, size_t index) {
  const tecc_held* held = &state->tensors[index];
  return tecc_rows_of(spec_at(index), held->shape, held->current.capacity);
}

static int64_t spare_pitch(const model_state* state, size_t index) {
  const tecc_held* held = &state->tensors[index];
  return tecc_rows_of(spec_at(index), held->next_shape, held->spare.capacity).pitch;
}

void tecc_state_reset(model_state* state) {
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) state->shapes[i] = NULL;
  state->capacity = 0;
}

int64_t tecc_state_length(const model_state* state) {
  int64_t length = 0;
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) {
    const int32_t axis = spec_at(i)->growing_axis;
    if (axis >= 0 && state->shapes[i]) length = max_index(length, state->shapes[i][axis]);
  }
  return length;
}

int32_t tecc_state_truncate(model_state* state, int64_t length) {
  const size_t count = tecc_this_program.state_count;
  const int64_t held = tecc_state_length(state);
  for (size_t i = 0; i < count; ++i) {
    const tecc_state_spec* spec = spec_at(i);
    if (spec->growing_axis < 0 && !spec->may_stay) {
      return tecc_fail(MODEL_INVALID_ARGUMENT,
                       "state %zu '%.200s' is replaced in each step, so it cannot be truncated: "
                       "keep a copy of the state to go back to",
                       i, spec->tensor.name);
    }
    if (spec->growing_axis >= 0 && state->shapes[i] &&
        state->shapes[i][spec->growing_axis] != held) {
      return tecc_fail(MODEL_INVALID_ARGUMENT, "the state's tensors have unequal lengths");
    }
  }
  if (length < 0 || length > held) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "expected a length from 0 to %" PRId64 ", got %" PRId64, held, length);
  }
  for (size_t i = 0; i < count; ++i) {
    const int32_t axis = spec_at(i)->growing_axis;
    if (axis >= 0 && state->shapes[i]) state->shapes[i][axis] = length;
  }
  return MODEL_OK;
}

static int32_t stage_copies(model_state* target, model_context* context,
                            const model_state* source) {
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) {
    if (!source->shapes[i]) continue;
    TECC_TRY(tecc_state_stage(target, i, source->shapes[i]));
    TECC_TRY(tecc_transfer_rows(context, kTransferWithin, target->tensors[i].spare.data,
                                spare_pitch(target, i), source->tensors[i].current.data,
                                current_rows(source, i)));
  }
  return MODEL_OK;
}

int32_t tecc_state_copy(model_state* target, model_context* context, const model_state* source) {
  const int32_t status = stage_copies(target, context, source);
  TECC_TRY(tecc_state_finish(target, tecc_end_transfers(context, status)));
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) {
    if (!source->shapes[i]) target->shapes[i] = NULL;
  }
  return MODEL_OK;
}

/* ---- Reordering ---- */

static int32_t check_samples(const model_state* state, size_t index, const int64_t* samples,
                             size_t count) {
  const tecc_state_spec* spec = spec_at(index);
  if (spec->batch_axis < 0) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "state %zu '%.200s' has no axis that follows the inputs' batch", index,
                     spec->tensor.name);
  }
  const int64_t batch = state->shapes[index][spec->batch_axis];
  if (spec->tensor.dims[spec->batch_axis].symbol == TECC_DIM_FIXED && (int64_t)count != batch) {
    return tecc_fail(MODEL_WRONG_SHAPE, "the model has a batch of %" PRId64 ", and got %zu samples",
                     batch, count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (samples[i] >= 0 && samples[i] < batch) continue;
    return tecc_fail(MODEL_INVALID_ARGUMENT, "expected samples from 0 to %" PRId64 ", got %" PRId64,
                     batch - 1, samples[i]);
  }
  return MODEL_OK;
}

/* The rows of one sample, at one place on the axes before the batch. */
static tecc_rows rows_of_sample(const tecc_state_spec* spec, const int64_t* shape,
                                int64_t capacity) {
  const int32_t first = spec->batch_axis + 1;
  tecc_state_spec inner = *spec;
  inner.tensor.rank -= first;
  inner.growing_axis = spec->growing_axis < first ? -1 : spec->growing_axis - first;
  return tecc_rows_of(&inner, shape + first, inner.growing_axis < 0 ? 1 : capacity);
}

static int32_t stage_reordered(model_state* state, model_context* context, size_t index,
                               const int64_t* samples, int64_t count) {
  const tecc_state_spec* spec = spec_at(index);
  tecc_held* held = &state->tensors[index];
  const int64_t batch = held->shape[spec->batch_axis];
  for (int32_t axis = 0; axis < spec->tensor.rank; ++axis) {
    held->next_shape[axis] = axis == spec->batch_axis ? count : held->shape[axis];
  }
  held->change = kChangeToSpare;
  const int64_t capacity = held->current.capacity;
  TECC_TRY(tecc_store_reserve(&held->spare, state->device_id, spec, held->next_shape, capacity));

  const tecc_rows rows = rows_of_sample(spec, held->shape, capacity);
  const int64_t stride = rows.count * rows.pitch;
  int64_t places = 1;
  for (int32_t axis = 0; axis < spec->batch_axis; ++axis) {
    places *= axis == spec->growing_axis ? capacity : held->shape[axis];
  }
  for (int64_t item = 0; item < places * count; ++item) {
    const char* source =
        held->current.data + (item / count * batch + samples[item % count]) * stride;
    TECC_TRY(tecc_transfer_rows(context, kTransferWithin, held->spare.data + item * stride,
                                rows.pitch, source, rows));
  }
  return MODEL_OK;
}

int32_t tecc_state_reorder(model_state* state, model_context* context, const int64_t* samples,
                           size_t count) {
  int32_t status = MODEL_OK;
  for (size_t i = 0; i < tecc_this_program.state_count && status == MODEL_OK; ++i) {
    if (!state->shapes[i]) continue;
    status = check_samples(state, i, samples, count);
    if (status == MODEL_OK) status = stage_reordered(state, context, i, samples, (int64_t)count);
  }
  return tecc_state_finish(state, tecc_end_transfers(context, status));
}

/* ---- Single tensors ---- */

static bool is_narrowed(const tecc_state_spec* spec) {
  return spec->stored_bits != spec->tensor.type_bits;
}

static int32_t allocate_halves(int64_t count, uint16_t** halves) {
  const size_t bytes = ((size_t)count + 1) * sizeof **halves;
  *halves = malloc(bytes);
  return *halves ? MODEL_OK : tecc_out_of_host_memory(bytes, "a state's tensor");
}

static int32_t download(const model_state* state, model_context* context, size_t index,
                        void* target) {
  const tecc_rows rows = current_rows(state, index);
  return tecc_end_transfers(context,
                            tecc_transfer_rows(context, kTransferToHost, target, rows.width,
                                               state->tensors[index].current.data, rows));
}

static int32_t download_widened(const model_state* state, model_context* context, size_t index,
                                float* target, int64_t count) {
  uint16_t* halves = NULL;
  TECC_TRY(allocate_halves(count, &halves));
  const int32_t status = download(state, context, index, halves);
  const bool is_bfloat = spec_at(index)->stored_code == MODEL_TYPE_BFLOAT;
  for (int64_t i = 0; status == MODEL_OK && i < count; ++i) {
    target[i] = is_bfloat ? f32_from_bf16(halves[i]) : f32_from_f16(halves[i]);
  }
  free(halves);
  return status;
}

int32_t tecc_state_get(const model_state* state, model_context* context, size_t index,
                       model_tensor* tensor) {
  const tecc_state_spec* spec = spec_at(index);
  const bool is_fresh = !state->shapes[index];
  int64_t* shape = state->tensors[index].next_shape;
  for (int32_t axis = 0; axis < spec->tensor.rank; ++axis) {
    shape[axis] = is_fresh ? spec->fresh[axis].size : state->shapes[index][axis];
  }
  const int64_t bytes = tecc_tensor_bytes(&spec->tensor, shape);
  tecc_owned_tensor* owned = NULL;
  TECC_TRY(tecc_owned_tensor_create(&spec->tensor, shape, bytes,
                                    (model_device){MODEL_DEVICE_CPU, 0}, &owned));
  int32_t status = MODEL_OK;
  if (is_fresh) {
    if (bytes > 0) memset(owned->data, 0, (size_t)bytes);
  } else if (is_narrowed(spec)) {
    status = download_widened(state, context, index, owned->data, bytes / (int64_t)sizeof(float));
  } else {
    status = download(state, context, index, owned->data);
  }
  if (status == MODEL_OK) {
    *tensor = tecc_owned_tensor_view(owned, &spec->tensor);
  } else {
    tecc_owned_tensor_destroy(owned);
  }
  return status;
}

static int32_t upload(model_state* state, model_context* context, size_t index,
                      const int64_t* shape, const void* source) {
  const tecc_state_spec* spec = spec_at(index);
  int32_t status = tecc_state_stage(state, index, shape);
  if (status == MODEL_OK) {
    status = tecc_transfer_rows(context, kTransferToDevice, state->tensors[index].spare.data,
                                spare_pitch(state, index), source,
                                tecc_rows_of(spec, shape, tecc_length_of(spec, shape)));
  }
  return tecc_state_finish(state, tecc_end_transfers(context, status));
}

int32_t tecc_state_set(model_state* state, model_context* context, size_t index,
                       const model_tensor* tensor) {
  const tecc_state_spec* spec = spec_at(index);
  tecc_span span;
  TECC_TRY(tecc_bind_state_tensor(index, tensor, &span));
  if (!is_narrowed(spec)) return upload(state, context, index, tensor->shape, span.data);

  const float* given = (const float*)span.data;
  const int64_t count = span.bytes / (int64_t)sizeof *given;
  uint16_t* halves = NULL;
  TECC_TRY(allocate_halves(count, &halves));
  const bool is_bfloat = spec->stored_code == MODEL_TYPE_BFLOAT;
  for (int64_t i = 0; i < count; ++i)
    halves[i] = is_bfloat ? bf16_from_f32(given[i]) : f16_from_f32(given[i]);
  const int32_t status = upload(state, context, index, tensor->shape, halves);
  free(halves);
  return status;
}
