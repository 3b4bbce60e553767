#include "frontend/proto/reader.h"

#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <charconv>
#include <cstring>

#include "frontend/proto/files.h"
#include "frontend/proto/nesting.h"
#include "frontend/shape_limits.h"

namespace tecc {
namespace {

// A few bytes of a sparse tensor can ask for any amount of memory.
constexpr int64_t kMostDensifiedElements = int64_t{1} << 31;
// Protobuf's parser stops at 100 messages, of which each subgraph takes three.
constexpr int kMostSubgraphDepth = 30;
// ONNX's text parser has no limit, and would overflow the stack.
constexpr int kMostBracketDepth = 200;

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

template <typename Proto>
Opsets opsets_of(const Proto& proto) {
  Opsets opsets;
  for (const auto& opset : proto.opset_import()) {
    opsets[canonical_domain(opset.domain())] =
        static_cast<int>(std::clamp<int64_t>(opset.version(), 0, INT_MAX));
  }
  return opsets;
}

uint64_t parse_count(const std::string& text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != 0) refuse("'", text, "' is no offset or length");
  return count;
}

/// The low `width` bytes of each number.
template <typename Numbers>
std::string bytes_of(const Numbers& numbers, size_t width) {
  std::string bytes;
  for (const auto& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return bytes;
}

OnnxTensor numbered_strings(const onnx::TensorProto& proto) {
  const Tensor layout(DType::kI64, {proto.dims().begin(), proto.dims().end()}, nullptr);
  if (layout.size() != proto.string_data_size()) {
    refuse("its shape is ", layout.dims(), ", but it has ", proto.string_data_size(), " strings");
  }
  Tensor numbers(DType::kI64, layout.dims());
  for (int64_t k = 0; k < numbers.size(); ++k) numbers.set(k, {.integer = k});
  return {kStringCode, numbers, {}, {proto.string_data().begin(), proto.string_data().end()}};
}

std::string take_bytes(onnx::TensorProto& proto, DType dtype) {
  if (proto.has_raw_data()) return std::move(*proto.mutable_raw_data());
  switch (dtype) {
    case DType::kF32: return bytes_of(proto.float_data(), 4);
    case DType::kF64: return bytes_of(proto.double_data(), 8);
    case DType::kI64: return bytes_of(proto.int64_data(), 8);
    case DType::kU32:
    case DType::kU64: return bytes_of(proto.uint64_data(), byte_size(dtype));
    default: return bytes_of(proto.int32_data(), byte_size(dtype));
  }
}

/// One byte for each sub-byte code, and 0 or 1 for each bool.
Tensor widen(const Tensor& layout, int bits, const void* packed) {
  Tensor codes(layout.dtype(), layout.dims());
  const int mask = (1 << bits) - 1;
  for (int64_t k = 0; k < codes.size(); ++k) {
    const auto* bytes = static_cast<const uint8_t*>(packed) + k * bits / 8;
    const auto shift = static_cast<int>(k * bits % 8);
    const int code = (shift + bits > 8 ? bytes[0] | bytes[1] << 8 : bytes[0]) >> shift & mask;
    codes.mutable_data()[k] =
        static_cast<char>(layout.dtype() == DType::kBool ? std::min(code, 1) : code);
  }
  return codes;
}

Declaration declaration_of(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto& type = proto.type();
  Declaration declaration{proto.name()};
  declaration.is_tensor = type.has_tensor_type() || type.value_case() == type.VALUE_NOT_SET;
  declaration.type_code = type.tensor_type().elem_type();
  if (!type.tensor_type().has_shape()) return declaration;
  auto& dims = declaration.dims.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    dims.push_back({dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param()});
  }
  return declaration;
}

/// Takes the data out of the messages that it reads, so that no weight is held twice.
class ProtoReader {
 public:
  explicit ProtoReader(const std::string& path = "") : external_(path) {}

  OnnxModel model(onnx::ModelProto& proto) {
    OnnxModel model{graph(*proto.mutable_graph()), opsets_of(proto)};
    for (onnx::FunctionProto& local : *proto.mutable_functions()) {
      const FunctionKey key{canonical_domain(local.domain()), local.name(), local.overload()};
      model.functions[key] = function(local);
    }
    return model;
  }

