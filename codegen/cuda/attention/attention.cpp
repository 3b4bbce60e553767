// The plans of attention: how queries and keys are cut into tiles, and shared out among blocks.

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/cuda/attention/attention_block.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/tiles/warpgroup_mma.h"
#include "ir/loop/program.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

using Tilings = std::vector<AttentionTiling>;

struct Chosen {
  Expr condition;
  AttentionTiling tiling;
};

constexpr int64_t kUsualQueries = 64;
constexpr int64_t kUsualKeys = 64;
constexpr int64_t kMostSplits = 16;
// The accumulators of a wider value would not fit in registers.
constexpr int64_t kWidestValue = 256;

/// Each query's heads side by side, as the matmul that joins them reads them.
std::vector<int> heads_inside_queries(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank >= 4) std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
  return order;
}

Shape heads_of(const Node& node) {
  return trimmed(node.result().shape(), 0, 2);
}

Index count_blocks(const Node& node, int64_t queries) {
  return product(heads_of(node)) * ceildiv(node.result().dim(-2), queries);
}

/// Blocks of one warp share out the keys, until there are two for each multiprocessor.
Index count_splits(const Node& node, const AttentionTiling& tiling) {
  if (tiling.queries > kFewQueries) return 1;
  const Index room = count_sharers(2 * gpu_multiprocessors(), count_blocks(node, tiling.queries));
  const Index key_tiles = ceildiv(node.operands[kKeys].dim(-2), tiling.keys);
  return max(min(room, min(key_tiles, kMostSplits)), 1);
}

KernelBuild build_of(const Node& node, const AttentionTiling& tiling) {
  return [&node, tiling](KernelBuilder& kernel, Ports& ports) {
    const AttentionSources sources = prepare_attention(kernel, ports, node, tiling);
    const Shape heads = heads_of(node);
    const Index tiles = ceildiv(node.result().dim(-2), tiling.queries);
    const Index splits = count_splits(node, tiling);
    const int64_t most_blocks = std::min(2 * gpu_multiprocessors().upper_bound(),
                                         (product(heads) * tiles * splits).upper_bound());
    kernel.loop("split", splits, LoopKind::kBlockZ, [&](Index split) {
      kernel.loop("head", product(heads), LoopKind::kBlockY, [&](Index head) {
        kernel.loop("query_tile", tiles, LoopKind::kBlockX, [&](Index tile) {
          kernel.loop("thread", tiling.threads(), LoopKind::kThreadX, [&](Index thread) {
            const Split place{head * tiles + tile, splits, splits == 1 ? 0 : split, most_blocks};
            build_attention_block(
                kernel, ports, node, tiling, sources,
                {{thread}, delinearize(head, heads), tile * tiling.queries, place});
          });
        });
      });
    });
  };
}

/// All that fit, by falling queries and then keys.
Tilings list_tilings(const Node& node, const Target& target) {
  const Instruction& mma = instruction_for(node.result().dtype(), target);
  const Instruction* wgmma = counterpart(mma, Instruction::Family::kWgmma, target);
  const int64_t head_size = node.operands[kQueries].dim(-1).value();
  const int64_t width = round_up(node.result().dim(-1), 16).value();
  const bool is_half = mma.on_tensor_cores() && mma.operands != DType::kF32;
  const bool has_row_biases = node.operands.size() > kBias && node.operands[kBias].dim(-2) != 1;

  Tilings tilings;
  if (wgmma != nullptr && is_half) {
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(width, 64)));
    for (const int64_t queries : {2 * kWgmmaRows, kWgmmaRows}) {
      if (padded <= 128 && !has_row_biases)
        tilings.push_back({wgmma, queries, 16, 128, head_size, padded});
      tilings.push_back({wgmma, queries, 16, 64, head_size, padded});
    }
  } else if (is_half && width <= 64 && !has_row_biases) {
    tilings.push_back({&mma, 128, 32, 64, head_size, width});
  }
  std::vector instructions{&mma};
  if (mma.is_3xtf32()) instructions.push_back(counterpart(mma, Instruction::Family::kFma, target));
  for (const int64_t queries : {64, 32, 16}) {
    for (const Instruction* instruction : instructions) {
      // 3xTF32 has its accumulators twice.
      if (instruction->is_3xtf32() && width > 128) continue;
      for (int64_t keys = is_half && width <= 128 ? 64 : 32; keys >= 16; keys /= 2) {
        tilings.push_back({instruction, queries, 16, keys, head_size, width});
      }
    }
  }
  std::erase_if(tilings, [&](const AttentionTiling& tiling) {
    return tiling.shared_bytes() > shared_bytes_limit(target);
  });
  return tilings;
}

