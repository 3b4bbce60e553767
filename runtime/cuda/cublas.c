/* cuBLASLt is column-major, so it computes the transposed result: its A is our b, and its B our a.
 */
#include "runtime/cuda/cublas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "runtime/error.h"

/* What NVIDIA advises from sm_90 on. */
static const uint64_t kWorkspaceBytes = (uint64_t)32 << 20;

static tecc_lt_functions lt;
static bool is_loaded;

#define SYMBOL_ENTRY(name, lt_name, suffix, parameters) {#lt_name, &lt.name},
static const struct {
  const char* name;
  void* slot;
} kSymbols[] = {TECC_LT_FUNCTIONS(SYMBOL_ENTRY)};

/* Like the driver, it is never unloaded. */
static void load_library(void) {
  char name[32];
  snprintf(name, sizeof name, "libcublasLt.so.%d", tecc_this_program.cuda_version / 1000);
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library) return;
  for (size_t i = 0; i < sizeof kSymbols / sizeof *kSymbols; ++i) {
    void* function = dlsym(library, kSymbols[i].name);
    if (!function) return;
    memcpy(kSymbols[i].slot, &function, sizeof function);
  }
  is_loaded = true;
}

int32_t tecc_cublas_open(tecc_cublas* cublas) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_library);
  lt_handle handle = NULL;
  if (is_loaded && lt.create(&handle) == kLtSuccess) {
    const int32_t status =
        tecc_cuda_allocate(kWorkspaceBytes, "cuBLASLt's workspace", &cublas->workspace);
    if (status != MODEL_OK) {
      lt.destroy(handle);
      return status;
    }
    cublas->handle = handle;
  }
  cublas->is_open = true;
  return MODEL_OK;
}

void tecc_cublas_close(tecc_cublas* cublas) {
  if (!cublas->handle) return;
  lt.destroy(cublas->handle);
  tecc_cu.deallocate(cublas->workspace);
}

/* The library's four matrices: D = A B + C. */
enum { kA, kB, kC, kD, kMatrixCount };

typedef struct operand {
  const tecc_matrices* matrices;
  int64_t type;
  int64_t rows; /* of our row-major matrix */
  int64_t columns;
} operand;

/* The library checks an attribute's size, so each value has exactly the documented type. */
#define SET(function, object, attribute, type, value) \
  (lt.function(object, attribute, &(type){value}, sizeof(type)) == kLtSuccess)

static bool describe_operation(const tecc_cublas_call* call, lt_operation* result) {
  static const uint32_t kEpilogues[][2] = {
      [TECC_NO_ACTIVATION] = {kLtNoEpilogue, kLtBias},
      [TECC_RELU] = {kLtRelu, kLtBiasAndRelu},
      [TECC_GELU_BY_TANH] = {kLtGelu, kLtBiasAndGelu},
  };
  const cu_enum compute = call->uses_tf32 ? kLtComputeTf32 : kLtComputeF32;
  const int32_t a = call->b.is_transposed ? kLtTransposed : kLtAsStored;
  const int32_t b = call->a.is_transposed ? kLtTransposed : kLtAsStored;
  const uint32_t epilogue = kEpilogues[call->activation][call->bias != NULL];
  return lt.operation_create(result, compute, kLtF32) == kLtSuccess &&
         SET(operation_set, *result, kLtTransposeA, int32_t, a) &&
         SET(operation_set, *result, kLtTransposeB, int32_t, b) &&
         SET(operation_set, *result, kLtEpilogue, uint32_t, epilogue) &&
         (!call->bias || SET(operation_set, *result, kLtBiasPointer, void*, call->bias));
}

static bool describe_layout(const operand* matrix, int64_t batch, lt_layout* result) {
  static const cu_enum kTypes[] = {[TECC_F32] = kLtF32, [TECC_F16] = kLtF16, [TECC_BF16] = kLtBf16};
  const tecc_matrices* stored = matrix->matrices;
  const uint64_t length = (uint64_t)(stored->is_transposed ? matrix->rows : matrix->columns);
  const uint64_t lines = (uint64_t)(stored->is_transposed ? matrix->columns : matrix->rows);
  if (lt.layout_create(result, kTypes[matrix->type], length, lines, stored->stride) != kLtSuccess) {
    return false;
  }
  return batch == 1 || (SET(layout_set, *result, kLtBatchCount, int32_t, (int32_t)batch) &&
                        SET(layout_set, *result, kLtBatchStride, int64_t, stored->batch_stride));
}

