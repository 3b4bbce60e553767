#include "runtime/cuda/buffers.h"

#include "runtime/backend.h"
#include "runtime/error.h"

static int32_t stop_using(tecc_cuda_queue* queue, const tecc_cuda_buffer* buffer) {
  TECC_TRY(tecc_queue_forbid_capture(queue, "allocate memory"));
  if (!buffer->data) return MODEL_OK;
  TECC_TRY(tecc_queue_wait(queue));
  tecc_graphs_forget(&queue->graphs);
  return MODEL_OK;
}

static bool holds(const tecc_cuda_buffer* buffer, size_t bytes) {
  return buffer->data && bytes <= buffer->capacity;
}

bool tecc_device_buffer_fits(const tecc_cuda_buffer* buffer, size_t bytes) {
  return holds(buffer, bytes) && (!tecc_this_program.isolates_tensors || bytes == buffer->capacity);
}

static int32_t allocate_device(tecc_cuda_buffer* buffer, size_t capacity, const char* purpose) {
  size_t bytes = capacity + TECC_SPARE_BYTES;
  if (tecc_this_program.isolates_tensors) bytes = capacity > 0 ? capacity : 1;
  cu_address address = 0;
  TECC_TRY(tecc_cuda_allocate(bytes, purpose, &address));
  *buffer = (tecc_cuda_buffer){tecc_pointer_of(address), capacity};
  return MODEL_OK;
}

int32_t tecc_reserve_device(tecc_cuda_queue* queue, tecc_cuda_buffer* buffer, size_t bytes,
                            size_t kept_bytes, const char* purpose) {
  if (tecc_device_buffer_fits(buffer, bytes)) return MODEL_OK;
  TECC_TRY(stop_using(queue, buffer));
  const size_t capacity =
      tecc_this_program.isolates_tensors ? bytes : tecc_grown_capacity(buffer->capacity, bytes);
  if (kept_bytes > buffer->capacity) kept_bytes = buffer->capacity;
  if (kept_bytes == 0) {
    tecc_release_device(buffer); /* first, as the GPU may not have room for both */
    return allocate_device(buffer, capacity, purpose);
  }

  tecc_cuda_buffer old = *buffer;
  TECC_TRY(allocate_device(buffer, capacity, purpose));
  int32_t status =
      tecc_queue_copy(queue, kCommandCopy, buffer->data, old.data, (int64_t)kept_bytes);
  if (status == MODEL_OK) status = tecc_queue_flush(queue);
  if (status == MODEL_OK) status = tecc_queue_wait(queue);
  if (status != MODEL_OK) tecc_queue_abandon_run(queue);
  tecc_release_device(&old);
  return status;
}

int32_t tecc_reserve_pinned(tecc_cuda_queue* queue, tecc_cuda_buffer* buffer, size_t bytes) {
  if (holds(buffer, bytes)) return MODEL_OK;
  TECC_TRY(stop_using(queue, buffer));
  const size_t capacity = tecc_grown_capacity(buffer->capacity, bytes);
  tecc_release_pinned(buffer);
  void* data = NULL;
  TECC_TRY(tecc_cuda_check(tecc_cu.allocate_pinned(&data, capacity, 0), "allocate pinned memory"));
  *buffer = (tecc_cuda_buffer){data, capacity};
  return MODEL_OK;
}

void tecc_release_device(tecc_cuda_buffer* buffer) {
  if (buffer->data) tecc_cu.deallocate(tecc_address_of(buffer->data));
  *buffer = (tecc_cuda_buffer){NULL, 0};
}

void tecc_release_pinned(tecc_cuda_buffer* buffer) {
  if (buffer->data) tecc_cu.deallocate_pinned(buffer->data);
  *buffer = (tecc_cuda_buffer){NULL, 0};
}
