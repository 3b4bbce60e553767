/* The part of cuBLASLt that the runtime uses, loaded with dlopen. It is declared here so that the
 * runtime builds without the toolkit; a test compares it with cublasLt.h. */
#pragma once

#include "runtime/cuda/driver.h"

typedef struct cublasLtContext* lt_handle;

#ifndef TECC_LT_TYPES_ARE_GIVEN /* cublasLt.h's have no tags, so that test supplies them */
typedef struct lt_layout_data* lt_layout;
typedef struct lt_operation_data* lt_operation;
typedef struct lt_preference_data* lt_preference;
typedef struct lt_algorithm lt_algorithm;
typedef struct lt_heuristic lt_heuristic;
#endif

struct lt_algorithm {
  uint64_t data[8];
};

struct lt_heuristic {
  struct lt_algorithm algorithm;
  size_t workspace_bytes;
  cu_enum status;
  float waves;
  int reserved[4];
};

/* X(name here, name in cublasLt.h, value) */
#define TECC_LT_CONSTANTS(X)                                        \
  X(kLtSuccess, CUBLAS_STATUS_SUCCESS, 0)                           \
  X(kLtF32, CUDA_R_32F, 0)                                          \
  X(kLtF16, CUDA_R_16F, 2)                                          \
  X(kLtBf16, CUDA_R_16BF, 14)                                       \
  X(kLtComputeF32, CUBLAS_COMPUTE_32F, 68)                          \
  X(kLtComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)               \
  X(kLtAsStored, CUBLAS_OP_N, 0)                                    \
  X(kLtTransposed, CUBLAS_OP_T, 1)                                  \
  X(kLtTransposeA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                  \
  X(kLtTransposeB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                  \
  X(kLtEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                  \
  X(kLtBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)           \
  X(kLtNoEpilogue, CUBLASLT_EPILOGUE_DEFAULT, 1)                    \
  X(kLtRelu, CUBLASLT_EPILOGUE_RELU, 2)                             \
  X(kLtGelu, CUBLASLT_EPILOGUE_GELU, 32)                            \
  X(kLtBias, CUBLASLT_EPILOGUE_BIAS, 4)                             \
  X(kLtBiasAndRelu, CUBLASLT_EPILOGUE_RELU_BIAS, 6)                 \
  X(kLtBiasAndGelu, CUBLASLT_EPILOGUE_GELU_BIAS, 36)                \
  X(kLtBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)           \
  X(kLtBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(kLtMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)  \
  X(kLtReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)   \
  X(kLtReduceInF32, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)      \
  X(kLtAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  X(kLtAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
  X(kLtAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
  X(kLtAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)

enum { TECC_LT_CONSTANTS(TECC_DECLARE_CONSTANT) };

/* The columns are those of TECC_CUDA_FUNCTIONS. */
#define TECC_LT_FUNCTIONS(X)                                                                     \
  X(create, cublasLtCreate, "", (lt_handle*))                                                    \
  X(destroy, cublasLtDestroy, "", (lt_handle))                                                   \
  X(layout_create, cublasLtMatrixLayoutCreate, "",                                               \
    (lt_layout*, cu_enum, uint64_t, uint64_t, int64_t))                                          \
  X(layout_set, cublasLtMatrixLayoutSetAttribute, "", (lt_layout, cu_enum, const void*, size_t)) \
  X(layout_destroy, cublasLtMatrixLayoutDestroy, "", (lt_layout))                                \
  X(operation_create, cublasLtMatmulDescCreate, "", (lt_operation*, cu_enum, cu_enum))           \
  X(operation_set, cublasLtMatmulDescSetAttribute, "",                                           \
    (lt_operation, cu_enum, const void*, size_t))                                                \
  X(operation_destroy, cublasLtMatmulDescDestroy, "", (lt_operation))                            \
  X(preference_create, cublasLtMatmulPreferenceCreate, "", (lt_preference*))                     \
  X(preference_set, cublasLtMatmulPreferenceSetAttribute, "",                                    \
    (lt_preference, cu_enum, const void*, size_t))                                               \
  X(preference_destroy, cublasLtMatmulPreferenceDestroy, "", (lt_preference))                    \
  X(heuristic, cublasLtMatmulAlgoGetHeuristic, "",                                               \
    (lt_handle, lt_operation, lt_layout, lt_layout, lt_layout, lt_layout, lt_preference, int,    \
     lt_heuristic*, int*))                                                                       \
  X(matmul, cublasLtMatmul, "",                                                                  \
    (lt_handle, lt_operation, const void*, const void*, lt_layout, const void*, lt_layout,       \
     const void*, const void*, lt_layout, void*, lt_layout, const lt_algorithm*, void*, size_t,  \
     cu_stream))

typedef struct tecc_lt_functions {
  TECC_LT_FUNCTIONS(TECC_DECLARE_FUNCTION)
} tecc_lt_functions;
