/* Compares the runtime's own declarations of cuBLASLt with the toolkit's, while it compiles. */
#include <cublasLt.h>

#define TECC_LT_TYPES_ARE_GIVEN
typedef cublasLtMatrixLayout_t lt_layout;
typedef cublasLtMatmulDesc_t lt_operation;
typedef cublasLtMatmulPreference_t lt_preference;
typedef cublasLtMatmulAlgo_t lt_algorithm;
typedef cublasLtMatmulHeuristicResult_t lt_heuristic;

#include "runtime/cuda/cublas_api.h"

#define CHECK_CONSTANT(name, lt_name, value) _Static_assert((int)name == (int)lt_name, #name);
TECC_LT_CONSTANTS(CHECK_CONSTANT)

extern tecc_lt_functions ours;
#define CHECK_TYPE(name, lt_name, suffix, parameters)                                       \
  _Static_assert(__builtin_types_compatible_p(__typeof__(ours.name), __typeof__(&lt_name)), \
                 #lt_name);
TECC_LT_FUNCTIONS(CHECK_TYPE)

_Static_assert(sizeof(struct lt_algorithm) == sizeof(cublasLtMatmulAlgo_t), "algorithm");
_Static_assert(sizeof(struct lt_heuristic) == sizeof(cublasLtMatmulHeuristicResult_t), "heuristic");
_Static_assert(offsetof(struct lt_heuristic, status) ==
                   offsetof(cublasLtMatmulHeuristicResult_t, state),
               "status");
