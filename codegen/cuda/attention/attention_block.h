// One block of an attention that never stores its scores. A warp keeps some queries, and goes
// through the keys tile by tile with a running maximum and total for the softmax.
#pragma once

#include <array>

#include "codegen/cuda/tiles/operand_copies.h"
#include "codegen/cuda/tiles/split_k.h"

namespace tecc::cuda {

enum AttentionOperand : uint8_t { kQueries, kKeys, kValues, kBias };

/// Those of one warp. So few make a block of their own, which shares the keys with others.
inline constexpr int64_t kFewQueries = 16;

struct AttentionTiling {
  const Instruction* instruction;
  int64_t queries;  // per block
  int64_t warp_queries;
  int64_t keys;  // per step
  int64_t head_size;
  int64_t width;  // of a value, in whole fragments

  int64_t threads() const { return queries / warp_queries * kWarpSize; }
  int64_t shared_bytes() const;
  bool operator==(const AttentionTiling&) const = default;
};

struct AttentionPlace {
  ThreadBlock threads;
  Indices head;
  Index first_query;
  Split split;  // of the keys
};

/// The queries, keys and values. Each has a matrix for each of its own heads.
using AttentionSources = std::array<Operand, 3>;

/// May add launches, which copy keys and values that many blocks will read.
AttentionSources prepare_attention(KernelBuilder& kernel, Ports& ports, const Node& node,
                                   const AttentionTiling& tiling);

void build_attention_block(KernelBuilder& kernel, Ports& ports, const Node& node,
                           const AttentionTiling& tiling, const AttentionSources& sources,
                           const AttentionPlace& place);

}  // namespace tecc::cuda
