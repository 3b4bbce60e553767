#include "runtime/cuda/device.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/weights.h"

static pthread_mutex_t devices_mutex = PTHREAD_MUTEX_INITIALIZER;
static tecc_cuda_device* devices;

typedef struct gpu_traits {
  int driver_version;
  int sm; /* as in 86 */
  int multiprocessors;
  int shared_limit;
} gpu_traits;

static int32_t read_traits(cu_device handle, gpu_traits* gpu) {
  const char* action = "query the GPU";
  int major = 0;
  int minor = 0;
  TECC_TRY(tecc_cuda_check(tecc_cu.device_attribute(&major, kCuMajor, handle), action));
  TECC_TRY(tecc_cuda_check(tecc_cu.device_attribute(&minor, kCuMinor, handle), action));
  gpu->sm = 10 * major + minor;
  TECC_TRY(tecc_cuda_check(
      tecc_cu.device_attribute(&gpu->multiprocessors, kCuMultiprocessors, handle), action));
  return tecc_cuda_check(tecc_cu.device_attribute(&gpu->shared_limit, kCuSharedLimit, handle),
                         action);
}

static bool is_tegra(int sm) {
  return sm == 87 || sm == 88 || sm == 101 || sm == 110;
}

/* A cubin for X.y runs on X.z for z >= y, except where either is a Tegra. PTX runs on anything
 * later, but is compiled first. */
static bool runs_on(const tecc_cuda_image* image, int sm) {
  if (image->sm == sm) return true;
  if (image->is_specific || image->sm > sm) return false;
  return image->is_ptx || (image->sm / 10 == sm / 10 && !is_tegra(image->sm) && !is_tegra(sm));
}

static bool is_better(const tecc_cuda_image* image, const tecc_cuda_image* other) {
  return image->is_ptx == other->is_ptx ? image->sm > other->sm : !image->is_ptx;
}

/* Of those that are worse than `refused`, unless that is NULL. */
static const tecc_cuda_image* best_image(size_t module, int sm, const tecc_cuda_image* refused) {
  const tecc_cuda_image* best = NULL;
  for (size_t i = 0; i < tecc_this_program.cuda_image_count; ++i) {
    const tecc_cuda_image* image = &tecc_this_program.cuda_images[i];
    if ((size_t)image->module != module || !runs_on(image, sm)) continue;
    /* Only the specific images have the kernels that such a GPU is given. */
    if (refused && (!is_better(refused, image) || refused->is_specific > image->is_specific)) {
      continue;
    }
    if (!best || is_better(image, best)) best = image;
  }
  return best;
}

static int32_t check_module(int32_t id, size_t module, const gpu_traits* gpu) {
  const tecc_program* program = &tecc_this_program;
  const tecc_cuda_image* image = best_image(module, gpu->sm, NULL);
  if (!image) {
    return tecc_fail(MODEL_UNSUPPORTED_HARDWARE,
                     "this library was compiled for %s, and GPU %d is sm_%d: compile the model "
                     "again with --arch sm_%d",
                     program->arch, id, gpu->sm, gpu->sm);
  }
  if (!image->is_ptx || gpu->driver_version / 10 >= program->cuda_version / 10) return MODEL_OK;
  return tecc_fail(MODEL_NO_DRIVER,
                   "the NVIDIA driver is too old to compile this library's CUDA %d.%d PTX for "
                   "sm_%d: update it, or compile the model again with --arch sm_%d",
                   program->cuda_version / 1000, program->cuda_version % 1000 / 10, gpu->sm,
                   gpu->sm);
}

static bool is_for(const tecc_cuda_kernel* kernel, const gpu_traits* gpu) {
  return kernel->only_sm == 0 || kernel->only_sm == gpu->sm;
}

static int32_t check_kernel(int32_t id, const tecc_cuda_kernel* kernel, const gpu_traits* gpu) {
  if (!is_for(kernel, gpu) || kernel->shared_bytes <= (uint32_t)gpu->shared_limit) return MODEL_OK;
  return tecc_fail(MODEL_UNSUPPORTED_HARDWARE,
                   "kernel %s needs %u bytes of shared memory, and GPU %d has %d: compile the "
                   "model again with --arch sm_%d",
                   kernel->name, kernel->shared_bytes, id, gpu->shared_limit, gpu->sm);
}

