/* A list of launches and copies that have not been given to the driver yet.
 *
 * The list holds every pointer, size and grid, so two runs with equal lists do the same work and
 * can share a CUDA graph. */
#pragma once

#include <stdbool.h>

#include "runtime/cuda/cublas.h"
#include "runtime/cuda/device.h"
#include "runtime/program.h"

/* A kernel's parameters must fit in 4 KB. */
#define TECC_MAX_KERNEL_ARGUMENTS 512

typedef enum tecc_command_kind {
  kCommandLaunch,
  kCommandLibraryCall, /* a launch whose arguments come after a tecc_library_call */
  kCommandCopy,        /* the arguments of these three start with the target, source and bytes */
  kCommandUpload,
  kCommandDownload
} tecc_command_kind;

/* Has no padding, so that lists compare as bytes. Its arguments follow it in the list. */
typedef struct tecc_command {
  uint32_t kind;
  uint32_t launch;
  uint32_t grid[3];
  uint32_t argument_count;
} tecc_command;

/* A GEMM that cuBLASLt may compute in place of a kernel. */
typedef struct tecc_library_call {
  const tecc_cublas* cublas;
  tecc_cublas_call call;
} tecc_library_call;

#define TECC_LIBRARY_CALL_ARGUMENTS (sizeof(tecc_library_call) / sizeof(tecc_argument))

typedef struct tecc_commands {
  char* data;
  size_t size;
  size_t capacity;
} tecc_commands;

int32_t tecc_commands_append(tecc_commands* list, tecc_command command,
                             const tecc_argument* arguments);

/* False if memory ran out. */
bool tecc_commands_assign(tecc_commands* list, const tecc_commands* source);

bool tecc_commands_equal(const tecc_commands* left, const tecc_commands* right);

/* Whether the lists differ at most in their grids and arguments. */
bool tecc_commands_alike(const tecc_commands* left, const tecc_commands* right);

/* The command after `previous`, or the first if that is NULL; NULL at the end. */
tecc_command* tecc_commands_next(const tecc_commands* list, tecc_command* previous);

bool tecc_command_equal(const tecc_command* left, const tecc_command* right);

/* Whether it is a kernel that may start before the one in front of it has ended. */
bool tecc_command_launches_early(const tecc_command* command, const tecc_cuda_device* device);

/* `parameters` has room for TECC_MAX_KERNEL_ARGUMENTS, and must outlast the result. */
cu_kernel_node tecc_command_as_kernel(tecc_command* command, const tecc_cuda_device* device,
                                      void** parameters);
cu_copy_node tecc_command_as_copy(tecc_command* command);

/* Gives a zeroed plan for any command but a library call. */
tecc_cublas_plan tecc_command_prepare(tecc_command* command);

/* Sets `by_library` to whether cuBLASLt took a library call. */
int32_t tecc_command_issue(tecc_command* command, const tecc_cublas_plan* plan,
                           const tecc_cuda_device* device, cu_stream stream, bool* by_library);
