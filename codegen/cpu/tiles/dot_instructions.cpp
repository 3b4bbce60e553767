#include "codegen/cpu/tiles/dot_instructions.h"

#include <algorithm>
#include <array>

#include "codegen/cpu/intrinsics.h"

namespace tecc::cpu {
namespace {

using enum DType;
using enum DotInstruction::Family;

constexpr auto kInstructions = std::to_array<DotInstruction>({
    {"tdpbusd", kTiles, kU8, kI8, kI32, "amx-int8", &intrinsics::multiply_byte_tiles, 16},
    {"vpdpbusd", kLanes, kU8, kI8, kI32, "avx512vnni", &intrinsics::dot_vnni},
    {"vpdpbusd", kLanes, kU8, kI8, kI32, "avxvnni", &intrinsics::dot_vnni},
    {"sdot", kLanes, kI8, kI8, kI32, "dotprod", &intrinsics::dot_signed},
    {"pmaddubsw x4", kPairs, kU8, kI8, kI32, "ssse3", &intrinsics::dot_pairs, 4, 0.65},
    {"pmaddubsw x2", kPairs, kU8, kI8, kI32, "ssse3", &intrinsics::dot_pairs, 2, 0.78},
    {"pmaddubsw", kPairs, kU8, kI8, kI32, "ssse3", &intrinsics::dot_pairs, 1, 1},
    {"widened", kLanes, kU8, kI8, kI32, "", &intrinsics::dot_widened, 1, 1.5},
    {"tdpbf16ps", kTiles, kBF16, kBF16, kF32, "amx-bf16", &intrinsics::multiply_bf16_tiles, 16},
    {"vdpbf16ps", kLanes, kBF16, kBF16, kF32, "avx512bf16", &intrinsics::dot_bf16},
});

bool is_on(const Target& target, const DotInstruction& row) {
  return row.feature.empty() || std::ranges::count(target.features, row.feature) != 0;
}

}  // namespace

Expr DotInstruction::step(Expr c, const std::function<Expr(int64_t)>& a_word,
                          const std::function<Expr(int64_t)>& b_word) const {
  Expr sums = family == kPairs ? literal(kI32, 0) : c;
  for (int64_t word = 0; word < step_words; ++word) {
    sums = (*intrinsic)({sums, a_word(word), b_word(word)});
  }
  return family == kPairs ? intrinsics::sum_pairs({c, sums}) : sums;
}

std::vector<const DotInstruction*> dot_instructions(const Target& target, DType accumulators,
                                                    bool may_use_tiles) {
  std::vector<const DotInstruction*> rows;
  for (const DotInstruction& row : kInstructions) {
    if (row.accumulators != accumulators || !is_on(target, row)) continue;
    if (row.family == kTiles && !may_use_tiles) continue;
    rows.push_back(&row);
    if (row.is_exact()) break;
  }
  return rows;
}

TileShape choose_dot_tile(const Target& target, const DotInstruction& instruction, Index columns) {
  if (instruction.family == kTiles) return {kAmxTile, kAmxTile};
  if (instruction.cycles == 0) return choose_tile(target, columns);
  // A step of several instructions needs registers for its words, and hides latency with few rows.
  const int64_t vectors = always_at_most(columns, target.lanes) ? 1 : 2;
  return {target.vector_registers / 4, vectors * target.lanes};
}

std::set<std::string> features_used_by(const Block& block, const Target& target) {
  std::set<std::string> features;
  for_each_expr(block, [&](Expr part) {
    if (part->intrinsic == nullptr) return;
    for (const DotInstruction& row : kInstructions) {
      if (row.intrinsic == part->intrinsic && is_on(target, row)) features.emplace(row.feature);
    }
  });
  return features;
}

}  // namespace tecc::cpu
