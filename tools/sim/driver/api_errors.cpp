// The names of error codes.

#include <algorithm>
#include <array>

#include "tools/sim/driver/error.h"

namespace {

struct Description {
  CUresult code;
  const char* name;
  const char* meaning;
};

#define TECC_DESCRIBE(code, meaning) \
  Description {                      \
    code, #code, meaning             \
  }
// Every code that the stand-in returns.
constexpr std::array kDescriptions = {
    TECC_DESCRIBE(CUDA_SUCCESS, "no error"),
    TECC_DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    TECC_DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    TECC_DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialised"),
    TECC_DESCRIBE(CUDA_ERROR_DEINITIALIZED, "the driver is shutting down"),
    TECC_DESCRIBE(CUDA_ERROR_NO_DEVICE, "there is no CUDA device"),
    TECC_DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "there is no such device"),
    TECC_DESCRIBE(CUDA_ERROR_INVALID_IMAGE, "invalid module image"),
    TECC_DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    TECC_DESCRIBE(CUDA_ERROR_NO_BINARY_FOR_GPU, "the module has no code for this device"),
    TECC_DESCRIBE(CUDA_ERROR_INVALID_PTX, "invalid PTX"),
    TECC_DESCRIBE(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    TECC_DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    TECC_DESCRIBE(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    TECC_DESCRIBE(CUDA_ERROR_NOT_FOUND, "the name was not found"),
    TECC_DESCRIBE(CUDA_ERROR_NOT_READY, "the work has not finished"),
    TECC_DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel used an illegal address"),
    TECC_DESCRIBE(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the launch needs too many resources"),
    TECC_DESCRIBE(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was destroyed"),
    TECC_DESCRIBE(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    TECC_DESCRIBE(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    TECC_DESCRIBE(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
    TECC_DESCRIBE(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    TECC_DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error broke the capture"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream has not rejoined the capture"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a dependency would leave the capture"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would join a capture"),
    TECC_DESCRIBE(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    TECC_DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    TECC_DESCRIBE(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef TECC_DESCRIBE

CUresult describe(CUresult code, const char* Description::* field, const char** answer) {
  if (answer == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto* found = std::ranges::find(kDescriptions, code, &Description::code);
  *answer = found == kDescriptions.end() ? nullptr : found->*field;
  return *answer == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

}  // namespace

const char* tecc::sim::name_of(CUresult code) {
  const char* name = nullptr;
  return describe(code, &Description::name, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return describe(error, &Description::name, name);
}

CUresult cuGetErrorString(CUresult error, const char** meaning) {
  return describe(error, &Description::meaning, meaning);
}
