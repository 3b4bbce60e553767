/* The tasks of the test programs' kernels, written once for C and for CUDA. Every kernel takes
 * the same five arguments. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define TASK static __device__ void
#define ROW_ALIGNMENT 16 /* so that a row is one vector access, as in generated kernels */
#else
#define TASK static inline void
#define ROW_ALIGNMENT 4
#endif

typedef struct __attribute__((aligned(ROW_ALIGNMENT))) row {
  float at[4];
} row;

typedef struct operands {
  void* out;
  const void* first;
  const void* second;
  int32_t* fault;
  int64_t size;
} operands;

/* out = first * second, where second is one row. */
TASK scale_task(int64_t task, operands on) {
  row values = ((const row*)on.first)[task];
  for (int i = 0; i < 4; ++i) values.at[i] *= ((const float*)on.second)[i];
  ((row*)on.out)[task] = values;
}

TASK add_task(int64_t task, operands on) {
  row values = ((const row*)on.first)[task];
  const row others = ((const row*)on.second)[task];
  for (int i = 0; i < 4; ++i) values.at[i] += others.at[i];
  ((row*)on.out)[task] = values;
}

/* out = first[second], where first has `size` elements. */
TASK pick_task(int64_t task, operands on) {
  int64_t index = ((const int64_t*)on.second)[task];
  if (index < 0 || index >= on.size) {
    *on.fault = 1;
    index = 0;
  }
  ((float*)on.out)[task] = ((const float*)on.first)[index];
}

/* One task: counts the positive elements of first. */
TASK count_task(int64_t task, operands on) {
  int64_t found = 0;
  for (int64_t i = 0; i < on.size; ++i) found += ((const float*)on.first)[i] > 0;
  ((int64_t*)on.out)[task] = found;
}

/* One task: copies the positive elements of first. */
TASK filter_task(int64_t task, operands on) {
  float* next = (float*)on.out + task;
  for (int64_t i = 0; i < on.size; ++i) {
    const float value = ((const float*)on.first)[i];
    if (value > 0) *next++ = value;
  }
}

#define FOR_EACH_KERNEL(X) X(scale) X(add) X(pick) X(count) X(filter)