  OnnxFunction function(onnx::FunctionProto& proto) {
    OnnxFunction function{{}, opsets_of(proto)};
    for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
    for (auto& entry : *proto.mutable_attribute_proto()) {
      function.defaults[entry.name()] = attribute(entry);
    }
    for (onnx::NodeProto& entry : *proto.mutable_node()) function.body.nodes.push_back(node(entry));
    order_nodes(function.body);
    return function;
  }

  OnnxAttribute attribute(onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    switch (proto.type()) {
      case Proto::INT: return proto.i();
      case Proto::FLOAT: return double{proto.f()};
      case Proto::STRING: return proto.s();
      case Proto::INTS: return Integers(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::TENSOR: return tensor(*proto.mutable_t());
      case Proto::SPARSE_TENSOR: return densify(*proto.mutable_sparse_tensor());
      case Proto::GRAPH: return std::make_shared<const OnnxGraph>(graph(*proto.mutable_g()));
      default: return {};
    }
  }

 private:
  OnnxGraph graph(onnx::GraphProto& proto) {
    OnnxGraph graph;
    for (auto& entry : *proto.mutable_initializer()) {
      graph.initializers[entry.name()] = tensor(entry, /*may_stay_packed=*/true);
    }
    for (auto& entry : *proto.mutable_sparse_initializer()) {
      graph.initializers[entry.values().name()] = densify(entry);
    }
    for (const auto& input : proto.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(declaration_of(input));
    }
    for (const auto& output : proto.output()) graph.outputs.push_back(declaration_of(output));
    for (onnx::NodeProto& entry : *proto.mutable_node()) graph.nodes.push_back(node(entry));
    order_nodes(graph);
    return graph;
  }

  OnnxNode node(onnx::NodeProto& proto) {
    const int position = nodes_read_++;
    OnnxNode node{proto.name().empty() ? cat(proto.op_type(), "_", position) : proto.name(),
                  canonical_domain(proto.domain()),
                  proto.op_type(),
                  proto.overload(),
                  {proto.input().begin(), proto.input().end()},
                  {proto.output().begin(), proto.output().end()}};
    for (auto& entry : *proto.mutable_attribute()) node.attributes[entry.name()] = attribute(entry);
    return node;
  }

  OnnxTensor tensor(onnx::TensorProto& proto, bool may_stay_packed = false) {
    const auto type = find_element_type(proto.data_type());
    if (!type && proto.data_type() != kStringCode) return {proto.data_type()};
    try {
      check_rank(proto.dims_size());
      if (!type) return numbered_strings(proto);
      const Tensor layout(type->dtype, {proto.dims().begin(), proto.dims().end()}, nullptr);
      const bool has_byte_for_each = bits_of(*type) == 6 && proto.int32_data_size() != 0;
      const int bits = has_byte_for_each ? 8 : bits_of(*type);
      const int64_t size = bits < 8 ? (layout.size() * bits + 7) / 8 : layout.bytes();
      const auto data = bytes(proto, layout, size);
      if (may_stay_packed && bits <= 4) {
        return {proto.data_type(), Tensor(DType::kU8, {size}, data), layout.dims()};
      }
      const bool is_ready = bits >= 8 && type->dtype != DType::kBool;
      return {proto.data_type(), is_ready ? Tensor(type->dtype, layout.dims(), data)
                                          : widen(layout, bits, data.get())};
    } catch (const UserError& error) {
      refuse("the tensor '", proto.name(), "': ", error.what());
    }
  }

  std::shared_ptr<const void> bytes(onnx::TensorProto& proto, const Tensor& layout, uint64_t size) {
    const auto expect_size = [&](uint64_t given) {
      if (given == size) return;
      refuse("its shape ", layout.dims(), " needs ", size, " bytes of data, but it has ", given);
    };
    if (proto.data_location() != onnx::TensorProto::EXTERNAL) {
      const auto owner = std::make_shared<std::string>(take_bytes(proto, layout.dtype()));
      expect_size(owner->size());
      return {owner, owner->data()};
    }
    std::map<std::string, std::string> entries{{"offset", "0"}};
    for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
    if (entries.contains("length")) expect_size(parse_count(entries["length"]));
    return external_.map(entries["location"], parse_count(entries["offset"]), size);
  }

  OnnxTensor densify(onnx::SparseTensorProto& proto) {
    const OnnxTensor values = tensor(*proto.mutable_values());
    const OnnxTensor indices = tensor(*proto.mutable_indices());
    const Tensor& places = indices.data;
    check_rank(proto.dims_size());
    const Integers dims(proto.dims().begin(), proto.dims().end());
    const int64_t size = Tensor(values.data.dtype(), dims, nullptr).size();
    // A place is an address, or a row of coordinates.
    const Integers extents = places.dims().size() == 2 ? dims : Integers{size};
    const std::string name = cat("the sparse tensor '", proto.values().name(), "'");
    if (values.type_code == kStringCode) refuse(name, " has strings, which are not supported");
    if (indices.type_code != onnx::TensorProto::INT64 ||
        places.size() != values.data.size() * std::ssize(extents)) {
      refuse(name, " has indices that do not match its values");
    }
    densified_elements_ += size;
    if (densified_elements_ > kMostDensifiedElements)
      refuse(name, " is too large to store densely");
    Tensor dense(values.data.dtype(), dims);
    for (int64_t k = 0, next = 0; k < values.data.size(); ++k) {
      int64_t address = 0;
      for (const int64_t extent : extents) {
        const int64_t index = places.at(next++).integer;
        if (index < 0 || index >= extent) refuse(name, " has an index out of range");
        address = address * extent + index;
      }
      dense.set(address, values.data.at(k));
    }
    return {values.type_code, dense};
  }

  ExternalData external_;
  int nodes_read_ = 0;
  int64_t densified_elements_ = 0;
};

onnx::ModelProto parse_text(const std::string& text) {
  if (text.find('\0') != std::string::npos) refuse("the model is not text, as it has a zero byte");
  if (bracket_depth(text) > kMostBracketDepth) {
    refuse("the model's brackets nest more than ", kMostBracketDepth, " deep");
  }
  onnx::ModelProto proto;
  try {
    const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
    if (!status.IsOK()) refuse(status.ErrorMessage());
  } catch (const std::logic_error&) {  // from std::stoll and its relatives
    refuse("the model has a number that is malformed or out of range");
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  return proto;
}

onnx::ModelProto parse_binary(const std::string& path) {
  const MappedBytes file = map_model_file(path);
  onnx::ModelProto proto;
  if (!proto.ParseFromString(file.bytes)) {
    if (subgraph_depth(file.bytes) > kMostSubgraphDepth) {
      refuse("the subgraphs of '", path, "' nest more than ", kMostSubgraphDepth, " deep");
    }
    refuse("'", path, "' is truncated or corrupt, or is not an ONNX model");
  }
  if (!proto.has_graph()) {
    refuse("'", path, "' has no graph: it is truncated, or not an ONNX model");
  }
  if (proto.opset_import().empty()) refuse("'", path, "' names no opset: it may be truncated");
  return proto;
}

MappedBytes serialized(const std::string& path) {
  MappedBytes file = map_model_file(path);
  if (!path.ends_with(".onnxtxt")) return file;
  const auto bytes =
      std::make_shared<std::string>(parse_text(std::string(file.bytes)).SerializeAsString());
  return {bytes, *bytes};
}

}  // namespace

OnnxModel read_model(const std::string& path) {
  onnx::ModelProto proto = path.ends_with(".onnxtxt")
                               ? parse_text(std::string(map_model_file(path).bytes))
                               : parse_binary(path);
  return ProtoReader(path).model(proto);
}

OnnxModel read_model_text(const std::string& text) {
  onnx::ModelProto proto = parse_text(text);
  return ProtoReader().model(proto);
}

std::set<std::string> external_data_locations(const std::string& path) {
  return find_external_locations(serialized(path).bytes);
}

std::map<std::string, std::string> read_metadata(const std::string& path) {
  return find_metadata(serialized(path).bytes);
}

OnnxAttribute read_attribute(onnx::AttributeProto proto) {
  return ProtoReader().attribute(proto);
}

OnnxFunction read_function(onnx::FunctionProto proto) {
  return ProtoReader().function(proto);
}

}  // namespace tecc