/* Of every matrix in the stack. Unless told, the heuristics count on 256 bytes. */
static uint32_t alignment_of(const operand* matrix) {
  const uint64_t step =
      (uint64_t)matrix->matrices->batch_stride * (matrix->type == TECC_F32 ? 4 : 2);
  const uint64_t bits = tecc_address_of(matrix->matrices->data) | step | 256;
  return (uint32_t)(bits & -bits);
}

/* Of the ways to split K, only one keeps fp32 accumulators and gives the same bits in each run. */
static bool describe_preference(const operand* matrices, lt_preference* result) {
  return lt.preference_create(result) == kLtSuccess &&
         SET(preference_set, *result, kLtMostWorkspace, uint64_t, kWorkspaceBytes) &&
         SET(preference_set, *result, kLtReductions, uint32_t, kLtReduceInF32) &&
         SET(preference_set, *result, kLtAlignmentOfA, uint32_t, alignment_of(&matrices[kA])) &&
         SET(preference_set, *result, kLtAlignmentOfB, uint32_t, alignment_of(&matrices[kB])) &&
         SET(preference_set, *result, kLtAlignmentOfC, uint32_t, alignment_of(&matrices[kC])) &&
         SET(preference_set, *result, kLtAlignmentOfD, uint32_t, alignment_of(&matrices[kD]));
}

static const tecc_matrices* addend_of(const tecc_cublas_call* call) {
  return call->beta != 0 ? &call->addend : &call->result;
}

static bool has_usable_sizes(const tecc_cublas_call* call) {
  const int64_t sizes[] = {
      call->batch, call->m, call->n, call->k, call->a.stride, call->b.stride, call->result.stride};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    if (sizes[i] < 1 || sizes[i] > INT32_MAX) return false;
  }
  return true;
}

void tecc_cublas_prepare(const tecc_cublas* cublas, const tecc_cublas_call* call,
                         tecc_cublas_plan* plan) {
  const operand matrices[kMatrixCount] = {
      [kA] = {&call->b, call->operand_type, call->k, call->n},
      [kB] = {&call->a, call->operand_type, call->m, call->k},
      [kC] = {addend_of(call), call->result_type, call->m, call->n},
      [kD] = {&call->result, call->result_type, call->m, call->n},
  };
  *plan = (tecc_cublas_plan){0};
  lt_layout* layouts = plan->layouts;
  if (!has_usable_sizes(call) || !describe_operation(call, &plan->operation)) return;
  for (int k = 0; k < kMatrixCount; ++k) {
    if (!describe_layout(&matrices[k], call->batch, &layouts[k])) return;
  }

  lt_preference preference = NULL;
  lt_heuristic best = {0};
  int count = 0;
  const bool has_answered =
      describe_preference(matrices, &preference) &&
      lt.heuristic(cublas->handle, plan->operation, layouts[kA], layouts[kB], layouts[kC],
                   layouts[kD], preference, 1, &best, &count) == kLtSuccess;
  if (preference) lt.preference_destroy(preference);
  plan->has_algorithm = has_answered && count > 0 && best.status == kLtSuccess;
  plan->algorithm = best.algorithm;
}

void tecc_cublas_release(tecc_cublas_plan* plan) {
  for (int k = 0; k < kMatrixCount; ++k) {
    if (plan->layouts[k]) lt.layout_destroy(plan->layouts[k]);
  }
  if (plan->operation) lt.operation_destroy(plan->operation);
  *plan = (tecc_cublas_plan){0};
}

bool tecc_cublas_multiply(const tecc_cublas* cublas, const tecc_cublas_call* call,
                          const tecc_cublas_plan* plan, cu_stream stream) {
  const lt_layout* layouts = plan->layouts;
  const float alpha = (float)call->alpha; /* for half data too */
  const float beta = (float)call->beta;
  return plan->has_algorithm &&
         lt.matmul(cublas->handle, plan->operation, &alpha, call->b.data, layouts[kA], call->a.data,
                   layouts[kB], &beta, addend_of(call)->data, layouts[kC], call->result.data,
                   layouts[kD], &plan->algorithm, tecc_pointer_of(cublas->workspace),
                   kWorkspaceBytes, stream) == kLtSuccess;
}
