#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/program.h"

tecc_cuda_driver tecc_cu;

#define SYMBOL_ENTRY(name, cuda_name, suffix, parameters) {#cuda_name suffix, &tecc_cu.name},
static const struct {
  const char* name;
  void* slot;
} kSymbols[] = {TECC_CUDA_FUNCTIONS(SYMBOL_ENTRY)};

/* Fills in the table, and names a function that the driver lacks, if any. */
static const char* find_functions(void* library) {
  const char* missing = NULL;
  for (size_t i = 0; i < sizeof kSymbols / sizeof *kSymbols; ++i) {
    void* function = dlsym(library, kSymbols[i].name);
    /* Drivers before CUDA 12.8 have only the first version, whose signature is the same. */
    if (!function && kSymbols[i].slot == &tecc_cu.event_elapsed) {
      function = dlsym(library, "cuEventElapsedTime");
    }
    const bool is_optional = kSymbols[i].slot == &tecc_cu.graph_add_edges;
    if (!function && !is_optional && !missing) missing = kSymbols[i].name;
    memcpy(kSymbols[i].slot, &function, sizeof function);
  }
  return missing;
}

/* A cubin runs on any driver of its toolkit's major version. */
static int32_t check_version(int version) {
  const int needed = tecc_this_program.cuda_version / 1000;
  if (version / 1000 >= needed) return MODEL_OK;
  return tecc_fail(MODEL_NO_DRIVER,
                   "the NVIDIA driver is too old: it supports CUDA %d.%d, and this library needs "
                   "CUDA %d. Update the driver, or compile the model with an older CUDA Toolkit",
                   version / 1000, version % 1000 / 10, needed);
}

int32_t tecc_cuda_load_driver(int* version) {
  static int loaded_version;
  *version = loaded_version;
  if (loaded_version != 0) return MODEL_OK;

  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return tecc_fail(MODEL_NO_DRIVER,
                     "this model runs on an NVIDIA GPU, but no CUDA driver was found (%s)",
                     dlerror());
  }
  /* An old driver may lack functions, and its age is the more useful thing to report. */
  const char* missing = find_functions(library);
  const cu_enum asked = tecc_cu.version ? tecc_cu.version(version) : kCuSuccess;
  if (asked == kCuSuccess) TECC_TRY(check_version(*version));
  if (missing) return tecc_fail(MODEL_NO_DRIVER, "the CUDA driver has no function %s", missing);

  const cu_enum result = asked == kCuSuccess ? tecc_cu.init(0) : asked;
  if (result != kCuSuccess) {
    return tecc_fail(MODEL_NO_DRIVER,
                     "the CUDA driver did not start, so there is no GPU to use: %s",
                     tecc_cuda_result_name(result));
  }
  loaded_version = *version;
  return MODEL_OK;
}

const char* tecc_cuda_result_name(cu_enum result) {
  const char* name = NULL;
  const bool known = tecc_cu.error_name(result, &name) == kCuSuccess && name;
  return known ? name : "an unknown error";
}

int32_t tecc_cuda_check(cu_enum result, const char* action) {
  if (result == kCuSuccess) return MODEL_OK;
  return tecc_fail(result == kCuOutOfMemory ? MODEL_OUT_OF_MEMORY : MODEL_DEVICE_ERROR,
                   "cannot %s: %s (%u)", action, tecc_cuda_result_name(result), result);
}

int32_t tecc_cuda_allocate(size_t bytes, const char* purpose, cu_address* address) {
  const cu_enum result = tecc_cu.allocate(address, bytes);
  if (result == kCuSuccess) return MODEL_OK;
  *address = 0;
  if (result != kCuOutOfMemory) return tecc_cuda_check(result, "allocate GPU memory");
  return tecc_fail(MODEL_OUT_OF_MEMORY, "out of GPU memory: cannot allocate %zu bytes for %s",
                   bytes, purpose);
}

static _Thread_local cu_enum outer_capture_mode;
static _Thread_local int push_depth;  // a step pushes, and so does the run inside it

static cu_enum relax_capture_mode(void) {
  if (push_depth == 0) {
    outer_capture_mode = kCuCaptureRelaxed;
    const cu_enum result = tecc_cu.exchange_capture_mode(&outer_capture_mode);
    if (result != kCuSuccess) return result;
  }
  ++push_depth;
  return kCuSuccess;
}

static cu_enum restore_capture_mode(void) {
  return --push_depth == 0 ? tecc_cu.exchange_capture_mode(&outer_capture_mode) : kCuSuccess;
}

cu_enum tecc_cuda_push(cu_context context) {
  const cu_enum relaxed = relax_capture_mode();
  if (relaxed != kCuSuccess) return relaxed;
  const cu_enum pushed = tecc_cu.context_push(context);
  if (pushed != kCuSuccess) restore_capture_mode();
  return pushed;
}

cu_enum tecc_cuda_pop(void) {
  cu_context context = NULL;
  const cu_enum popped = tecc_cu.context_pop(&context);
  const cu_enum restored = restore_capture_mode();
  return popped != kCuSuccess ? popped : restored;
}

int32_t tecc_cuda_leave(int32_t status) {
  const cu_enum result = tecc_cuda_pop();
  return status != MODEL_OK ? status : tecc_cuda_check(result, "leave the GPU's context");
}
