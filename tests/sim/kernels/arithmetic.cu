#include "tests/sim/kernels/maths.h"
#include "tests/sim/kernels/portable.h"

using namespace tecc::sim::test;

extern "C" __global__ void portable(const uint64_t* a, const uint64_t* b, uint64_t* out) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  portable_operations(a[index], b[index], out + index * kPortableResults);
}

#define KERNEL(name, T, expression)                          \
  extern "C" __global__ void name(T* values, const T* ys) {  \
    const int index = blockIdx.x * blockDim.x + threadIdx.x; \
    const T x = values[index];                               \
    [[maybe_unused]] const T y = ys[index];                  \
    values[index] = expression;                              \
  }
#define KERNELS(name, expression, ...) \
  KERNEL(name##_float, float, expression) KERNEL(name##_double, double, expression)
TECC_MATHS_FUNCTIONS(KERNELS)
