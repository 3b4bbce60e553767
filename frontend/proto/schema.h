// What libonnx knows about the standard ops.
#pragma once

#include "frontend/datum.h"

namespace onnx {
class OpSchema;
}

namespace tecc {

/// A formal input or output.
struct Formal {
  std::string name;
  std::string type_variable;    ///< empty where each operand may have a type of its own
  std::set<std::string> types;  ///< as in "tensor(float)"
};

struct Schema {
  const onnx::OpSchema* source;
  int since_version;
  size_t most_inputs;
  size_t most_outputs;
  std::vector<Formal> inputs;  ///< like outputs, the last may repeat
  std::vector<Formal> outputs;
  std::set<std::string> attributes;
  OnnxAttributes defaults;
  bool has_body;
};

/// The op as it is at `opset`, or null.
const Schema* find_schema(const std::string& domain, const std::string& op, int opset);
/// The newest opset of the default domain.
int newest_opset();
/// The names of the default domain's ops, in order.
std::vector<std::string> standard_ops();

/// The function that defines the op for this node.
OnnxFunction body_of(const Schema& schema, const OnnxNode& node, const OnnxAttributes& attributes,
                     const Data& inputs, int opset);

}  // namespace tecc
