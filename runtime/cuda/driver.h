/* The part of the CUDA driver API that the runtime uses, loaded with dlopen. It is declared here
 * so that the runtime builds without the toolkit; a test compares it with cuda.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef unsigned cu_enum; /* CUresult, and the other enumerations */
typedef int cu_device;
typedef unsigned long long cu_address;
typedef struct CUctx_st* cu_context;
typedef struct CUmod_st* cu_module;
typedef struct CUfunc_st* cu_function;
typedef struct CUstream_st* cu_stream;
typedef struct CUevent_st* cu_event;
typedef struct CUgraph_st* cu_graph;
typedef struct CUgraphExec_st* cu_graph_exec;

/* X(name here, name in cuda.h, value) */
#define TECC_CUDA_CONSTANTS(X)                                                 \
  X(kCuSuccess, CUDA_SUCCESS, 0)                                               \
  X(kCuInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                              \
  X(kCuOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                               \
  X(kCuMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)          \
  X(kCuMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                \
  X(kCuMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                \
  X(kCuSharedLimit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(kCuDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(kCuPointerDevice, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                  \
  X(kCuStreamBlocking, CU_STREAM_DEFAULT, 0)                                   \
  X(kCuStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1)                           \
  X(kCuCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)             \
  X(kCuNotCapturing, CU_STREAM_CAPTURE_STATUS_NONE, 0)

#define TECC_DECLARE_CONSTANT(name, cuda_name, value) name = (value),
enum { TECC_CUDA_CONSTANTS(TECC_DECLARE_CONSTANT) };

/* X(name here, name in cuda.h, the suffix that cuda.h's macros give it, parameters) */
#define TECC_CUDA_FUNCTIONS(X)                                                                     \
  X(version, cuDriverGetVersion, "", (int*))                                                       \
  X(init, cuInit, "", (unsigned))                                                                  \
  X(error_name, cuGetErrorName, "", (cu_enum, const char**))                                       \
  X(device_count, cuDeviceGetCount, "", (int*))                                                    \
  X(device_get, cuDeviceGet, "", (cu_device*, int))                                                \
  X(device_attribute, cuDeviceGetAttribute, "", (int*, cu_enum, cu_device))                        \
  X(context_retain, cuDevicePrimaryCtxRetain, "", (cu_context*, cu_device))                        \
  X(context_release, cuDevicePrimaryCtxRelease, "_v2", (cu_device))                                \
  X(context_push, cuCtxPushCurrent, "_v2", (cu_context))                                           \
  X(context_pop, cuCtxPopCurrent, "_v2", (cu_context*))                                            \
  X(module_load, cuModuleLoadData, "", (cu_module*, const void*))                                  \
  X(module_unload, cuModuleUnload, "", (cu_module))                                                \
  X(module_function, cuModuleGetFunction, "", (cu_function*, cu_module, const char*))              \
  X(function_set, cuFuncSetAttribute, "", (cu_function, cu_enum, int))                             \
  X(allocate, cuMemAlloc, "_v2", (cu_address*, size_t))                                            \
  X(deallocate, cuMemFree, "_v2", (cu_address))                                                    \
  X(allocate_pinned, cuMemHostAlloc, "", (void**, size_t, unsigned))                               \
  X(deallocate_pinned, cuMemFreeHost, "", (void*))                                                 \
  X(pointer_attribute, cuPointerGetAttribute, "", (void*, cu_enum, cu_address))                    \
  X(upload, cuMemcpyHtoDAsync, "_v2", (cu_address, const void*, size_t, cu_stream))                \
  X(download, cuMemcpyDtoHAsync, "_v2", (void*, cu_address, size_t, cu_stream))                    \
  X(copy, cuMemcpyDtoDAsync, "_v2", (cu_address, cu_address, size_t, cu_stream))                   \
  X(fill, cuMemsetD8Async, "", (cu_address, unsigned char, size_t, cu_stream))                     \
  X(launch, cuLaunchKernel, "",                                                                    \
    (cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cu_stream, \
     void**, void**))                                                                              \
  X(stream_create, cuStreamCreate, "", (cu_stream*, unsigned))                                     \
  X(stream_destroy, cuStreamDestroy, "_v2", (cu_stream))                                           \
  X(stream_wait, cuStreamSynchronize, "", (cu_stream))                                             \
  X(capture_status, cuStreamIsCapturing, "", (cu_stream, cu_enum*))                                \
  X(capture_begin, cuStreamBeginCapture, "_v2", (cu_stream, cu_enum))                              \
  X(capture_end, cuStreamEndCapture, "", (cu_stream, cu_graph*))                                   \
  X(graph_destroy, cuGraphDestroy, "", (cu_graph))                                                 \
  X(graph_instantiate, cuGraphInstantiateWithFlags, "",                                            \
    (cu_graph_exec*, cu_graph, unsigned long long))                                                \
  X(graph_launch, cuGraphLaunch, "", (cu_graph_exec, cu_stream))                                   \
  X(graph_exec_destroy, cuGraphExecDestroy, "", (cu_graph_exec))                                   \
  X(event_create, cuEventCreate, "", (cu_event*, unsigned))                                        \
  X(event_destroy, cuEventDestroy, "_v2", (cu_event))                                              \
  X(event_record, cuEventRecord, "", (cu_event, cu_stream))                                        \
  X(event_elapsed, cuEventElapsedTime, "_v2", (float*, cu_event, cu_event))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are a declarator and a parameter list. */
#define TECC_DECLARE_FUNCTION(name, cuda_name, suffix, parameters) cu_enum(*name) parameters;

typedef struct tecc_cuda_driver {
  TECC_CUDA_FUNCTIONS(TECC_DECLARE_FUNCTION)
} tecc_cuda_driver;

/* Complete once tecc_cuda_load_driver has succeeded. */
extern tecc_cuda_driver tecc_cu;

/* Loads and initialises the driver, and gives its version, as in 13000. It is never unloaded.
 * Calls must not overlap. */
int32_t tecc_cuda_load_driver(int* version);

/* The driver's name for a result, as in "CUDA_ERROR_INVALID_VALUE". */
const char* tecc_cuda_result_name(cu_enum result);

/* Turns a driver's result into a status. `action` completes "cannot ...". */
int32_t tecc_cuda_check(cu_enum result, const char* action);

/* Allocates device memory; `purpose` is for the error. */
int32_t tecc_cuda_allocate(size_t bytes, const char* purpose, cu_address* address);

static inline cu_enum tecc_cuda_pop(void) {
  cu_context popped = NULL;
  return tecc_cu.context_pop(&popped);
}

/* Pops the current context. Gives `status`, unless that is success and the pop fails. */
int32_t tecc_cuda_leave(int32_t status);

/* Generated code holds device addresses as pointers. */
static inline void* tecc_pointer_of(cu_address address) {
  return (void*)(uintptr_t)address;
}
static inline cu_address tecc_address_of(const void* pointer) {
  return (uintptr_t)pointer;
}
