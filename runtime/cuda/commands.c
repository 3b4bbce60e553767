#include "runtime/cuda/commands.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

static tecc_argument* arguments_of(tecc_command* command) {
  return (tecc_argument*)(command + 1);
}

static bool reserve(tecc_commands* list, size_t size) {
  if (size <= list->capacity) return true;
  char* data = realloc(list->data, 2 * size);
  if (!data) return false;
  list->data = data;
  list->capacity = 2 * size;
  return true;
}

int32_t tecc_commands_append(tecc_commands* list, tecc_command command,
                             const tecc_argument* arguments) {
  const size_t size = list->size + sizeof command + command.argument_count * sizeof *arguments;
  if (!reserve(list, size)) return tecc_out_of_host_memory(size, "the list of launches");
  tecc_command* added = (tecc_command*)(list->data + list->size);
  *added = command;
  for (uint32_t i = 0; i < command.argument_count; ++i) arguments_of(added)[i] = arguments[i];
  list->size = size;
  return MODEL_OK;
}

bool tecc_commands_assign(tecc_commands* list, const tecc_commands* source) {
  list->size = 0;
  if (!reserve(list, source->size)) return false;
  if (source->size > 0) memcpy(list->data, source->data, source->size);
  list->size = source->size;
  return true;
}

bool tecc_commands_equal(const tecc_commands* left, const tecc_commands* right) {
  if (left->size != right->size) return false;
  return left->size == 0 || memcmp(left->data, right->data, left->size) == 0;
}

tecc_command* tecc_commands_next(const tecc_commands* list, tecc_command* previous) {
  if (list->size == 0) return NULL;
  char* next = previous ? (char*)(arguments_of(previous) + previous->argument_count) : list->data;
  return next < list->data + list->size ? (tecc_command*)next : NULL;
}

bool tecc_commands_alike(const tecc_commands* left, const tecc_commands* right) {
  if (left->size != right->size) return false;
  for (tecc_command* one = NULL; (one = tecc_commands_next(left, one));) {
    const tecc_command* other = (tecc_command*)(right->data + ((char*)one - left->data));
    if (one->kind != other->kind || one->launch != other->launch ||
        one->argument_count != other->argument_count) {
      return false;
    }
  }
  return true;
}

bool tecc_command_equal(const tecc_command* left, const tecc_command* right) {
  return left->argument_count == right->argument_count &&
         memcmp(left, right, sizeof *left + left->argument_count * sizeof(tecc_argument)) == 0;
}

static int32_t kernel_of(const tecc_command* command) {
  return tecc_this_program.launches[command->launch].kernel;
}

bool tecc_command_launches_early(const tecc_command* command, const tecc_cuda_device* device) {
  if (command->kind != kCommandLaunch) return false;
  return device->modules[tecc_this_program.cuda_kernels[kernel_of(command)].module].launches_early;
}

cu_kernel_node tecc_command_as_kernel(tecc_command* command, const tecc_cuda_device* device,
                                      void** parameters) {
  const size_t first = command->kind == kCommandLibraryCall ? TECC_LIBRARY_CALL_ARGUMENTS : 0;
  for (size_t i = first; i < command->argument_count; ++i) {
    parameters[i - first] = &arguments_of(command)[i];
  }
  const tecc_cuda_kernel* kernel = &tecc_this_program.cuda_kernels[kernel_of(command)];
  cu_kernel_node node = {.function = device->functions[kernel_of(command)],
                         .geometry.shared_bytes = kernel->shared_bytes,
                         .parameters = parameters};
  memcpy(node.geometry.grid, command->grid, sizeof command->grid);
  memcpy(node.geometry.block, kernel->block, sizeof kernel->block);
  return node;
}

static struct cu_copy_end copy_end(void* pointer, bool is_on_host) {
  if (is_on_host) return (struct cu_copy_end){.memory_type = kCuHostMemory, .host = pointer};
  return (struct cu_copy_end){.memory_type = kCuDeviceMemory, .device = tecc_address_of(pointer)};
}

cu_copy_node tecc_command_as_copy(tecc_command* command) {
  const tecc_argument* arguments = arguments_of(command);
  return (cu_copy_node){.source = copy_end(arguments[1].pointer, command->kind == kCommandUpload),
                        .target = copy_end(arguments[0].pointer, command->kind == kCommandDownload),
                        .bytes = (size_t)arguments[2].size,
                        .height = 1,
                        .depth = 1};
}

static tecc_library_call library_call_of(tecc_command* command) {
  tecc_library_call library_call;
  memcpy(&library_call, arguments_of(command), sizeof library_call);
  return library_call;
}

tecc_cublas_plan tecc_command_prepare(tecc_command* command) {
  tecc_cublas_plan plan = {0};
  if (command->kind == kCommandLibraryCall) {
    const tecc_library_call library_call = library_call_of(command);
    tecc_cublas_prepare(library_call.cublas, &library_call.call, &plan);
  }
  return plan;
}

static int32_t issue_launch(tecc_command* command, const tecc_cuda_device* device,
                            cu_stream stream) {
  void* parameters[TECC_MAX_KERNEL_ARGUMENTS];
  const cu_kernel_node kernel = tecc_command_as_kernel(command, device, parameters);
  struct cu_launch_attribute early = {kCuDependentLaunch, {1}};
  const cu_launch_config config = {kernel.geometry, stream, &early,
                                   tecc_command_launches_early(command, device) ? 1 : 0};
  const cu_enum result = tecc_cu.launch(&config, kernel.function, parameters, NULL);
  if (result == kCuSuccess) return MODEL_OK;
  return tecc_fail(MODEL_DEVICE_ERROR, "cannot launch kernel %s: %s (%u)",
                   tecc_this_program.launches[command->launch].name, tecc_cuda_result_name(result),
                   result);
}

static cu_enum issue_copy(tecc_command* command, cu_stream stream) {
  void* target = arguments_of(command)[0].pointer;
  const void* source = arguments_of(command)[1].pointer;
  const size_t bytes = (size_t)arguments_of(command)[2].size;
  switch (command->kind) {
    case kCommandUpload: return tecc_cu.upload(tecc_address_of(target), source, bytes, stream);
    case kCommandDownload: return tecc_cu.download(target, tecc_address_of(source), bytes, stream);
    default: return tecc_cu.copy(tecc_address_of(target), tecc_address_of(source), bytes, stream);
  }
}

int32_t tecc_command_issue(tecc_command* command, const tecc_cublas_plan* plan,
                           const tecc_cuda_device* device, cu_stream stream, bool* by_library) {
  *by_library = false;
  if (command->kind == kCommandLibraryCall) {
    const tecc_library_call library_call = library_call_of(command);
    *by_library = tecc_cublas_multiply(library_call.cublas, &library_call.call, plan, stream);
    if (*by_library) return MODEL_OK;
  }
  if (command->kind <= kCommandLibraryCall) return issue_launch(command, device, stream);
  return tecc_cuda_check(issue_copy(command, stream), "copy a tensor");
}
