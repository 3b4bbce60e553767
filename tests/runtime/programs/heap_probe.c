#include "tests/runtime/programs/heap_probe.h"

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

__attribute__((visibility("default"))) heap_probe test_heap_probe;

void* __real_malloc(size_t bytes);
void* __real_calloc(size_t count, size_t bytes);
void* __real_realloc(void* block, size_t bytes);
int __real_posix_memalign(void** block, size_t alignment, size_t bytes);
void __real_free(void* block);

static long add(long* counter, long amount) {
  return __atomic_add_fetch(counter, amount, __ATOMIC_RELAXED);
}

static bool must_fail(void) {
  return add(&test_heap_probe.made, 1) == test_heap_probe.failing;
}

static void* counted(void* block) {
  if (block) add(&test_heap_probe.live, 1);
  return block;
}

void* __wrap_malloc(size_t bytes) {
  return must_fail() ? NULL : counted(__real_malloc(bytes));
}

void* __wrap_calloc(size_t count, size_t bytes) {
  return must_fail() ? NULL : counted(__real_calloc(count, bytes));
}

void* __wrap_realloc(void* block, size_t bytes) {
  if (!block) return __wrap_malloc(bytes);
  return must_fail() ? NULL : __real_realloc(block, bytes);
}

int __wrap_posix_memalign(void** block, size_t alignment, size_t bytes) {
  const int status = must_fail() ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
  if (status == 0) counted(*block);
  return status;
}

void __wrap_free(void* block) {
  if (block) add(&test_heap_probe.live, -1);
  __real_free(block);
}
