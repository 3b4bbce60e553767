/* Compares the runtime's own declarations of the CUDA driver with the toolkit's cuda.h, and looks
 * each name up in the toolkit's stub library, whose path is the argument. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "runtime/cuda/driver.h"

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
