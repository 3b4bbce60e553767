// A whole model, and questions about its nodes.
#pragma once

#include "ir/algebra/view.h"
#include "ir/expr/expr_node.h"
#include "ir/graph/tensor.h"
#include "ir/ops/traits.h"

namespace tecc {

/// The classes of a classifier, as numbers or as names.
using ClassLabels = std::variant<std::vector<int64_t>, std::vector<std::string>>;

/// An input or output as the caller sees it. The graph holds types that it has no arithmetic for
/// (8-bit floats, packed sub-byte types) as their bytes, so its value may have another type.
struct TensorSpec {
  std::string name;
  uint8_t type_code;  // DLPack's
  uint8_t type_bits;
  Shape shape;
  /// Of an output: the classes along its last axis, or those that its integers count through.
  std::optional<ClassLabels> labels;

  static TensorSpec of(std::string name, const TensorType& type);
};

/// A tensor that the library keeps from step to step.
struct StateSpec {
  TensorSpec tensor;   // as the model's input had it
  std::string output;  // that gives its next value
  Shape fresh;         // constants, and symbols of the inputs
  /// Along this one it grows in place. Its parameter has `state_capacity()` there.
  std::optional<int> growing_axis;
  std::optional<int> batch_axis;
  Index room;  // the most that a step fills along the growing axis
  /// Whether some steps leave it as it is, as they do a cross-attention's cache.
  bool may_stay = false;
};

/// Each size of an input is a constant or a symbol.
struct Graph {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  Region main;
  std::vector<StateSpec> states;  // the parameters that follow the inputs
};

bool is_produced_by(Value value, std::string_view op_name);
const View& view_of(const Node& node);
const Tensor& tensor_of(const Node& node);
/// The value that `value` is a view of, or itself.
Value strip_views(Value value);
/// The symbols that get their values from this node.
Indices symbols_bound_by(const Node& node);
/// Every index in the node's attributes and result types.
Indices indices_in(const Node& node);

/// Visits the nodes of `region` and of the regions inside it, each after its own regions.
void for_each_node(const Region& region, const std::function<void(const Node&)>& visit);

/// The nodes that read each value. A null entry stands for being a region's result.
using Users = std::map<Value, std::vector<const Node*>>;
Users find_users(const Region& region);

}  // namespace tecc
