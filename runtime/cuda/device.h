/* What all the contexts on one GPU share: its primary context, the kernels and the weights. */
#pragma once

#include <stdbool.h>

#include "runtime/cuda/driver.h"

typedef struct tecc_cuda_module {
  cu_module handle;
  /* Its kernels wait for earlier ones themselves, and so may start before those end. */
  bool launches_early;
} tecc_cuda_module;

typedef struct tecc_cuda_device {
  int32_t id;
  cu_device handle;
  cu_context context;
  int32_t sm; /* as in 86 */
  int32_t multiprocessors;
  cu_address weights;
  tecc_cuda_module* modules; /* per module of the program */
  cu_function* functions;    /* per kernel of the program */

  int32_t users;
  struct tecc_cuda_device* next;
} tecc_cuda_device;

/* Loads the driver, the kernels and the weights, unless they are loaded. */
int32_t tecc_cuda_device_retain(int32_t id, tecc_cuda_device** result);

/* Whether the driver and the GPU suit the library. Takes none of the GPU's memory. */
int32_t tecc_cuda_check_hardware(int32_t id);

/* The device stays loaded for the next context. */
void tecc_cuda_device_release(tecc_cuda_device* device);

void tecc_cuda_unload_unused_devices(void);

/* Makes the device's context current, until tecc_cuda_leave. */
int32_t tecc_cuda_enter(const tecc_cuda_device* device);

/* Memory for an output, in the current context. It holds on to that context until it is freed. */
int32_t tecc_cuda_allocate_output(int32_t id, int64_t bytes, const char* purpose, void** data);
void tecc_cuda_free_output(int32_t id, void* data);
