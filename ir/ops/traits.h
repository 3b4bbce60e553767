// What passes know of an op without naming it.
#pragma once

#include "tecc/graph.h"

namespace tecc {

enum class Execution : uint8_t {
  kKernel,
  kData,     // known when compiling, and stored with the weights
  kInlined,  // always computed where it is read
  kHost,     // by the host function
};

/// The defaults hold for any op with a compute, such as a plugin's.
struct OpTraits {
  Execution execution = Execution::kKernel;
  /// It must run even if its results are unused.
  bool has_effect = false;
  /// Its attribute `body` gives an element from its broadcast operands' elements at the same place.
  bool is_pointwise = false;
  /// Its result is wider than operand 0 and costs little, so readers compute it for themselves.
  bool widens = false;
  /// Each element of the result is one of an operand, unchanged.
  bool only_moves_elements = false;
  /// Its compute reads each element of its operands exactly once.
  bool reads_elements_once = false;
  /// Its result is an order of its operand's elements, or a choice among them.
  bool compares_elements = false;
  /// Its kernels read operand 0 fastest if that is stored in the same order as their result.
  bool reads_in_result_order = false;
  /// Of a contraction, such as a matmul or a convolution: how many multiply-adds it takes.
  Index (*multiply_adds)(const Node&) = nullptr;
};

/// An entry of the table of ops.
struct Op : OpDef {
  OpTraits traits;
};

inline const OpTraits& traits_of(const Node& node) {
  return static_cast<const Op*>(node.op)->traits;
}

/// An attribute of a node on constants that is not folded, as that would widen a weight. It counts
/// the nodes that the result is made with. See ir/eval/weights.h.
inline constexpr const char* kLazy = "lazy";

inline bool is_lazy(const Node& node) {
  return node.attributes.contains(kLazy);
}

inline bool runs_in_kernel(const Node& node) {
  return traits_of(node).execution == Execution::kKernel && !is_lazy(node);
}

inline bool runs_on_host(const Node& node) {
  return traits_of(node).execution == Execution::kHost;
}

inline bool is_always_inlined(const Node& node) {
  return traits_of(node).execution == Execution::kInlined || is_lazy(node);
}

inline bool is_data(const Node& node) {
  return traits_of(node).execution == Execution::kData;
}

/// Whether a constant node gives `value` itself, with no view between.
inline bool is_data(Value value) {
  return value.producer() != nullptr && is_data(*value.producer());
}

inline bool is_contraction(const Node& node) {
  return traits_of(node).multiply_adds != nullptr;
}

/// The function of a pointwise node, or a null expression for any other.
inline Expr pointwise_body(const Node& node) {
  return traits_of(node).is_pointwise ? node.attribute<Expr>("body") : Expr();
}

inline Expr pointwise_body(Value value) {
  return value.producer() == nullptr ? Expr() : pointwise_body(*value.producer());
}

}  // namespace tecc
