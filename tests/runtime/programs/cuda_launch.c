#include "tests/runtime/programs/target.h"

#define EMBED(name, file, terminator)                                                          \
  __asm__(".pushsection .rodata\n.balign 64\n" #name "_begin: .incbin \"" TEST_IMAGES "/" file \
          "\"\n" terminator "\n" #name "_end:\n.popsection");                                  \
  extern __attribute__((visibility("hidden"))) const unsigned char name##_begin[], name##_end[]

EMBED(ptx, "kernels.ptx", ".byte 0");
EMBED(sm_80, "kernels_80.cubin", "");
EMBED(sm_90, "kernels_90.cubin", "");

const tecc_cuda_image kImages[] = {{0, 80, 1, ptx_begin, ptx_end},
                                   {0, 80, 0, sm_80_begin, sm_80_end},
                                   {0, 90, 0, sm_90_begin, sm_90_end}};

/* One kernel asks for more shared memory than a launch gets unasked. */
enum { kBlock = 64, kLargeSharedBytes = 50 << 10 };
#define KERNEL_ENTRY(name) \
  {#name "_kernel", 0, {kBlock, 1, 1}, name##_launch == count_launch ? kLargeSharedBytes : 0},
const tecc_cuda_kernel kKernels[] = {FOR_EACH_KERNEL(KERNEL_ENTRY)};

int32_t launch(tecc_call* call, size_t index, int64_t tasks, operands on) {
  const tecc_argument arguments[] = {{.pointer = on.out},
                                     {.pointer = (void*)on.first},
                                     {.pointer = (void*)on.second},
                                     {.pointer = on.fault},
                                     {.size = on.size},
                                     {.size = tasks}};
  return tecc_launch_cuda(call, index, arguments, COUNT_OF(arguments),
                          (tasks + kBlock - 1) / kBlock, 1, 1);
}
