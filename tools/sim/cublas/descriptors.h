#pragma once

#include "tools/sim/driver/driver.h"

// The toolkit's declarations say which of the stand-in's functions are exported.
#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

// The real cuBLASLt does not start on a stand-in driver, but its descriptors work. They are kept
// there, so that the real library judges each attribute's number and size.
namespace tecc::sim::cublas {

// A function of the real library. Throws if there is none.
void* find_real(const char* name);
#define TECC_REAL(function) reinterpret_cast<decltype(&(function))>(cublas::find_real(#function))

// The status for the result of `call`.
cublasStatus_t status_of(CUresult result);

inline void require_success(cublasStatus_t status) {
  require(status == CUBLAS_STATUS_SUCCESS, CUDA_ERROR_INVALID_VALUE,
          "the real cuBLASLt refuses it with status ", status);
}

// `get` is one of the real GetAttribute functions.
template <typename T, typename Get, typename Descriptor, typename Attribute>
T attribute(Get get, Descriptor descriptor, Attribute which) {
  T value{};
  size_t written = 0;
  require(descriptor != nullptr, CUDA_ERROR_INVALID_VALUE, "a descriptor is null");
  require_success(get(descriptor, which, static_cast<void*>(&value), sizeof value, &written));
  return value;
}

}  // namespace tecc::sim::cublas