/// Whether a tile of over `kUsualQueries` is nearly as full as one of those, and leaves no
/// multiprocessor idle.
Expr suits_tall(const Node& node, const AttentionTiling& tiling, Index multiprocessors) {
  const Index queries = node.result().dim(-2);
  return less_equal(multiprocessors, count_blocks(node, tiling.queries)) &&
         less_equal(4 * round_up(queries, tiling.queries), 5 * round_up(queries, kUsualQueries));
}

/// For more than a few queries: the tallest tile that is mostly full and keeps the GPU busy.
std::vector<Chosen> choose_for_many(const Node& node, const Target& target) {
  Tilings tilings = list_tilings(node, target);
  // If one wide tile held all keys, no work could start until the last had arrived.
  std::erase_if(tilings, [&](const AttentionTiling& tiling) {
    return tiling.keys > kUsualKeys && always_at_most(node.operands[kKeys].dim(-2), tiling.keys);
  });
  const int64_t multiprocessors = typical_multiprocessors(target);
  std::vector<Chosen> chosen;
  if (const AttentionTiling& tall = tilings[0]; tall.queries > kUsualQueries) {
    const bool is_static = count_blocks(node, tall.queries).constant().has_value();
    const Expr suits = suits_tall(node, tall, is_static ? multiprocessors : gpu_multiprocessors());
    if (suits == boolean(true)) return {{suits, tall}};
    if (suits != boolean(false)) chosen.push_back({suits, tall});
  }
  const int64_t queries = typical_value(node.result().dim(-2));
  const auto usual = std::ranges::find_if(tilings, [&](const AttentionTiling& tiling) {
    const auto blocks = count_blocks(node, tiling.queries).constant();
    if (tiling.queries > kUsualQueries) return false;
    return !blocks || tiling.queries <= 32 ||
           (*blocks >= multiprocessors / 2 && 2 * queries > tiling.queries);
  });
  chosen.push_back({boolean(true), *usual});
  return chosen;
}

AttentionTiling choose_for_few(const Tilings& tilings) {
  return *std::ranges::find(tilings, kFewQueries, &AttentionTiling::queries);
}

std::string describe(const AttentionTiling& tiling) {
  return cat(config_word(*tiling.instruction), ", ", tiling.queries, " queries by ", tiling.keys,
             " keys");
}

}  // namespace

std::vector<KernelPlan> plan_attention(const Node& node, const Target& target) {
  const Value result = node.result();
  const auto head_size = node.operands[kQueries].dim(-1).constant();
  const auto width = result.dim(-1).constant();
  if (compute_type(result.dtype()) != DType::kF32 || head_size.value_or(0) == 0 || !width ||
      *width > kWidestValue || product(result.shape()) == 0) {
    return {};
  }
  const Tilings tilings = list_tilings(node, target);
  if (tilings.empty()) return {};

  KernelPlan plan{.result_order = heads_inside_queries(result.rank())};
  for (const AttentionOperand operand : {kQueries, kKeys, kValues}) {
    plan.inputs[operand].is_rounded = tilings[0].instruction->operands != DType::kF32;
  }
  std::vector<Chosen> chosen;
  const Expr has_few = less_equal(result.dim(-2), Index(kFewQueries));
  if (has_few != boolean(false)) chosen.push_back({has_few, choose_for_few(tilings)});
  if (has_few != boolean(true)) {
    for (const GpuGroup& group : group_gpus(target)) {
      for (const auto& [condition, own] : choose_for_many(node, group.target)) {
        if (group.is_worth_own_kernel(own.instruction->feature))
          chosen.push_back({group.condition && condition, own});
      }
    }
  }
  std::vector<Variant> variants;
  for (const auto& [condition, tiling] : chosen)
    variants.push_back({condition, build_of(node, tiling)});
  plan.config = chosen.size() == 1 ? describe(chosen[0].tiling) : kChosenInEachRun;
  plan.build = dispatch(variants);

  std::vector plans{plan};
  for (const AttentionTiling& tiling : tilings) {
    plan.config = describe(tiling);
    plan.build = build_of(node, tiling);
    if (plan.config != plans[0].config) plans.push_back(plan);
  }
  return plans;
}

}  // namespace tecc::cuda
