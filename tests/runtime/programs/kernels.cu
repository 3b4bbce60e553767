#include "tests/runtime/programs/kernels.h"

// Every parameter is eight bytes wide, as in generated kernels.
#define DEFINE_KERNEL(name)                                                                  \
  extern "C" __global__ void name##_kernel(void* out, const void* first, const void* second, \
                                           int32_t* fault, int64_t size, int64_t tasks) {    \
    const int64_t task = blockIdx.x * static_cast<int64_t>(blockDim.x) + threadIdx.x;        \
    if (task < tasks) name##_task(task, {out, first, second, fault, size});                  \
  }
FOR_EACH_KERNEL(DEFINE_KERNEL)
