#include <algorithm>
#include <ranges>

#include "codegen/backend.h"
#include "codegen/cpu/c_writer.h"
#include "codegen/cpu/hoist_invariants.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/processor.h"
#include "codegen/cpu/skip_padding.h"
#include "codegen/cpu/split_tiles.h"
#include "codegen/cpu/stage_transposes.h"
#include "codegen/cpu/tiles/dot_instructions.h"
#include "codegen/cpu/tiles/gemm.h"
#include "codegen/emit/kernel_files.h"
#include "passes/graph/mark_thresholds.h"
#include "passes/loop/unroll.h"
#include "passes/loop/vectorize.h"
#include "passes/quantization/transpose_filters.h"
#include "passes/state/fold_grouped_heads.h"

namespace tecc {
namespace {

// As many additions as a processor has under way at once.
constexpr int kPartialTotals = 4;

/// As --arch spells it.
std::string name_of(const std::string& base, const std::vector<std::string>& features) {
  std::string name = base;
  for (const std::string& feature : features) {
    if (flag_of_extension(feature)) name += "+" + feature;
  }
  return name;
}

/// One of the levels of a library.
class CpuBackend : public Backend {
 public:
  /// `levels` has the best first.
  CpuBackend(std::vector<Target> levels, size_t position)
      : levels_(std::move(levels)),
        position_(position),
        own_(levels_[position]),
        target_(levels_[0]) {
    target_.features = own_.features;
  }

  const Target& target() const override { return target_; }
  void assume_caches(int64_t l1_bytes, int64_t l2_bytes) override {
    for (Target* target : {&target_, &own_, &levels_.front()}) {
      target->l1_bytes = l1_bytes;
      target->l2_bytes = l2_bytes;
    }
  }
  std::string hardware() const override { return join(archs()); }

  std::vector<std::string> archs() const override {
    if (levels_.size() == 1) return own_.archs;
    std::vector<std::string> names;
    for (const Target& level : std::views::reverse(levels_)) {
      names.push_back(name_of(level.archs[0], level.features));
    }
    return names;
  }

  std::vector<std::unique_ptr<Backend>> lower_levels() const override {
    std::vector<std::unique_ptr<Backend>> backends;
    for (size_t position = position_ + 1; position < levels_.size(); ++position) {
      backends.push_back(std::make_unique<CpuBackend>(levels_, position));
    }
    return backends;
  }

  void register_implementations(Registry& registry) const override {
    const auto plan_dot_gemm = [this](const Node& node, const Target& for_node) {
      Target own = own_;
      own.precision = for_node.precision;
      return cpu::plan_dot_gemm(node, own, levels_[0]);
    };
    registry.add({"cpu.gemm", "matmul", Device::kCpu, 10, cpu::plan_matmul});
    registry.add({"cpu.conv_gemm", "conv", Device::kCpu, 10, cpu::plan_conv});
    registry.add({"cpu.winograd", "conv", Device::kCpu, 20, cpu::plan_winograd});
    registry.add({"cpu.direct_conv", "conv", Device::kCpu, 15, cpu::plan_direct_conv});
    registry.add({"cpu.pointwise_depthwise", "pointwise_depthwise", Device::kCpu, 10,
                  cpu::plan_pointwise_depthwise});
    registry.add({"cpu.bf16_gemm", "matmul", Device::kCpu, 25, plan_dot_gemm});
    registry.add({"cpu.bf16_conv", "conv", Device::kCpu, 25, plan_dot_gemm});
    registry.add({"cpu.integer_gemm", "integer_matmul", Device::kCpu, 10, plan_dot_gemm});
    registry.add({"cpu.integer_conv", "integer_conv", Device::kCpu, 10, plan_dot_gemm});
    registry.add({"cpu.direct_conv", "integer_conv", Device::kCpu, 15, cpu::plan_direct_conv});
    registry.add(
        {"cpu.quantized_gemm", "quantized_matmul", Device::kCpu, 10, cpu::plan_quantized_matmul});
    // These have no packed weights to share.
    registry.add(
        {"cpu.double_gemm", "matmul", Device::kCpu, 10,
         [this](const Node& node, const Target&) { return cpu::plan_double_gemm(node, own_); }});
    registry.add(
        {"cpu.attention", "attention", Device::kCpu, 10,
         [this](const Node& node, const Target&) { return cpu::plan_attention(node, own_); }});
  }

