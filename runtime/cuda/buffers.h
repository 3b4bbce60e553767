/* Memory of a context that grows on demand and is kept from run to run. */
#pragma once

#include "runtime/cuda/queue.h"

typedef struct tecc_cuda_buffer {
  char* data;
  size_t capacity;
} tecc_cuda_buffer;

/* Both wait for the stream before they free memory, but know nothing of its pending commands. */
int32_t tecc_reserve_device(tecc_cuda_queue* queue, tecc_cuda_buffer* buffer, size_t bytes,
                            size_t kept_bytes, const char* purpose);
int32_t tecc_reserve_pinned(tecc_cuda_queue* queue, tecc_cuda_buffer* buffer, size_t bytes);

void tecc_release_device(tecc_cuda_buffer* buffer);
void tecc_release_pinned(tecc_cuda_buffer* buffer);

/* Whether tecc_reserve_device would leave the buffer as it is. */
bool tecc_device_buffer_fits(const tecc_cuda_buffer* buffer, size_t bytes);