/* The caller holds devices_mutex. */
static int32_t examine(int32_t id, gpu_traits* gpu) {
  int count = 0;
  cu_device handle = 0;
  TECC_TRY(tecc_cuda_load_driver(&gpu->driver_version));
  TECC_TRY(tecc_cuda_check(tecc_cu.device_count(&count), "count the GPUs"));
  if (count == 0) return tecc_fail(MODEL_NO_DRIVER, "the CUDA driver finds no GPU");
  if (id < 0 || id >= count) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "expected a device_id from 0 to %d, got %d", count - 1,
                     id);
  }
  TECC_TRY(tecc_cuda_check(tecc_cu.device_get(&handle, id), "open the GPU"));
  TECC_TRY(read_traits(handle, gpu));
  for (size_t i = 0; i < tecc_this_program.cuda_module_count; ++i) {
    TECC_TRY(check_module(id, i, gpu));
  }
  for (size_t i = 0; i < tecc_this_program.cuda_kernel_count; ++i) {
    TECC_TRY(check_kernel(id, &tecc_this_program.cuda_kernels[i], gpu));
  }
  return MODEL_OK;
}

int32_t tecc_cuda_check_hardware(int32_t id) {
  gpu_traits gpu = {0};
  pthread_mutex_lock(&devices_mutex);
  const int32_t status = examine(id, &gpu);
  pthread_mutex_unlock(&devices_mutex);
  return status;
}

/* Goes on to the next image if the driver refuses one, and reports the first refusal. */
static int32_t load_module(tecc_cuda_device* device, size_t module, const gpu_traits* gpu) {
  cu_enum refusal = kCuSuccess;
  const tecc_cuda_image* image = NULL;
  while (refusal != kCuOutOfMemory && (image = best_image(module, gpu->sm, image))) {
    cu_module loaded = NULL;
    const cu_enum result = tecc_cu.module_load(&loaded, image->begin);
    if (result == kCuSuccess) {
      device->modules[module] = (tecc_cuda_module){loaded, image->is_specific != 0};
      return MODEL_OK;
    }
    if (refusal == kCuSuccess) refusal = result;
  }
  return tecc_cuda_check(refusal, "load the kernels");
}

static int32_t load_kernel(tecc_cuda_device* device, size_t index, const gpu_traits* gpu) {
  const tecc_cuda_kernel* kernel = &tecc_this_program.cuda_kernels[index];
  if (!is_for(kernel, gpu)) return MODEL_OK;
  cu_function* function = &device->functions[index];
  TECC_TRY(tecc_cuda_check(
      tecc_cu.module_function(function, device->modules[kernel->module].handle, kernel->name),
      "find a kernel"));
  if (kernel->shared_bytes == 0) return MODEL_OK;
  return tecc_cuda_check(
      tecc_cu.function_set(*function, kCuDynamicSharedBytes, (int)kernel->shared_bytes),
      "reserve a kernel's shared memory");
}

/* The wait matters: a copy from pageable memory may return before the data lands. */
static int32_t upload_weights(tecc_cuda_device* device) {
  const size_t bytes = tecc_weights().bytes;
  if (bytes == 0) return MODEL_OK;
  TECC_TRY(tecc_cuda_allocate(bytes + TECC_SPARE_BYTES, "the weights", &device->weights));

  cu_stream stream = NULL;
  cu_enum result = tecc_cu.stream_create(&stream, kCuStreamNonBlocking);
  if (result == kCuSuccess) {
    result = tecc_cu.upload(device->weights, tecc_weights().data, bytes, stream);
    if (result == kCuSuccess) result = tecc_cu.stream_wait(stream);
    if (result != kCuSuccess) tecc_cu.stream_wait(stream); /* the memory is about to be freed */
    tecc_cu.stream_destroy(stream);
  }
  return tecc_cuda_check(result, "upload the weights");
}

static int32_t load_program(tecc_cuda_device* device, const gpu_traits* gpu) {
  device->sm = gpu->sm;
  device->multiprocessors =
      gpu->multiprocessors < TECC_ARRIVAL_COUNTERS ? gpu->multiprocessors : TECC_ARRIVAL_COUNTERS;
  for (size_t i = 0; i < tecc_this_program.cuda_module_count; ++i) {
    TECC_TRY(load_module(device, i, gpu));
  }
  for (size_t i = 0; i < tecc_this_program.cuda_kernel_count; ++i) {
    TECC_TRY(load_kernel(device, i, gpu));
  }
  return upload_weights(device);
}

static int32_t retain_context(int32_t id, cu_device* handle, cu_context* result) {
  cu_context context = NULL;
  TECC_TRY(tecc_cuda_check(tecc_cu.device_get(handle, id), "open the GPU"));
  TECC_TRY(tecc_cuda_check(tecc_cu.context_retain(&context, *handle), "open the GPU"));
  *result = context;
  return MODEL_OK;
}

