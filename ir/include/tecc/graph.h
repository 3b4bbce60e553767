// The graph: typed, pure nodes in an ordered list, and the definitions of their ops.
#pragma once

#include <map>
#include <memory>
#include <variant>

#include "tecc/error.h"
#include "tecc/expr.h"

namespace tecc {

struct TensorType {
  DType dtype;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);

struct Node;
class Tensor;
struct View;

struct ValueInfo {
  TensorType type;
  const Node* producer = nullptr;  ///< null for a parameter
  std::string name;                ///< for people; need not be unique
};

/// A parameter or a node's result. It is valid while its graph is.
class Value {
 public:
  Value() = default;
  explicit Value(const ValueInfo& info) : info_(&info) {}

  const TensorType& type() const { return info_->type; }
  DType dtype() const { return info_->type.dtype; }
  const Shape& shape() const { return info_->type.shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  Index dim(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  const Node* producer() const { return info_->producer; }
  const std::string& name() const { return info_->name; }

  explicit operator bool() const { return info_ != nullptr; }
  auto operator<=>(const Value&) const = default;

 private:
  const ValueInfo* info_ = nullptr;
};

using Values = std::vector<Value>;

using Attribute = std::variant<Index, Indices, Expr, Exprs, std::string,
                               std::shared_ptr<const Tensor>, std::shared_ptr<const View>>;
using Attributes = std::map<std::string, Attribute>;

/// Nodes in the order in which they run. They may use the values of enclosing regions.
struct Region {
  std::vector<std::shared_ptr<const ValueInfo>> parameters;
  std::vector<std::shared_ptr<const Node>> nodes;
  Values results;
};

struct OpDef {
  std::string name;
  /// The shape rule: checks the operands and attributes, and gives the result types.
  std::function<std::vector<TensorType>(const Node&)> infer;
  /// The compute: the result's element at the given indices, in terms of `Node::in`.
  std::function<Expr(const Node&, const Indices&)> compute;
  /// For an op with no compute: fills the results from the operands.
  std::function<void(const Node&, const std::vector<Tensor>&, std::vector<Tensor>&)> evaluate;
};

struct Node {
  const OpDef* op = nullptr;
  Values operands;
  Attributes attributes;
  std::vector<Region> regions;
  std::vector<ValueInfo> results;
  std::vector<std::string> origins;  ///< the ONNX nodes that it came from

  bool is(std::string_view op_name) const { return op->name == op_name; }
  Value result(size_t number = 0) const { return Value(results.at(number)); }
  /// For computes: an element of an operand, in its compute type.
  Expr in(int operand, const Indices& indices) const;

  template <typename T>
  const T& attribute(const std::string& name) const {
    const auto found = attributes.find(name);
    const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
    if (value == nullptr) refuse(op->name, " lacks the attribute '", name, "' of the right kind");
    return *value;
  }
  int64_t integer(const std::string& name) const { return attribute<Index>(name).value(); }
};

}  // namespace tecc
