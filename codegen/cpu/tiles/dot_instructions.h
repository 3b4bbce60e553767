// The instructions that multiply words: lanes of 32 bits, each with four bytes or two bf16 along K.
#pragma once

#include <set>

#include "codegen/cpu/tiles/register_tile.h"

namespace tecc::cpu {

inline constexpr int64_t kAmxTile = 32;

struct DotInstruction {
  enum class Family : uint8_t {
    kLanes,  // adds a word's products to an accumulator
    kPairs,  // adds them to two sums of 16 bits, which are widened after each step
    kTiles,  // AMX: its intrinsic multiplies a whole tile of kAmxTile rows and columns
  };

  std::string_view name;
  Family family;
  DType a;
  DType b;
  DType accumulators;
  std::string_view feature;  // among `Target::features`; empty if every target has it
  const Intrinsic* intrinsic;
  int64_t step_words = 1;
  /// Cycles for a word of each lane, where the choice between rows depends on the weights.
  double cycles = 0;

  int64_t word_elements() const { return 4 / byte_size(a); }
  /// Whether it is right for any operands.
  bool is_exact() const { return family != Family::kPairs; }

  /// Adds a step's products to `c`. The functions give each of its words.
  Expr step(Expr c, const std::function<Expr(int64_t)>& a_word,
            const std::function<Expr(int64_t)>& b_word) const;
};

/// The target's rows with that type of accumulators, fastest first, up to the first exact one.
std::vector<const DotInstruction*> dot_instructions(const Target& target, DType accumulators,
                                                    bool may_use_tiles = false);

TileShape choose_dot_tile(const Target& target, const DotInstruction& instruction, Index columns);

/// The features that the calls in `block` need.
std::set<std::string> features_used_by(const Block& block, const Target& target);

}  // namespace tecc::cpu
