// An ONNX model as plain structs, so that only the files in proto/ see protobuf.
#pragma once

#include <set>

#include "frontend/element_type.h"

namespace tecc {

using Integers = std::vector<int64_t>;

struct OnnxTensor {
  int type_code = 0;
  Tensor data;  ///< one code per element; empty if tecc does not have the type
  /// Of an initializer with codes of 2 or 4 bits. `data` then has its bytes, as the file does.
  std::optional<Integers> packed_dims;
  /// Of a tensor of strings. `data` then has their numbers in this list.
  std::vector<std::string> strings;
};

struct OnnxGraph;

/// In a function's body: the caller's attribute of this name.
struct AttributeReference {
  std::string name;
};

/// The first alternative stands for the kinds that no importer reads, such as types.
using OnnxAttribute = std::variant<std::monostate, int64_t, double, std::string, Integers,
                                   std::vector<double>, std::vector<std::string>, OnnxTensor,
                                   std::shared_ptr<const OnnxGraph>, AttributeReference>;
using OnnxAttributes = std::map<std::string, OnnxAttribute>;

struct OnnxNode {
  std::string name;    ///< made up if the file has none
  std::string domain;  ///< empty for the default one
  std::string op;
  std::string overload;
  std::vector<std::string> inputs;  ///< like outputs, empty where one is left out
  std::vector<std::string> outputs;
  OnnxAttributes attributes;
};

struct OnnxDim {
  int64_t size = -1;  ///< negative if unknown
  std::string name;
};

/// What a graph says about one of its inputs or outputs.
struct Declaration {
  std::string name;
  bool is_tensor = true;
  int type_code = 0;  ///< 0 if not stated
  std::optional<std::vector<OnnxDim>> dims;
};

struct OnnxGraph {
  std::vector<Declaration> inputs;  ///< those that have no initializer
  std::vector<Declaration> outputs;
  std::map<std::string, OnnxTensor> initializers;
  std::vector<OnnxNode> nodes;
  std::set<std::string> captures;  ///< the values that it takes from enclosing graphs
};

/// Versions by domain.
using Opsets = std::map<std::string, int>;

struct OnnxFunction {
  OnnxGraph body;
  Opsets opsets;
  OnnxAttributes defaults;
};

/// Domain, name and overload.
using FunctionKey = std::tuple<std::string, std::string, std::string>;

struct OnnxModel {
  OnnxGraph graph;
  Opsets opsets;
  std::map<FunctionKey, OnnxFunction> functions;
};

/// The graphs among the node's attributes.
std::vector<const OnnxGraph*> subgraphs_of(const OnnxNode& node);
/// The node's inputs, and what its subgraphs capture.
std::vector<std::string_view> names_read_by(const OnnxNode& node);

/// Puts each node after those that it reads, drops the nodes and initializers that no output
/// needs, and finds the captures. Refuses a cycle or a value that is defined twice.
void order_nodes(OnnxGraph& graph);

}  // namespace tecc
