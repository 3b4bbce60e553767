#define _GNU_SOURCE
#include "runtime/cpu/processor.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/program.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* __builtin_cpu_supports takes only literals, and needs the libgcc of the compiler that built
 * this file, while another compiler links it. So this asks the processor itself. */
enum { kLeaf1Ecx, kLeaf1Edx, kLeaf7Ebx, kLeaf7Ecx, kLeaf7Edx, kLeaf7Sub1Eax, kExtendedEcx, kWords };

/* The registers that the operating system must save, as bits of XCR0. */
enum { kYmmState = 0x06, kZmmState = 0xe6 };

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
};

typedef struct processor {
  unsigned words[kWords];
  unsigned saved_state;
} processor;

static processor query_processor(void) {
  processor result = {{0}, 0};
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

static bool has_feature(const processor* cpu, const char* name, size_t length) {
  for (size_t i = 0; i < sizeof kFeatures / sizeof *kFeatures; ++i) {
    if (strlen(kFeatures[i].name) != length || memcmp(kFeatures[i].name, name, length) != 0) {
      continue;
    }
    const bool present = (cpu->words[kFeatures[i].word] >> kFeatures[i].bit) & 1;
    return present && (cpu->saved_state & kFeatures[i].state) == kFeatures[i].state;
  }
  return false;
}

#else

/* Elsewhere, kernels use only what the architecture always has. */
typedef int processor;

static processor query_processor(void) {
  return 0;
}

static bool has_feature(const processor* cpu, const char* name, size_t length) {
  (void)cpu, (void)name, (void)length;
  return false;
}

#endif

int32_t tecc_check_cpu_features(void) {
  static atomic_bool passed; /* cpuid takes tens of microseconds in a virtual machine */
  const char* name = tecc_this_program.cpu_features;
  if (!name || atomic_load(&passed)) return MODEL_OK;

  const processor cpu = query_processor();
  char missing[512] = "";
  while (*name) {
    const size_t length = strcspn(name, ",");
    if (!has_feature(&cpu, name, length)) {
      const size_t used = strlen(missing);
      snprintf(missing + used, sizeof missing - used, "%s%.*s", used ? ", " : "", (int)length,
               name);
    }
    name += length + (name[length] == ',');
  }
  if (missing[0]) {
    return tecc_fail(MODEL_UNSUPPORTED_HARDWARE,
                     "this library was compiled for %s, and this processor lacks %s: compile the "
                     "model again with a lower --arch",
                     tecc_this_program.arch, missing);
  }
  atomic_store(&passed, true);
  return MODEL_OK;
}

/* Reads digits and moves past them; 0 if there are none. strtol would tie the archive to the
 * newer C libraries, which rename it. */
static int64_t parse_count(const char** text) {
  int64_t value = 0;
  for (; **text >= '0' && **text <= '9' && value < INT32_MAX; ++*text) {
    value = value * 10 + (**text - '0');
  }
  return value;
}

/* The one or two numbers that a small file starts with; 0 for one that is not there. */
static void read_counts(const char* path, int64_t counts[2]) {
  char contents[64] = "";
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    if (read(file, contents, sizeof contents - 1) < 0) contents[0] = '\0';
    close(file);
  }
  const char* text = contents;
  counts[0] = parse_count(&text);
  if (*text == ' ') ++text;
  counts[1] = parse_count(&text);
}

/* The cores' worth of time that the container allows, rounded up; 0 if it sets no limit. */
static int64_t quota_cores(void) {
  int64_t limit[2];
  read_counts("/sys/fs/cgroup/cpu.max", limit);
  if (limit[0] == 0) {
    int64_t period[2];
    read_counts("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", limit);
    read_counts("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period);
    limit[1] = period[0];
  }
  return limit[1] > 0 ? (limit[0] + limit[1] - 1) / limit[1] : 0;
}

int32_t tecc_usable_cores(void) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  const int64_t quota = quota_cores();
  if (quota > 0 && quota < cores) cores = quota;
  if (cores > TECC_MAX_THREADS) return TECC_MAX_THREADS;
  return cores > 1 ? (int32_t)cores : 1;
}

int32_t tecc_default_thread_count(int32_t* count) {
  const char* setting = getenv("TECC_NUM_THREADS");
  if (!setting || !*setting) {
    *count = tecc_usable_cores();
    return MODEL_OK;
  }
  const char* rest = setting;
  const int64_t value = parse_count(&rest);
  if (*rest || value < 1 || value > TECC_MAX_THREADS) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "TECC_NUM_THREADS: expected a number from 1 to %d, got '%s'", TECC_MAX_THREADS,
                     setting);
  }
  *count = (int32_t)value;
  return MODEL_OK;
}
