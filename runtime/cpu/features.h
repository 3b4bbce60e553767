/* The instruction sets of this machine's processor, for the runtime and for the compiler. */
#ifndef TECC_RUNTIME_CPU_FEATURES_H
#define TECC_RUNTIME_CPU_FEATURES_H

#include <stdbool.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* __builtin_cpu_supports takes only literals, and needs the libgcc of the compiler that built
 * this file, while another compiler links it. So this asks the processor itself. */
enum { kLeaf1Ecx, kLeaf1Edx, kLeaf7Ebx, kLeaf7Ecx, kLeaf7Edx, kLeaf7Sub1Eax, kExtendedEcx, kWords };

/* The registers that the operating system must save, as bits of XCR0. */
enum { kYmmState = 0x06, kZmmState = 0xe6, kTileState = 0x60000 };

static const struct {
  const char* name;
  int word;
  int bit;
  unsigned state;
} kFeatures[] = {
    {"sse", kLeaf1Edx, 25, 0},
    {"sse2", kLeaf1Edx, 26, 0},
    {"sse3", kLeaf1Ecx, 0, 0},
    {"ssse3", kLeaf1Ecx, 9, 0},
    {"sse4.1", kLeaf1Ecx, 19, 0},
    {"sse4.2", kLeaf1Ecx, 20, 0},
    {"movbe", kLeaf1Ecx, 22, 0},
    {"popcnt", kLeaf1Ecx, 23, 0},
    {"lzcnt", kExtendedEcx, 5, 0},
    {"bmi", kLeaf7Ebx, 3, 0},
    {"bmi2", kLeaf7Ebx, 8, 0},
    {"gfni", kLeaf7Ecx, 8, 0},
    {"fma", kLeaf1Ecx, 12, kYmmState},
    {"avx", kLeaf1Ecx, 28, kYmmState},
    {"f16c", kLeaf1Ecx, 29, kYmmState},
    {"avx2", kLeaf7Ebx, 5, kYmmState},
    {"avxvnni", kLeaf7Sub1Eax, 4, kYmmState},
    {"avx512f", kLeaf7Ebx, 16, kZmmState},
    {"avx512dq", kLeaf7Ebx, 17, kZmmState},
    {"avx512ifma", kLeaf7Ebx, 21, kZmmState},
    {"avx512cd", kLeaf7Ebx, 28, kZmmState},
    {"avx512bw", kLeaf7Ebx, 30, kZmmState},
    {"avx512vl", kLeaf7Ebx, 31, kZmmState},
    {"avx512vbmi", kLeaf7Ecx, 1, kZmmState},
    {"avx512vbmi2", kLeaf7Ecx, 6, kZmmState},
    {"avx512vnni", kLeaf7Ecx, 11, kZmmState},
    {"avx512bitalg", kLeaf7Ecx, 12, kZmmState},
    {"avx512vpopcntdq", kLeaf7Ecx, 14, kZmmState},
    {"avx512fp16", kLeaf7Edx, 23, kZmmState},
    {"avx512bf16", kLeaf7Sub1Eax, 5, kZmmState},
    {"amx-bf16", kLeaf7Edx, 22, kTileState},
    {"amx-int8", kLeaf7Edx, 25, kTileState},
};

/* Linux lets a process use AMX's registers only once it has asked for them. */
static inline bool tecc_request_tiles(void) {
  enum { kRequestPermission = 0x1023, kTileData = 18 };
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

typedef struct tecc_processor {
  unsigned words[kWords];
  unsigned saved_state;
} tecc_processor;

static inline tecc_processor tecc_query_processor(void) {
  tecc_processor result = {{0}, 0};
  unsigned* words = result.words;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &words[kLeaf1Ecx], &words[kLeaf1Edx]);
  __get_cpuid_count(7, 0, &unused, &words[kLeaf7Ebx], &words[kLeaf7Ecx], &words[kLeaf7Edx]);
  __get_cpuid_count(7, 1, &words[kLeaf7Sub1Eax], &unused, &unused, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &words[kExtendedEcx], &unused);
  if (words[kLeaf1Ecx] & bit_OSXSAVE) {
    __asm__ volatile("xgetbv" : "=a"(result.saved_state), "=d"(unused) : "c"(0));
  }
  return result;
}

static inline bool tecc_has_feature(const tecc_processor* cpu, const char* name, size_t length) {
  for (size_t i = 0; i < sizeof kFeatures / sizeof *kFeatures; ++i) {
    if (strlen(kFeatures[i].name) != length || memcmp(kFeatures[i].name, name, length) != 0) {
      continue;
    }
    const bool present = (cpu->words[kFeatures[i].word] >> kFeatures[i].bit) & 1;
    const unsigned state = kFeatures[i].state;
    return present && (cpu->saved_state & state) == state &&
           (state != kTileState || tecc_request_tiles());
  }
  return false;
}

#else
#include <sys/auxv.h>

typedef unsigned long tecc_processor;

static inline tecc_processor tecc_query_processor(void) {
  return getauxval(AT_HWCAP);
}

static inline bool tecc_has_feature(const tecc_processor* cpu, const char* name, size_t length) {
  return length == strlen("dotprod") && memcmp(name, "dotprod", length) == 0 &&
         (*cpu & HWCAP_ASIMDDP) != 0;
}

#endif

#endif
