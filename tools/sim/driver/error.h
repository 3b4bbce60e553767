#pragma once

// The toolkit's declarations say which of the stand-in's functions are exported.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <stdexcept>

#include "tools/sim/fault.h"

namespace tecc::sim {

// Ends a driver call with `code`. A real driver would not say why; the stand-in warns of any
// reason.
class Error : public std::runtime_error {
 public:
  explicit Error(CUresult code, const std::string& reason = "")
      : std::runtime_error(reason), code_(code) {}

  CUresult code() const { return code_; }

 private:
  CUresult code_;
};

template <typename... Parts>
void require(bool holds, CUresult code, const Parts&... reason) {
  if (!holds) throw Error(code, text(reason...));
}

// Where a call puts its result.
template <typename T>
T& result(T* pointer) {
  require(pointer != nullptr, CUDA_ERROR_INVALID_VALUE, "the pointer for the result is null");
  return *pointer;
}

const char* name_of(CUresult code);

}  // namespace tecc::sim
