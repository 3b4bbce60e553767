#define _POSIX_C_SOURCE 200809L
#include "runtime/state/store.h"

#include <stdlib.h>

#include "runtime/error.h"
#include "runtime/kernel/host.h"

static const int64_t kLeastCapacity = 64;

int64_t tecc_length_of(const tecc_state_spec* spec, const int64_t* shape) {
  return spec->growing_axis < 0 ? 1 : shape[spec->growing_axis];
}

int64_t tecc_doubled_until(int64_t capacity, int64_t length) {
  if (capacity < kLeastCapacity) capacity = kLeastCapacity;
  while (capacity < length && capacity <= INT64_MAX / 2) capacity *= 2;
  return max_index(capacity, length);
}

int64_t tecc_capacity_for(const tecc_state_spec* spec, const int64_t* shape, int64_t capacity) {
  return spec->growing_axis < 0 ? 1 : tecc_doubled_until(capacity, shape[spec->growing_axis]);
}

tecc_rows tecc_rows_of(const tecc_state_spec* spec, const int64_t* shape, int64_t capacity) {
  int64_t count = 1;
  int64_t position_bytes = spec->stored_bits / 8;
  for (int32_t axis = 0; axis < spec->tensor.rank; ++axis) {
    if (axis < spec->growing_axis) count = size_product(count, shape[axis]);
    if (axis > spec->growing_axis) position_bytes = size_product(position_bytes, shape[axis]);
  }
  return (tecc_rows){count, size_product(position_bytes, tecc_length_of(spec, shape)),
                     size_product(position_bytes, capacity)};
}

static int32_t allocate(int32_t device_id, int64_t bytes, void** data) {
  const tecc_backend* backend = tecc_this_program.backend;
  if (backend->allocate_output)
    return backend->allocate_output(device_id, bytes, "the state", data);
  const bool failed = posix_memalign(data, TECC_ALIGNMENT, (size_t)bytes) != 0;
  return failed ? tecc_out_of_host_memory((size_t)bytes, "the state") : MODEL_OK;
}

int32_t tecc_store_reserve(tecc_store* store, int32_t device_id, const tecc_state_spec* spec,
                           const int64_t* shape, int64_t capacity) {
  const tecc_rows rows = tecc_rows_of(spec, shape, capacity);
  const int64_t bytes = size_product(rows.count, rows.pitch);
  if (end_of(bytes, TECC_SPARE_BYTES) < 0) {
    return tecc_fail(MODEL_WRONG_SHAPE, "state '%.200s': its size overflows", spec->tensor.name);
  }
  if (!store->data || bytes > store->bytes) {
    tecc_store_release(store, device_id);
    void* data = NULL;
    TECC_TRY(allocate(device_id, bytes + TECC_SPARE_BYTES, &data));
    *store = (tecc_store){.data = data, .bytes = bytes};
  }
  store->capacity = capacity;
  return MODEL_OK;
}

void tecc_store_release(tecc_store* store, int32_t device_id) {
  const tecc_backend* backend = tecc_this_program.backend;
  if (!backend->free_output) {
    free(store->data);
  } else if (store->data) {
    backend->free_output(device_id, store->data);
  }
  *store = (tecc_store){0};
}

int32_t tecc_transfer_rows(model_context* context, tecc_transfer kind, char* target,
                           int64_t target_pitch, const char* source, tecc_rows rows) {
  const tecc_backend* backend = tecc_this_program.backend;
  if (rows.count == 0 || rows.width == 0) return MODEL_OK;
  /* A GPU copies the spare room sooner than the host asks for each row. */
  const bool takes_spare_room =
      backend->device_type == MODEL_DEVICE_CUDA && kind == kTransferWithin;
  if (target_pitch == rows.pitch && (takes_spare_room || rows.width == rows.pitch)) {
    return backend->transfer(context, kind, target, source,
                             (rows.count - 1) * rows.pitch + rows.width);
  }
  for (int64_t row = 0; row < rows.count; ++row) {
    TECC_TRY(backend->transfer(context, kind, target + row * target_pitch,
                               source + row * rows.pitch, rows.width));
  }
  return MODEL_OK;
}

int32_t tecc_end_transfers(model_context* context, int32_t status) {
  const tecc_backend* backend = tecc_this_program.backend;
  const int32_t waited = backend->synchronize ? backend->synchronize(context) : MODEL_OK;
  return status != MODEL_OK ? status : waited;
}
