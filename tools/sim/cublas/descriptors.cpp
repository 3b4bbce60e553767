#include "tools/sim/cublas/descriptors.h"

#include <dlfcn.h>

#include "tools/sim/driver/cublas_stand_in.h"

using namespace tecc::sim;

void* cublas::find_real(const char* name) {
  static void* const library = dlopen(real_cublas_path().c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  require(function != nullptr, CUDA_ERROR_NOT_INITIALIZED, "cannot load ", name, " from ",
          real_cublas_path());
  return function;
}

cublasStatus_t cublas::status_of(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS: return CUBLAS_STATUS_SUCCESS;
    case CUDA_ERROR_NOT_INITIALIZED: return CUBLAS_STATUS_NOT_INITIALIZED;
    case CUDA_ERROR_INVALID_VALUE: return CUBLAS_STATUS_INVALID_VALUE;
    case CUDA_ERROR_NOT_SUPPORTED: return CUBLAS_STATUS_NOT_SUPPORTED;
    default: return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

namespace {

// `made` is by how much the call changes the number of descriptors.
template <typename... Parameters, typename... Arguments>
cublasStatus_t forward(const char* name, cublasStatus_t (* /*type*/)(Parameters...), int made,
                       Arguments... arguments) {
  const auto body = [&] {
    auto* real = reinterpret_cast<cublasStatus_t (*)(Parameters...)>(cublas::find_real(name));
    cublas::require_success(real(arguments...));
    driver().cublas_objects += made;
  };
  return cublas::status_of((made < 0 ? release_call : call)(name, Needs::kNothing, body));
}

}  // namespace

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return forward(__func__, cublasLtMatrixLayoutCreate, 1, layout, type, rows, columns, leading);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return forward(__func__, cublasLtMatrixLayoutSetAttribute, 0, layout, attribute, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return forward(__func__, cublasLtMatrixLayoutDestroy, -1, layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return forward(__func__, cublasLtMatmulDescCreate, 1, operation, compute, scale);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return forward(__func__, cublasLtMatmulDescSetAttribute, 0, operation, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return forward(__func__, cublasLtMatmulDescDestroy, -1, operation);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return forward(__func__, cublasLtMatmulPreferenceCreate, 1, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return forward(__func__, cublasLtMatmulPreferenceSetAttribute, 0, preference, attribute, value,
                 bytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return forward(__func__, cublasLtMatmulPreferenceDestroy, -1, preference);
}
