/* A context's use of cuBLASLt. Every function here needs the device's context to be current. */
#pragma once

#include <stdbool.h>

#include "runtime/cuda/cublas_api.h"
#include "runtime/cuda/cublas_call.h"

typedef struct tecc_cublas {
  bool is_open;
  struct cublasLtContext* handle; /* NULL if the library is missing, or does not start */
  cu_address workspace;
} tecc_cublas;

/* Only a lack of GPU memory or a driver's error makes this fail. */
int32_t tecc_cublas_open(tecc_cublas* cublas);
void tecc_cublas_close(tecc_cublas* cublas);

/* What the host works out before a GEMM, which takes longer than a small one runs. */
typedef struct tecc_cublas_plan {
  bool has_algorithm;
  lt_operation operation;
  lt_layout layouts[4];
  struct lt_algorithm algorithm;
} tecc_cublas_plan;

/* The plan has no algorithm if the library declines the call. It is to be released either way. */
void tecc_cublas_prepare(const tecc_cublas* cublas, const tecc_cublas_call* call,
                         tecc_cublas_plan* plan);
/* Leaves it zeroed, and ignores a zeroed one. */
void tecc_cublas_release(tecc_cublas_plan* plan);

/* Puts the GEMM on the stream, which may be capturing. False if the library does not take it. */
bool tecc_cublas_multiply(const tecc_cublas* cublas, const tecc_cublas_call* call,
                          const tecc_cublas_plan* plan, cu_stream stream);
