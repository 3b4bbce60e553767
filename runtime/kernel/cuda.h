/* What cuda kernels include: single instructions under readable names. It needs no other header of
 * the toolkit, and compiles with NVRTC and with nvcc. */
#ifndef TECC_RUNTIME_KERNEL_CUDA_H
#define TECC_RUNTIME_KERNEL_CUDA_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#else
#include <math.h>
#include <stdint.h>
#include <string.h>
#endif

#define TECC_INLINE __device__ __forceinline__
#define TECC_HAS_F16_CONVERSIONS

TECC_INLINE float f32_from_f16(uint16_t a) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a));
  return wide;
}

TECC_INLINE uint16_t f16_from_f32(float a) {
  uint16_t narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(a));
  return narrow;
}

#include "runtime/kernel/scalar.h"

/* Two floats, rounded into one register. */
#if __CUDA_ARCH__ >= 800
#define TECC_PAIR(half)                                                           \
  TECC_INLINE uint32_t half##_pair(float low, float high) {                       \
    uint32_t pair;                                                                \
    asm("cvt.rn." #half "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    return pair;                                                                  \
  }
#else
#define TECC_PAIR(half)                                                  \
  TECC_INLINE uint32_t half##_pair(float low, float high) {              \
    return half##_from_f32(low) | (uint32_t)half##_from_f32(high) << 16; \
  }
#endif

TECC_PAIR(f16)
TECC_PAIR(bf16)

#include "runtime/kernel/cuda_matrix.h"
#include "runtime/kernel/cuda_vector.h"
#include "runtime/kernel/cuda_warpgroup.h"

#define TECC_AXIS(axis)                       \
  TECC_INLINE int32_t thread_index_##axis() { \
    return threadIdx.axis;                    \
  }                                           \
  TECC_INLINE int32_t block_index_##axis() {  \
    return blockIdx.axis;                     \
  }

TECC_AXIS(x)
TECC_AXIS(y)
TECC_AXIS(z)

extern __shared__ __align__(1024) unsigned char shared_memory[];

/* The value of the lane whose number differs in the bits of `distance`. */
template <typename T>
TECC_INLINE T shuffle_xor(T value, int32_t distance) {
  return (T)__shfl_xor_sync(0xffffffffU, value, distance);
}

TECC_INLINE float shuffle_from(float value, int32_t lane) {
  return __shfl_sync(0xffffffffU, value, lane);
}

TECC_INLINE bool in_any_lane(bool holds) {
  return __any_sync(0xffffffffU, holds) != 0;
}

/* A bit for each lane. */
TECC_INLINE uint32_t lanes_where(bool holds) {
  return __ballot_sync(0xffffffffU, holds);
}

/* Adds one to a counter that threads share. */
TECC_INLINE void count_in(uint32_t* counter) {
  atomicAdd(counter, 1U);
}

/* As max_f32, in one instruction, but with any NaN for a NaN. */
TECC_INLINE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
#else
  return max_f32(a, b);
#endif
}

TECC_INLINE float fast_exp2(float a) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(a));
  return power;
}

/* Within two units in the last place. */
TECC_INLINE float quick_divide_f32(float a, float b) {
  float quotient;
  asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
}

/* Within 7e-5 of the result. The polynomial is the minimax fit of log2(erfc(x)), up to where that
 * is too small for a float. */
TECC_INLINE float quick_erfc_f32(float a) {
  const float x = at_most_f32(fabsf(a), 10.1F);
  float sum = fmaf(x, -3.4325724e-08F, 1.87158948e-06F);
  sum = fmaf(x, sum, -4.46516138e-05F);
  sum = fmaf(x, sum, 0.000616184787F);
  sum = fmaf(x, sum, -0.00549905542F);
  sum = fmaf(x, sum, 0.0338368887F);
  sum = fmaf(x, sum, -0.151252896F);
  sum = fmaf(x, sum, -0.918614074F);
  sum = fmaf(x, sum, -1.62751995F);
  const float tail = fast_exp2(x * sum);
  return a < 0 ? 2 - tail : tail;
}

/* 1 / (1 + exp(a)), within 1e-5 of the result. */
TECC_INLINE float quick_falling_sigmoid_f32(float a) {
  const float log2_e = 1.44269504F;
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(1 + fast_exp2(a * log2_e)));
  return reciprocal;
}

TECC_LANEWISE_BINARY(quick_divide)
TECC_LANEWISE(quick_erfc)
TECC_LANEWISE(quick_falling_sigmoid)

/* Counts the block in, once all its threads are here. The last of `blocks` sees what the others
 * wrote, and leaves the counter zero. */
TECC_INLINE void arrive(uint32_t* counter, uint32_t blocks, uint8_t* is_last) {
  __syncthreads();
  bool comes_last = false;
  if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
    /* After the barrier, one thread's fence publishes what the whole block wrote. */
    uint32_t earlier;
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    asm volatile("atom.acquire.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
    comes_last = earlier == blocks - 1;
  }
  *is_last = __syncthreads_or(comes_last) != 0;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Marks a pointer to what earlier kernels may still use. With __restrict__, its loads could move
 * above the wait, or go through the cache for data that never changes. */
#define TECC_DEPENDENT

/* Returns once the earlier kernels have ended, and lets the next one start. Every kernel calls it,
 * or its own end would not imply theirs. */
TECC_INLINE void wait_for_earlier_kernels() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}

/* Asks for a weight in L2, while the kernel before still runs. The blocks that start first share
 * the work. */
template <uint32_t kBytes>
TECC_INLINE void prefetch_weight(const void* weight) {
  const uint32_t kLineBytes = 128;
  const uint32_t kMostBlocks = 128;
  const uint32_t columns = min(gridDim.x, kMostBlocks);
  const uint32_t blocks = min(columns * gridDim.z, kMostBlocks);
  const uint32_t block = blockIdx.z * columns + blockIdx.x;
  if (blockIdx.x >= columns || blockIdx.y != 0 || block >= blocks) return;
  const uint32_t threads = blockDim.x * blockDim.y;
  const uint32_t thread = block * threads + threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll 1
  for (uint32_t line = thread; line * kLineBytes < kBytes; line += blocks * threads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)weight + line * kLineBytes));
  }
}
#else
#define TECC_DEPENDENT __restrict__

TECC_INLINE void wait_for_earlier_kernels() {}

template <uint32_t kBytes>
TECC_INLINE void prefetch_weight(const void* weight) {}
#endif

/* Threads may raise faults at the same time, and any one of them is reported. */
TECC_INLINE void raise_fault(int32_t* fault, int32_t code) {
  atomicExch(fault, code);
}

#endif