  Tensorizer tensorizer() const override { return cpu::tensorize; }

  void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps) const override {
    cpu::lower_sweeps(kernel, sweeps, own_);
  }

  std::optional<DType> code_type() const override {
    return cpu::dot_instructions(target_, DType::kI32).back()->a;
  }

  std::vector<Pass<Graph>> graph_passes() const override {
    return {{"fold_grouped_heads", fold_grouped_heads},
            {"skip_padding", cpu::skip_padding},
            {"transpose_filters", transpose_filters},
            {"mark_thresholds", mark_thresholds}};
  }

  std::vector<Pass<Block>> loop_passes() const override {
    std::vector<Pass<Block>> passes{{"stage_transposes", cpu::stage_transposes},
                                    {"quick_forms", cpu::use_quick_forms},
                                    {"hoist_invariants", cpu::hoist_invariants},
                                    {"vectorize",
                                     [this](const Block& block) {
                                       return vectorize(block, own_.lanes, VectorTypes::kIntegers,
                                                        kPartialTotals);
                                     }},
                                    {"unroll", unroll}};
    if (position_ > 0) {
      const auto split = [this](const Block& block) { return cpu::split_tiles(block, own_); };
      passes.insert(passes.begin(), {"split_tiles", split});
    }
    return passes;
  }

  DeviceCode generate(const Program& /*program*/, const std::vector<Kernel>& kernels,
                      Cache& /*cache*/) const override {
    DeviceCode device_code;
    KernelFiles files(".c", file_head());
    std::set<std::string> used;
    for (const Kernel& kernel : kernels) {
      used.merge(cpu::features_used_by(kernel.body, target_));
      Code code;
      device_code.calls.push_back(write_c_kernel(code, kernel, device_code.faults));
      files.add(code.text());
      device_code.declarations +=
          cat("void ", kernel.name, "(const tecc_share*, const tecc_argument*);\n");
    }
    device_code.files = files.files();
    device_code.kernel_c_flags = {"-O2", "-fno-math-errno", "-fno-trapping-math"};
    if (own_.lanes == 16) device_code.kernel_c_flags.emplace_back("-mprefer-vector-width=512");
    const std::string& base = own_.archs[0];
    if (base != "aarch64") device_code.kernel_c_flags.push_back("-march=" + base);
    std::vector<std::string> needed;
    for (const std::string& feature : own_.features) {
      const std::optional<std::string> flag = flag_of_extension(feature);
      if (flag && !used.contains(feature)) continue;
      needed.push_back(feature);
      if (flag) device_code.kernel_c_flags.push_back(*flag);
    }
    device_code.level = name_of(base, needed);
    device_code.program_fields = {".cpu_level = " + c_string(device_code.level),
                                  ".cpu_features = " + c_string(join(needed, ","))};
    return device_code;
  }

 private:
  std::string file_head() const {
    return cat("/* Generated by tecc: kernels for ", own_.archs[0], ". */\n#define TECC_LANES ",
               own_.lanes, "\n#include \"runtime/kernel/cpu.h\"\n");
  }

  std::vector<Target> levels_;
  size_t position_;
  Target own_;
  Target target_;  // what it plans for: the best level, with only its own instructions
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const std::vector<std::string>& archs,
                                          std::optional<Precision> precision) {
  if (precision == Precision::kTf32 || precision == Precision::kFp16) {
    refuse("the cpu target computes in fp32 or bf16, and not in ", *precision);
  }
  std::vector<Target> levels;
  for (const std::string& arch : archs.empty() ? std::vector<std::string>{"native"} : archs) {
    Target& level = levels.emplace_back(cpu_target(arch));
    level.precision = precision.value_or(Precision::kFp32);
    if (family_of(level) != family_of(levels[0])) {
      refuse("a cpu library is for one family of processors, not for ", archs);
    }
  }
  const auto rank = [](const Target& level) {
    return std::tuple(level.archs[0], level.features.size(), name_of("", level.features));
  };
  std::ranges::stable_sort(levels, std::greater(), rank);
  levels.erase(std::ranges::unique(levels, {}, rank).begin(), levels.end());
  return std::make_unique<CpuBackend>(std::move(levels), 0);
}

}  // namespace tecc
