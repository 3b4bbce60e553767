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

/* Counts the block in, once all its threads are here. The last of `blocks` sees what the others
 * wrote, and leaves the counter zero. */
TECC_INLINE void arrive(uint32_t* counter, uint32_t blocks, uint8_t* is_last) {
  __threadfence();
  __syncthreads();
  bool comes_last = false;
  if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
    comes_last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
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
#else
#define TECC_DEPENDENT __restrict__

TECC_INLINE void wait_for_earlier_kernels() {}
#endif

/* Threads may raise faults at the same time, and any one of them is reported. */
TECC_INLINE void raise_fault(int32_t* fault, int32_t code) {
  atomicExch(fault, code);
}

#endif
