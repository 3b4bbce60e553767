/* What differs between the cpu and the cuda build of a test program. */
#pragma once

#include "runtime/model_abi.h"
#include "runtime/program.h"
#include "tests/runtime/programs/kernels.h"

/* Launch i runs kernel i. */
#define LAUNCH_INDEX(name) name##_launch,
enum { FOR_EACH_KERNEL(LAUNCH_INDEX) kLaunchCount };
#define LAUNCH_ENTRY(name) {#name, name##_launch},
static const tecc_launch kLaunches[] = {FOR_EACH_KERNEL(LAUNCH_ENTRY)};

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

int32_t launch(tecc_call* call, size_t index, int64_t tasks, operands on);

#ifdef TEST_CUDA
extern const tecc_cuda_image kImages[3];
extern const tecc_cuda_kernel kKernels[kLaunchCount];
#define TARGET_FIELDS                                                                      \
  .backend = &tecc_cuda_backend, .arch = "sm_80,sm_90", .cuda_version = TEST_CUDA_VERSION, \
  .cuda_module_count = 1, .cuda_image_count = COUNT_OF(kImages), .cuda_images = kImages,   \
  .cuda_kernel_count = kLaunchCount, .cuda_kernels = kKernels
#else
#ifndef TEST_CPU_FEATURES
#define TEST_CPU_FEATURES ""
#endif
#define TARGET_FIELDS .backend = &tecc_cpu_backend, .arch = "any", .cpu_features = TEST_CPU_FEATURES
#endif
