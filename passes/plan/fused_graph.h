// The outcome of fusion: which nodes share a kernel, and how each value is stored.
#pragma once

#include <set>

#include "ir/schedule/strategy.h"

namespace tecc {

struct Member {
  const Node* node;
  /// The element of its result that it computes, in terms of the group's variables.
  Indices position;
  /// Of a reduction: the element of its operand that it takes in.
  Indices operand_position;
};

/// The nodes of one kernel. The first is its root.
struct Group {
  const Implementation* implementation = nullptr;  // null for pointwise and row kernels
  KernelPlan plan;
  Indices variables;  // one per axis of the root's result, or of its operand if it reduces
  Indices reduced;    // those of `variables` that a row runs over
  std::vector<Member> members;
  std::set<std::string> origins;  // ONNX nodes, views not counted
  Values inputs;                  // what it loads
  /// Why it stayed apart from each group that it reads from, by that group's number.
  std::map<size_t, std::string> reasons;

  const Node& root() const { return *members.front().node; }
  const Member* member_for(Value value) const;
};

struct FusedGraph {
  std::deque<Group> groups;
  std::map<const Node*, const Group*> group_of;
  /// Nodes with no kernel of their own, which are computed wherever they are read.
  std::set<const Node*> inlined;
  /// The order of axes in memory, outermost first, for the values where it is not row-major.
  std::map<Value, std::vector<int>> storage_orders;
  /// The type in memory, for the values where it is narrower than their own.
  std::map<Value, DType> storage_types;
  /// Checks that run before any kernel.
  std::set<const Node*> input_checks;
};

/// An element of a value, both by its indices and by its row-major address.
struct Place {
  Indices indices;
  Index address;
};

/// Gives the expression for an element of any value, by looking through views and inlined nodes.
class Expander {
 public:
  /// `read_stored` is asked for the elements of all other values, and of those that `has_copy`.
  Expander(const FusedGraph& fused, std::function<Expr(Value, const Place&)> read_stored,
           std::function<bool(Value)> has_copy = nullptr)
      : fused_(fused), read_stored_(std::move(read_stored)), has_copy_(std::move(has_copy)) {}

  Expr read(Value value, const Indices& indices);
  /// An element of a node's result, by its compute.
  Expr compute(const Node& node, const Indices& indices);
  /// The views and inlined nodes that it has looked through.
  const std::vector<const Node*>& expanded() const { return expanded_; }

 private:
  Expr read_place(Value value, const Place& place);

  const FusedGraph& fused_;
  std::function<Expr(Value, const Place&)> read_stored_;
  std::function<bool(Value)> has_copy_;
  std::map<Value, std::map<Indices, Expr, IndexOrder>> known_;
  std::vector<const Node*> expanded_;
};

}  // namespace tecc
