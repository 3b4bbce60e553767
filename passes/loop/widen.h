// The part of vectorising that deals with expressions.
#pragma once

#include <unordered_map>

#include "ir/expr/expr_node.h"

namespace tecc {

/// Which types a target has vectors of.
enum class VectorTypes : uint8_t {
  kFloats,    // f32 and bool
  kIntegers,  // also i32 and the narrower integers, each of which takes a lane of 32 bits
};

bool has_vectors(DType type, VectorTypes types);

/// Turns expressions of the variable `lane` into vectors. Whatever has no vector form, such as
/// 64-bit arithmetic or a gather, is computed lane by lane inside the vector.
class Widener {
 public:
  /// Only the first `count` lanes are in use, and no memory is touched for the others.
  Widener(Index lane, Index count, VectorTypes types = VectorTypes::kFloats)
      : lane_(lane), count_(count), types_(types) {}

  Index lane() const { return lane_; }
  Index count() const { return count_; }
  int lanes() const { return static_cast<int>(lane_.extent().value()); }

  bool varies(Expr expr);
  /// Whether the lanes' elements are neighbours that move as one vector. Half types are converted.
  bool is_run(const Buffer* buffer, Index address) const;
  Expr widen(Expr expr);
  Expr splat(Expr scalar) const;
  /// The mask of the lanes below `count`, which is from 0 to all of them.
  Expr first_lanes(Index count) const;
  /// Drops the lane from comparisons of indices whose outcome is the same in all lanes.
  Expr make_uniform(Expr expr) const;

  /// For a condition that holds on one run of lanes, scalar tests of its two simple outcomes.
  struct Outcomes {
    Expr all;
    Expr none;
  };
  std::optional<Outcomes> outcomes_of(Expr condition);

 private:
  Expr widen_varying(Expr expr);
  Expr vector_load(Expr scalar) const;
  Expr widen_call(Expr expr);
  Expr widen_cast(Expr expr);
  /// For a comparison of the lanes' own positions with one i64 from data, and else null.
  Expr widen_position_test(Expr expr);
  Expr widen_choice(Expr expr);
  /// For a choice that differs among the lanes. On cpu, a run of floats is one masked load.
  Expr widen_padded_read(Expr choice);
  Expr widen_operands(Expr expr, size_t first);
  Expr per_lane(Expr expr) const;
  /// For a condition that holds in some lanes but not all: their number, if they are the first.
  std::optional<Index> leading_lanes(Expr condition);

  Index lane_;
  Index count_;
  VectorTypes types_;
  std::unordered_map<const ExprNode*, bool> varies_;
  std::unordered_map<const ExprNode*, Expr> widened_;
};

}  // namespace tecc
