#include <string.h>

#include "tests/runtime/programs/target.h"

enum { kScratchBytes = 100, kSpareBytes = 256, kCyclesPerTask = 1000 };

/* Each kernel fills its scratch and reads past the end, for the sanitizers to judge. */
#define DEFINE_KERNEL(name)                                                             \
  static void name##_kernel(const tecc_share* share, const tecc_argument* arguments) {  \
    memset(share->scratch, 1, kScratchBytes);                                           \
    (void)((volatile const char*)share->scratch)[kScratchBytes + kSpareBytes - 1];      \
    const operands on = *(const operands*)arguments[0].pointer;                         \
    for (int64_t task = share->begin; task < share->end; ++task) name##_task(task, on); \
  }
FOR_EACH_KERNEL(DEFINE_KERNEL)

#define KERNEL_ENTRY(name) name##_kernel,
static const tecc_cpu_kernel kKernels[] = {FOR_EACH_KERNEL(KERNEL_ENTRY)};

int32_t launch(tecc_call* call, size_t index, int64_t tasks, operands on) {
  const tecc_argument argument = {.pointer = &on};
  return tecc_launch_cpu(call, index, kKernels[index], &argument, tasks, kScratchBytes,
                         tasks * kCyclesPerTask);
}
