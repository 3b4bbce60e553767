// Patterns: rewrites of a few neighbouring nodes into something equal.
#pragma once

#include "tecc/graph.h"

namespace tecc {

class Builder;

/// One attempt at a pattern, which looks back from its last node.
class Match {
 public:
  virtual ~Match() = default;

  virtual const Node& root() const = 0;
  /// The node that makes `value`, which then belongs to the match. Null if its op is not `op`, if
  /// something else reads the value too, or if the user keeps the nodes apart.
  virtual const Node* take(Value value, std::string_view op) = 0;
  /// For the replacement. Nodes that end up unused are dropped.
  virtual Builder& builder() = 0;
};

/// Is tried at each node. It gives a value to replace the root's result, of the same type, or
/// `Value()` to leave the node as it is.
using Pattern = std::function<Value(Match&)>;

/// Whether `node` applies just `function` to its operands, in their order: ONNX's Add is kAdd.
bool is_pointwise(const Node& node, Fn function);

}  // namespace tecc
