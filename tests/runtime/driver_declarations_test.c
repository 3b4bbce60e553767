/* Compares the runtime's own declarations of the CUDA driver with the toolkit's cuda.h, and looks
 * each name up in the toolkit's stub library, whose path is the argument. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define TECC_CU_TYPES_ARE_GIVEN
typedef CUlaunchConfig cu_launch_config;
typedef CUDA_KERNEL_NODE_PARAMS cu_kernel_node;
typedef CUDA_MEMCPY3D cu_copy_node;
typedef CUgraphEdgeData cu_edge;

#include "runtime/cuda/driver.h"

#define CHECK_FIELD(type, field, cuda_type, cuda_field)                               \
  _Static_assert(sizeof(struct type) == sizeof(cuda_type) &&                          \
                     offsetof(struct type, field) == offsetof(cuda_type, cuda_field), \
                 #cuda_field)
CHECK_FIELD(cu_launch_attribute, value, CUlaunchAttribute, value);
CHECK_FIELD(cu_launch_config, geometry.block, CUlaunchConfig, blockDimX);
CHECK_FIELD(cu_launch_config, geometry.shared_bytes, CUlaunchConfig, sharedMemBytes);
CHECK_FIELD(cu_launch_config, attribute_count, CUlaunchConfig, numAttrs);
CHECK_FIELD(cu_kernel_node, geometry.shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
CHECK_FIELD(cu_kernel_node, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
CHECK_FIELD(cu_copy_node, source.memory_type, CUDA_MEMCPY3D, srcMemoryType);
CHECK_FIELD(cu_copy_node, source.host, CUDA_MEMCPY3D, srcHost);
CHECK_FIELD(cu_copy_node, target.device, CUDA_MEMCPY3D, dstDevice);
CHECK_FIELD(cu_copy_node, bytes, CUDA_MEMCPY3D, WidthInBytes);
CHECK_FIELD(cu_edge, type, CUgraphEdgeData, type);

#define CHECK_CONSTANT(name, cuda_name, value) _Static_assert((int)name == (int)cuda_name, #name);
TECC_CUDA_CONSTANTS(CHECK_CONSTANT)

#define CHECK_TYPE(name, cuda_name, suffix, parameters)                                          \
  _Static_assert(__builtin_types_compatible_p(__typeof__(tecc_cu.name), __typeof__(&cuda_name)), \
                 #cuda_name);
TECC_CUDA_FUNCTIONS(CHECK_TYPE)

#define EXPANDED(name) #name
#define NAMES(name, cuda_name, suffix, parameters) {#cuda_name suffix, EXPANDED(cuda_name)},
static const struct {
  const char* ours;
  const char* theirs;
} kNames[] = {TECC_CUDA_FUNCTIONS(NAMES)};

int main(int argc, char** argv) {
  void* stub = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!stub) {
    fprintf(stderr, "cannot load the stub library\n");
    return 1;
  }
  int failures = 0;
  for (size_t i = 0; i < sizeof kNames / sizeof *kNames; ++i) {
    /* The runtime falls back to this name, which was the only one before CUDA 12.8. */
    const int is_fallback = strcmp(kNames[i].theirs, "cuEventElapsedTime") == 0;
    const int same = is_fallback || strcmp(kNames[i].ours, kNames[i].theirs) == 0;
    if (same && dlsym(stub, kNames[i].theirs)) continue;
    fprintf(stderr, "%s: cuda.h calls it %s, or the stub lacks it\n", kNames[i].ours,
            kNames[i].theirs);
    ++failures;
  }
  return failures != 0;
}
