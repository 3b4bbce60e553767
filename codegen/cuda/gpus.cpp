#include "codegen/cuda/gpus.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "ir/loop/program.h"

namespace tecc::cuda {
namespace {

struct Gpu {
  std::string_view name;
  int sm;
  // What one multiprocessor holds:
  int64_t warps;
  int64_t blocks;
  int64_t shared_kilobytes;
  // Of its best-known chip:
  int64_t multiprocessors;
  /// Whether its tensor cores do tf32 at seven times the fp32 rate or more, so that 3xTF32 pays.
  bool has_fast_tf32;

  /// Its code runs on no other GPU.
  bool is_specific() const { return name.ends_with('a'); }
};

constexpr auto kGpus = std::to_array<Gpu>({
    {"sm_75", 75, 32, 16, 64, 40, false},
    {"sm_80", 80, 64, 32, 164, 108, true},
    {"sm_86", 86, 48, 16, 100, 84, false},
    {"sm_87", 87, 48, 16, 164, 16, false},
    {"sm_89", 89, 48, 24, 100, 128, false},
    {"sm_90", 90, 64, 32, 228, 132, true},
    {"sm_90a", 90, 64, 32, 228, 132, true},
    {"sm_100", 100, 64, 32, 228, 148, true},
    {"sm_103", 103, 64, 32, 228, 148, true},
    {"sm_110", 110, 48, 24, 228, 20, false},
    {"sm_120", 120, 48, 24, 100, 170, false},
    {"sm_121", 121, 48, 24, 100, 48, false},
});

// A cubin also runs on the later chips of its generation.
const std::vector<std::string> kDefaultArchs{"sm_80", "sm_90a", "sm_100", "sm_120"};

const Gpu& gpu_named(const std::string& arch) {
  const auto* gpu = std::ranges::find(kGpus, arch, &Gpu::name);
  if (gpu != kGpus.end()) return *gpu;
  refuse("'", arch, "' is no architecture of the cuda target, which has ",
         join(kGpus | std::views::transform(&Gpu::name)));
}

/// `target` for `archs`, with the features that all of them have.
Target restricted(Target target, std::vector<std::string> archs) {
  const auto all = [&](auto predicate) { return std::ranges::all_of(archs, predicate, gpu_named); };
  target.features.clear();
  if (all([](const Gpu& gpu) { return gpu.sm >= 80; })) target.features.emplace_back("sm_80");
  if (all(&Gpu::has_fast_tf32)) target.features.emplace_back("fast_tf32");
  if (all(&Gpu::is_specific)) target.features.push_back(archs[0]);
  target.archs = std::move(archs);
  return target;
}

int64_t round_up(int64_t number, int64_t unit) {
  return (number + unit - 1) / unit * unit;
}

}  // namespace

int sm_of(const std::string& arch) {
  return gpu_named(arch).sm;
}

bool is_specific(const std::string& arch) {
  return gpu_named(arch).is_specific();
}

Target cuda_target(const std::vector<std::string>& archs, std::optional<Precision> precision) {
  std::map<int, std::string> by_age;
  for (const std::string& arch : archs.empty() ? kDefaultArchs : archs) {
    by_age[sm_of(arch)] = std::max(by_age[sm_of(arch)], arch);  // sm_90a takes the place of sm_90
  }
  const auto names = std::views::values(by_age);
  return restricted({.device = Device::kCuda, .precision = precision.value_or(Precision::kFp32)},
                    {names.begin(), names.end()});
}

bool has_feature(const Target& target, std::string_view feature) {
  return std::ranges::count(target.features, feature) != 0;
}

std::vector<GpuGroup> group_gpus(const Target& target) {
  std::vector<GpuGroup> groups;
  for (const std::string_view feature : {"sm_90a", "fast_tf32"}) {
    const auto has_it = [&](std::string_view arch) {
      return has_feature(restricted(target, {std::string(arch)}), feature);
    };
    std::vector<std::string> archs;
    std::ranges::copy_if(target.archs, std::back_inserter(archs), has_it);
    // sm_75 compiles the same source, and has no tf32.
    const bool compiles = feature != "fast_tf32" || has_feature(target, "sm_80");
    if (archs.empty() || archs == target.archs || !compiles) continue;

    std::set<int> numbers;
    for (const Gpu& gpu : kGpus) {
      if (has_it(gpu.name)) numbers.insert(gpu.sm);
    }
    Expr condition = boolean(false);
    for (const int sm : numbers) condition = condition || equal(gpu_architecture(), Index(sm));
    groups.push_back({condition, restricted(target, archs), feature});
  }
  groups.push_back({boolean(true), target});
  return groups;
}

std::string tier_of(const std::string& arch) {
  return is_specific(arch) ? arch : cat("sm_", std::min(sm_of(arch), 80));
}

std::string typical_arch(const Target& target) {
  std::vector<std::string> archs = target.archs;
  std::ranges::stable_sort(archs, {},
                           [](const std::string& arch) { return gpu_named(arch).multiprocessors; });
  return archs[(archs.size() - 1) / 2];
}

int64_t typical_multiprocessors(const Target& target) {
  return gpu_named(typical_arch(target)).multiprocessors;
}

int64_t shared_bytes_limit(const Target& target) {
  const Gpu& oldest = gpu_named(target.archs[0]);
  if (oldest.is_specific() && target.archs.size() == 1) return (oldest.shared_kilobytes - 1) << 10;
  return (oldest.sm < 80 ? 64 : 99) << 10;
}

int64_t resident_blocks(int sm, int64_t threads, int64_t registers, int64_t shared_bytes) {
  const Gpu& gpu = *std::ranges::find(kGpus, sm, &Gpu::sm);
  const int64_t warps = round_up(threads, kWarpSize) / kWarpSize;
  // Each quarter of a multiprocessor has 512 registers per lane, and gives them out in eights.
  const int64_t warps_by_registers = 4 * (512 / round_up(std::max<int64_t>(registers, 1), 8));
  const int64_t reserved = sm >= 80 ? 1024 : 0;
  const int64_t shared = round_up(std::max<int64_t>(shared_bytes + reserved, 1), 128);
  return std::min({gpu.blocks, std::min(gpu.warps, warps_by_registers) / warps,
                   (gpu.shared_kilobytes << 10) / shared});
}

int64_t occupancy_percent(int sm, int64_t threads, int64_t registers, int64_t shared_bytes) {
  const int64_t warps = round_up(threads, kWarpSize) / kWarpSize;
  return 100 * resident_blocks(sm, threads, registers, shared_bytes) * warps /
         std::ranges::find(kGpus, sm, &Gpu::sm)->warps;
}

}  // namespace tecc::cuda
