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
typedef struct CUgraphNode_st* cu_graph_node;

#ifndef TECC_CU_TYPES_ARE_GIVEN /* that test supplies cuda.h's */
typedef struct cu_launch_config cu_launch_config;
typedef struct cu_kernel_node cu_kernel_node;
typedef struct cu_copy_node cu_copy_node;
typedef struct cu_edge cu_edge;
#endif

struct cu_launch_attribute {
  cu_enum id;
  _Alignas(8) int value[16];
};

struct cu_geometry {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
};

struct cu_launch_config {
  struct cu_geometry geometry;
  cu_stream stream;
  struct cu_launch_attribute* attributes;
  unsigned attribute_count;
};

struct cu_kernel_node {
  cu_function function;
  struct cu_geometry geometry;
  void** parameters;
  void* unused[3];
};

struct cu_copy_end {
  size_t offsets[4];
  cu_enum memory_type;
  const void* host;
  cu_address device;
  void* unused[2];
  size_t pitch;
  size_t height;
};

struct cu_copy_node {
  struct cu_copy_end source;
  struct cu_copy_end target;
  size_t bytes;
  size_t height;
  size_t depth;
};

struct cu_edge {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  unsigned char unused[5];
};

/* X(name here, name in cuda.h, value) */
#define TECC_CUDA_CONSTANTS(X)                                                    \
  X(kCuSuccess, CUDA_SUCCESS, 0)                                                  \
  X(kCuInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                                 \
  X(kCuOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                  \
  X(kCuMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)             \
  X(kCuMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                   \
  X(kCuMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                   \
  X(kCuSharedLimit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)    \
  X(kCuDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)    \
  X(kCuPointerDevice, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                     \
  X(kCuStreamBlocking, CU_STREAM_DEFAULT, 0)                                      \
  X(kCuStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1)                              \
  X(kCuPointerAllocation, CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                      \
  X(kCuHostMemory, CU_MEMORYTYPE_HOST, 1)                                         \
  X(kCuDeviceMemory, CU_MEMORYTYPE_DEVICE, 2)                                     \
  X(kCuDependentLaunch, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  X(kCuDependentPort, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                  \
  X(kCuDependentEdge, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                   \
  X(kCuCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                         \
  X(kCuNotCapturing, CU_STREAM_CAPTURE_STATUS_NONE, 0)

#define TECC_DECLARE_CONSTANT(name, cuda_name, value) name = (value),
enum { TECC_CUDA_CONSTANTS(TECC_DECLARE_CONSTANT) };

/* X(name here, name in cuda.h, the suffix that cuda.h's macros give it, parameters) */
#define TECC_CUDA_FUNCTIONS(X)                                                                 \
  X(version, cuDriverGetVersion, "", (int*))                                                   \
  X(init, cuInit, "", (unsigned))                                                              \
  X(error_name, cuGetErrorName, "", (cu_enum, const char**))                                   \
  X(device_count, cuDeviceGetCount, "", (int*))                                                \
  X(device_get, cuDeviceGet, "", (cu_device*, int))                                            \
  X(device_attribute, cuDeviceGetAttribute, "", (int*, cu_enum, cu_device))                    \
  X(context_retain, cuDevicePrimaryCtxRetain, "", (cu_context*, cu_device))                    \
  X(context_release, cuDevicePrimaryCtxRelease, "_v2", (cu_device))                            \
  X(context_push, cuCtxPushCurrent, "_v2", (cu_context))                                       \
  X(context_pop, cuCtxPopCurrent, "_v2", (cu_context*))                                        \
  X(module_load, cuModuleLoadData, "", (cu_module*, const void*))                              \
  X(module_unload, cuModuleUnload, "", (cu_module))                                            \
  X(module_function, cuModuleGetFunction, "", (cu_function*, cu_module, const char*))          \
  X(function_set, cuFuncSetAttribute, "", (cu_function, cu_enum, int))                         \
  X(allocate, cuMemAlloc, "_v2", (cu_address*, size_t))                                        \
  X(deallocate, cuMemFree, "_v2", (cu_address))                                                \
  X(allocate_pinned, cuMemHostAlloc, "", (void**, size_t, unsigned))                           \
  X(deallocate_pinned, cuMemFreeHost, "", (void*))                                             \
  X(pointer_attribute, cuPointerGetAttribute, "", (void*, cu_enum, cu_address))                \
  X(upload, cuMemcpyHtoDAsync, "_v2", (cu_address, const void*, size_t, cu_stream))            \
  X(download, cuMemcpyDtoHAsync, "_v2", (void*, cu_address, size_t, cu_stream))                \
  X(copy, cuMemcpyDtoDAsync, "_v2", (cu_address, cu_address, size_t, cu_stream))               \
  X(fill, cuMemsetD8Async, "", (cu_address, unsigned char, size_t, cu_stream))                 \
  X(launch, cuLaunchKernelEx, "", (const cu_launch_config*, cu_function, void**, void**))      \
  X(stream_create, cuStreamCreate, "", (cu_stream*, unsigned))                                 \
  X(stream_destroy, cuStreamDestroy, "_v2", (cu_stream))                                       \
  X(stream_wait, cuStreamSynchronize, "", (cu_stream))                                         \
  X(capture_status, cuStreamIsCapturing, "", (cu_stream, cu_enum*))                            \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, "", (cu_enum*))                  \
  X(graph_create, cuGraphCreate, "", (cu_graph*, unsigned))                                    \
  X(graph_add_kernel, cuGraphAddKernelNode, "_v2",                                             \
    (cu_graph_node*, cu_graph, const cu_graph_node*, size_t, const cu_kernel_node*))           \
  X(graph_add_copy, cuGraphAddMemcpyNode, "",                                                  \
    (cu_graph_node*, cu_graph, const cu_graph_node*, size_t, const cu_copy_node*, cu_context)) \
  X(graph_add_edges, cuGraphAddDependencies_v2, "",                                            \
    (cu_graph, const cu_graph_node*, const cu_graph_node*, const cu_edge*, size_t))            \
  X(graph_set_kernel, cuGraphExecKernelNodeSetParams, "_v2",                                   \
    (cu_graph_exec, cu_graph_node, const cu_kernel_node*))                                     \
  X(graph_set_copy, cuGraphExecMemcpyNodeSetParams, "",                                        \
    (cu_graph_exec, cu_graph_node, const cu_copy_node*, cu_context))                           \
  X(graph_destroy, cuGraphDestroy, "", (cu_graph))                                             \
  X(graph_instantiate, cuGraphInstantiateWithFlags, "",                                        \
    (cu_graph_exec*, cu_graph, unsigned long long))                                            \
  X(graph_launch, cuGraphLaunch, "", (cu_graph_exec, cu_stream))                               \
  X(graph_exec_destroy, cuGraphExecDestroy, "", (cu_graph_exec))                               \
  X(event_create, cuEventCreate, "", (cu_event*, unsigned))                                    \
  X(event_destroy, cuEventDestroy, "_v2", (cu_event))                                          \
  X(event_record, cuEventRecord, "", (cu_event, cu_stream))                                    \
  X(event_elapsed, cuEventElapsedTime, "_v2", (float*, cu_event, cu_event))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are a declarator and a parameter list. */
#define TECC_DECLARE_FUNCTION(name, cuda_name, suffix, parameters) cu_enum(*name) parameters;

typedef struct tecc_cuda_driver {
  TECC_CUDA_FUNCTIONS(TECC_DECLARE_FUNCTION)
} tecc_cuda_driver;

/* Complete once tecc_cuda_load_driver has succeeded, but graph_add_edges needs CUDA 12.3. */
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

/* Makes `context` current, and relaxes the thread's capture mode: otherwise an allocation or a wait
 * would ruin a capture that another thread is making. These pairs do not nest. */
cu_enum tecc_cuda_push(cu_context context);
cu_enum tecc_cuda_pop(void);

/* Pops the current context. Gives `status`, unless that is success and the pop fails. */
int32_t tecc_cuda_leave(int32_t status);

/* Generated code holds device addresses as pointers. */
static inline void* tecc_pointer_of(cu_address address) {
  return (void*)(uintptr_t)address;
}
static inline cu_address tecc_address_of(const void* pointer) {
  return (uintptr_t)pointer;
}