static int32_t load(tecc_cuda_device* device) {
  gpu_traits gpu = {0};
  TECC_TRY(examine(device->id, &gpu));
  TECC_TRY(retain_context(device->id, &device->handle, &device->context));
  TECC_TRY(tecc_cuda_enter(device));
  return tecc_cuda_leave(load_program(device, &gpu));
}

/* Errors are ignored: a driver that is shutting down has freed it all already. */
static void unload(tecc_cuda_device* device) {
  if (device->context) {
    if (tecc_cuda_push(device->context) == kCuSuccess) {
      if (device->weights) tecc_cu.deallocate(device->weights);
      for (size_t i = 0; i < tecc_this_program.cuda_module_count; ++i) {
        if (device->modules[i].handle) tecc_cu.module_unload(device->modules[i].handle);
      }
      tecc_cuda_pop();
    }
    tecc_cu.context_release(device->handle);
  }
  free(device);
}

static int32_t add_device(int32_t id, tecc_cuda_device** result) {
  const tecc_program* program = &tecc_this_program;
  const size_t bytes = sizeof(tecc_cuda_device) +
                       program->cuda_module_count * sizeof(tecc_cuda_module) +
                       program->cuda_kernel_count * sizeof(cu_function);
  tecc_cuda_device* device = calloc(1, bytes);
  if (!device) return tecc_out_of_host_memory(bytes, "a GPU's kernels");
  device->id = id;
  device->modules = (tecc_cuda_module*)(device + 1);
  device->functions = (cu_function*)(device->modules + program->cuda_module_count);

  const int32_t status = load(device);
  if (status != MODEL_OK) {
    unload(device);
    return status;
  }
  device->next = devices;
  devices = device;
  *result = device;
  return MODEL_OK;
}

int32_t tecc_cuda_device_retain(int32_t id, tecc_cuda_device** result) {
  pthread_mutex_lock(&devices_mutex);
  tecc_cuda_device* device = devices;
  while (device && device->id != id) device = device->next;
  const int32_t status = device ? MODEL_OK : add_device(id, &device);
  if (device) ++device->users;
  pthread_mutex_unlock(&devices_mutex);
  *result = device;
  return status;
}

void tecc_cuda_device_release(tecc_cuda_device* device) {
  pthread_mutex_lock(&devices_mutex);
  --device->users;
  pthread_mutex_unlock(&devices_mutex);
}

void tecc_cuda_unload_unused_devices(void) {
  pthread_mutex_lock(&devices_mutex);
  for (tecc_cuda_device** link = &devices; *link;) {
    tecc_cuda_device* device = *link;
    if (device->users > 0) {
      link = &device->next;
    } else {
      *link = device->next;
      unload(device);
    }
  }
  pthread_mutex_unlock(&devices_mutex);
}

int32_t tecc_cuda_enter(const tecc_cuda_device* device) {
  return tecc_cuda_check(tecc_cuda_push(device->context), "enter the GPU's context");
}

int32_t tecc_cuda_allocate_output(int32_t id, int64_t bytes, const char* purpose, void** data) {
  cu_device handle = 0;
  cu_context context = NULL;
  cu_address address = 0;
  TECC_TRY(retain_context(id, &handle, &context));
  int32_t status = tecc_cuda_check(tecc_cuda_push(context), "enter the GPU's context");
  if (status == MODEL_OK) {
    status = tecc_cuda_allocate((size_t)bytes, purpose, &address);
    tecc_cuda_pop();
  }
  if (status != MODEL_OK) tecc_cu.context_release(handle);
  *data = tecc_pointer_of(address);
  return status;
}

/* cuMemFree need not wait for the work that still reads the memory. The legacy default stream waits
 * for all blocking streams, so it must be left alone while one of those is being captured. */
static void await_default_stream(void) {
  cu_enum capture = kCuNotCapturing;
  if (tecc_cu.capture_status(NULL, &capture) == kCuSuccess) tecc_cu.stream_wait(NULL);
}

void tecc_cuda_free_output(int32_t id, void* data) {
  cu_device handle = 0;
  cu_context context = NULL;
  if (retain_context(id, &handle, &context) != MODEL_OK) return;
  if (tecc_cuda_push(context) == kCuSuccess) {
    await_default_stream();
    tecc_cu.deallocate(tecc_address_of(data));
    tecc_cuda_pop();
  }
  tecc_cu.context_release(handle); /* for this call */
  tecc_cu.context_release(handle); /* for the allocation */
}
