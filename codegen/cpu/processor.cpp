#include "codegen/cpu/processor.h"
#include "runtime/cpu/features.h"

#include <unistd.h>
#include <algorithm>
#include <array>

namespace tecc {
namespace {

/// An instruction set beyond a level. Only a library whose kernels use it asks for it.
struct Extension {
  std::string_view name;
  std::string_view level;
  std::string_view c_flag;
};

constexpr auto kExtensions = std::to_array<Extension>({
    {"avxvnni", "x86-64-v3", "-mavxvnni"},
    {"avx512vnni", "x86-64-v4", "-mavx512vnni"},
    {"avx512bf16", "x86-64-v4", "-mavx512bf16"},
    {"amx-int8", "x86-64-v4", "-mamx-int8"},
    {"amx-bf16", "x86-64-v4", "-mamx-bf16"},
    {"dotprod", "aarch64", "-march=armv8.2-a+dotprod"},
});

void add_extension(Target& target, const std::string& name) {
  std::vector<std::string_view> known;
  for (const Extension& extension : kExtensions) {
    if (extension.level == target.archs[0]) known.push_back(extension.name);
  }
  if (std::ranges::count(known, name) == 0) {
    refuse("'", name, "' is no extension of ", target.archs[0], ", which has ",
           known.empty() ? "none" : join(known));
  }
  if (std::ranges::count(target.features, name) == 0) target.features.push_back(name);
}

std::string native_arch() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) return "x86-64-v4";
  if (__builtin_cpu_supports("x86-64-v3")) return "x86-64-v3";
  return __builtin_cpu_supports("x86-64-v2") ? "x86-64-v2" : "x86-64";
#else
  return "aarch64";
#endif
}

int64_t cache_size(int name, int64_t fallback) {
  const int64_t bytes = sysconf(name);
  return bytes > 0 ? bytes : fallback;
}

/// A C compiler may use all of a level, and a virtual machine may hide any part of one.
std::vector<std::string> features_above(const std::string& level, std::vector<std::string> added) {
  for (const std::string& feature : cpu_target(level).features) added.push_back(feature);
  return added;
}

}  // namespace

std::string family_of(const Target& target) {
  return target.archs.at(0) == "aarch64" ? "aarch64" : "x86_64";
}

bool is_foreign(const Target& target) {
  return target.device == Device::kCpu && family_of(target) != family_of(cpu_target("native"));
}

std::optional<std::string> flag_of_extension(std::string_view feature) {
  const auto* extension = std::ranges::find(kExtensions, feature, &Extension::name);
  if (extension == kExtensions.end()) return std::nullopt;
  return std::string(extension->c_flag);
}

Target cpu_target(const std::string& arch) {
  if (arch == "native") {
    Target target = cpu_target(native_arch());
    target.l1_bytes = cache_size(_SC_LEVEL1_DCACHE_SIZE, target.l1_bytes);
    target.l2_bytes = cache_size(_SC_LEVEL2_CACHE_SIZE, target.l2_bytes);
    const tecc_processor processor = tecc_query_processor();
    for (const Extension& extension : kExtensions) {
      const std::string name(extension.name);
      if (extension.level == target.archs[0] &&
          tecc_has_feature(&processor, name.c_str(), name.size())) {
        target.features.push_back(name);
      }
    }
    return target;
  }
  if (const size_t plus = arch.rfind('+'); plus != std::string::npos) {
    Target target = cpu_target(arch.substr(0, plus));
    add_extension(target, arch.substr(plus + 1));
    return target;
  }
  Target target{.archs = {arch}};
  if (arch == "x86-64-v4") {
    target.lanes = 16;
    target.vector_registers = 32;
    target.l2_bytes = 1 << 20;
    target.features =
        features_above("x86-64-v3", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  } else if (arch == "x86-64-v3") {
    target.lanes = 8;
    target.features = features_above(
        "x86-64-v2", {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"});
  } else if (arch == "x86-64-v2") {
    target.features = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"};
  } else if (arch == "aarch64") {
    target.vector_registers = 32;
  } else if (arch != "x86-64") {
    refuse("'", arch,
           "' is no cpu architecture: give native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or "
           "aarch64");
  }
  return target;
}

}  // namespace tecc
