// Initialisation, devices and contexts.

#include <algorithm>
#include <cstdio>

#include "tools/sim/driver/cublas_stand_in.h"
#include "tools/sim/driver/queue.h"

using namespace tecc::sim;

namespace {

Context& context_of(CUdevice device) {
  require(device >= 0 && device < std::ssize(driver().contexts), CUDA_ERROR_INVALID_DEVICE,
          "there is no device ", device);
  return driver().contexts[device];
}

CUcontext handle_of(Context* context) {
  return reinterpret_cast<CUcontext>(context);
}

Context* context_of(CUcontext handle) {
  for (Context& context : driver().contexts) {
    if (handle_of(&context) == handle && context.retains > 0) return &context;
  }
  throw Error(CUDA_ERROR_INVALID_CONTEXT, "the context does not exist, or no longer");
}

int attribute_of(const Profile& profile, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return profile.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return profile.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return profile.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return profile.threads_per_multiprocessor;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return kDefaultSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return profile.shared_kib_per_block * 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return profile.shared_kib_per_multiprocessor * 1024;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
      return (profile.shared_kib_per_multiprocessor - profile.shared_kib_per_block) * 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return kMostThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return kLargestBlock[0];
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return kLargestBlock[1];
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return kLargestBlock[2];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return kLargestGrid[0];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return kLargestGrid[1];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return kLargestGrid[2];
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return kMostRegisters;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return kLanes;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: return 0;
    default:
      throw Error(CUDA_ERROR_INVALID_VALUE, text("attribute ", attribute, " is not simulated"));
  }
}

}  // namespace

CUresult cuInit(unsigned int flags) {
  load_cublas_stand_in();
  return call(__func__, Needs::kNothing, [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (driver().contexts.empty()) throw Error(CUDA_ERROR_NO_DEVICE);
    driver().is_initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, Needs::kNothing, [&] { result(version) = driver().version; });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, Needs::kInit,
              [&] { result(count) = static_cast<int>(driver().contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, Needs::kInit, [&] { result(device) = context_of(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    require(length > 0, CUDA_ERROR_INVALID_VALUE, "the buffer is empty");
    std::snprintf(&result(name), length, "%s",
                  text("tecc-sim ", context_of(device).profile->name).c_str());
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, Needs::kInit,
              [&] { result(value) = attribute_of(*context_of(device).profile, attribute); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call(__func__, Needs::kInit, [&] { result(bytes) = context_of(device).memory_bytes; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    Context& context = context_of(device);
    result(handle) = handle_of(&context);
    if (context.retains++ == 0) context.legacy_stream = create_stream(context, true);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return release_call(__func__, Needs::kInit, [&] {
    Context& context = context_of(device);
    require(context.retains > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--context.retains == 0) destroy_context(context);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int* flags, int* active) {
  return call(__func__, Needs::kInit, [&] {
    result(active) = context_of(device).retains > 0 ? 1 : 0;
    result(flags) = 0;
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return call(__func__, Needs::kInit, [&] { context_stack().push_back(context_of(handle)); });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return release_call(__func__, Needs::kInit, [&] {
    require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (handle != nullptr) *handle = handle_of(context_stack().back());
    context_stack().pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return call(__func__, Needs::kInit, [&] {
    Context* context = handle == nullptr ? nullptr : context_of(handle);
    if (!context_stack().empty()) context_stack().pop_back();
    if (context != nullptr) context_stack().push_back(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return call(__func__, Needs::kInit, [&] {
    result(handle) = context_stack().empty() ? nullptr : handle_of(context_stack().back());
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, Needs::kInit, [&] { result(device) = current_context().device; });
}

CUresult cuCtxSynchronize() {
  return call(__func__, Needs::kContext, [] { wait_for_context(current_context()); });
}
