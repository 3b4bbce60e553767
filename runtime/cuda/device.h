/* What all the contexts on one GPU share: its primary context, the kernels and the weights. */
#pragma once

#include "runtime/cuda/driver.h"

typedef struct tecc_cuda_device {
  int32_t id;
  cu_device handle;
  cu_context context;
  int32_t sm; /* as in 86 */
  int32_t multiprocessors;
  cu_address weights;
  cu_module* modules;     /* per module of the program */
  cu_function* functions; /* per kernel of the program */

  int32_t users;
  struct tecc_cuda_device* next;
} tecc_cuda_device;

/* Loads the driver, the kernels and the weights, unless they are loaded. */
int32_t tecc_cuda_device_retain(int32_t id, tecc_cuda_device** result);

/* The device stays loaded for the next context. */
void tecc_cuda_device_release(tecc_cuda_device* device);

void tecc_cuda_unload_unused_devices(void);

/* Makes the device's context current, until tecc_cuda_leave. */
int32_t tecc_cuda_enter(const tecc_cuda_device* device);

/* Memory for an output, in the current context. It holds on to that context until it is freed. */
int32_t tecc_cuda_allocate_output(int32_t id, int64_t bytes, void** data);
void tecc_cuda_free_output(int32_t id, void* data);
