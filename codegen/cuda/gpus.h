// The GPUs that a library is compiled for.
#pragma once

#include "ir/schedule/strategy.h"

namespace tecc::cuda {

/// The floats that a thread moves with one instruction.
inline constexpr int64_t kLanes = 4;
inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kMostThreads = 1024;

/// Refuses an architecture that is unknown or too old. With no `archs`, it has the default ones.
Target cuda_target(const std::vector<std::string>& archs, std::optional<Precision> precision);

/// As in 86.
int sm_of(const std::string& arch);
/// Whether its code runs on no other GPU, as that of sm_90a.
bool is_specific(const std::string& arch);
/// The architecture of the PTX that a cubin for `arch` is assembled from.
std::string tier_of(const std::string& arch);

/// Whether all its GPUs have "sm_80", "fast_tf32" or "sm_90a".
bool has_feature(const Target& target, std::string_view feature);

/// Some of a target's GPUs, and the condition under which a run is on one of them.
struct GpuGroup {
  Expr condition;
  Target target;
  std::string_view feature;  // that sets them apart; none if they are all

  /// For a kernel that needs `needed`: whether no later group's would be the same.
  bool is_worth_own_kernel(std::string_view needed) const {
    return feature.empty() || feature == needed;
  }
};

/// Those that have a feature which others lack, and at last all of them.
std::vector<GpuGroup> group_gpus(const Target& target);

/// For choices that are made while compiling. A run knows its own: see `gpu_multiprocessors`.
std::string typical_arch(const Target& target);
int64_t typical_multiprocessors(const Target& target);

/// What one block may use on every GPU that the library can meet.
int64_t shared_bytes_limit(const Target& target);

/// How many such blocks a multiprocessor holds, and the share of its warps that they fill.
int64_t resident_blocks(int sm, int64_t threads, int64_t registers, int64_t shared_bytes);
int64_t occupancy_percent(int sm, int64_t threads, int64_t registers, int64_t shared_bytes);

}  // namespace tecc::cuda
