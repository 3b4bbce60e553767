#include "frontend/proto/nesting.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <vector>

namespace tecc {
namespace {

/// The contents of each occurrence of a field that holds a message.
std::vector<std::string_view> messages_in(std::string_view message, int field) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(message.data()),
                                                static_cast<int>(message.size()));
  std::vector<std::string_view> found;
  while (const uint32_t tag = stream.ReadTag()) {
    if (tag != Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      if (!Wire::SkipField(&stream, tag)) break;
      continue;
    }
    int size = 0;
    if (!stream.ReadVarintSizeAsInt(&size)) break;
    found.push_back(message.substr(stream.CurrentPosition(), size));
    if (!stream.Skip(size)) break;
  }
  return found;
}

enum class Message : uint8_t { kModel, kFunction, kGraph, kNode, kAttribute, kSparse, kTensor };

struct Field {
  Message parent;
  int number;
  Message child;
};

/// Every way to a tensor that tecc reads.
constexpr auto kFieldsToTensors = std::to_array<Field>({
    {Message::kModel, onnx::ModelProto::kGraphFieldNumber, Message::kGraph},
    {Message::kModel, onnx::ModelProto::kFunctionsFieldNumber, Message::kFunction},
    {Message::kFunction, onnx::FunctionProto::kNodeFieldNumber, Message::kNode},
    {Message::kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, Message::kAttribute},
    {Message::kGraph, onnx::GraphProto::kNodeFieldNumber, Message::kNode},
    {Message::kGraph, onnx::GraphProto::kInitializerFieldNumber, Message::kTensor},
    {Message::kGraph, onnx::GraphProto::kSparseInitializerFieldNumber, Message::kSparse},
    {Message::kNode, onnx::NodeProto::kAttributeFieldNumber, Message::kAttribute},
    {Message::kAttribute, onnx::AttributeProto::kGFieldNumber, Message::kGraph},
    {Message::kAttribute, onnx::AttributeProto::kTFieldNumber, Message::kTensor},
    {Message::kAttribute, onnx::AttributeProto::kSparseTensorFieldNumber, Message::kSparse},
    {Message::kSparse, onnx::SparseTensorProto::kValuesFieldNumber, Message::kTensor},
    {Message::kSparse, onnx::SparseTensorProto::kIndicesFieldNumber, Message::kTensor},
});

std::vector<std::string_view> tensors_in(std::string_view model) {
  std::vector<std::string_view> tensors;
  std::vector<std::pair<Message, std::string_view>> pending{{Message::kModel, model}};
  while (!pending.empty()) {
    const auto [kind, message] = pending.back();
    pending.pop_back();
    if (kind == Message::kTensor) tensors.push_back(message);
    for (const Field& field : kFieldsToTensors) {
      if (field.parent != kind) continue;
      for (const std::string_view child : messages_in(message, field.number)) {
        pending.emplace_back(field.child, child);
      }
    }
  }
  return tensors;
}

}  // namespace

std::set<std::string> find_external_locations(std::string_view model) {
  std::set<std::string> locations;
  for (const std::string_view tensor : tensors_in(model)) {
    for (const auto bytes : messages_in(tensor, onnx::TensorProto::kExternalDataFieldNumber)) {
      onnx::StringStringEntryProto entry;
      if (entry.ParseFromString(bytes) && entry.key() == "location")
        locations.insert(entry.value());
    }
  }
  return locations;
}

std::map<std::string, std::string> find_metadata(std::string_view model) {
  std::map<std::string, std::string> metadata;
  for (const auto bytes : messages_in(model, onnx::ModelProto::kMetadataPropsFieldNumber)) {
    onnx::StringStringEntryProto entry;
    if (entry.ParseFromString(bytes)) metadata[entry.key()] = entry.value();
  }
  return metadata;
}

int subgraph_depth(std::string_view model) {
  constexpr std::array<int, 3> kPathToSubgraphs{onnx::GraphProto::kNodeFieldNumber,
                                                onnx::NodeProto::kAttributeFieldNumber,
                                                onnx::AttributeProto::kGFieldNumber};
  std::vector<std::string_view> level = messages_in(model, onnx::ModelProto::kGraphFieldNumber);
  for (int depth = 0;; ++depth) {
    for (const int field : kPathToSubgraphs) {
      std::vector<std::string_view> next;
      for (const std::string_view message : level) {
        std::ranges::copy(messages_in(message, field), std::back_inserter(next));
      }
      level = std::move(next);
    }
    if (level.empty()) return depth;
  }
}

int bracket_depth(std::string_view text) {
  int depth = 0;
  int deepest = 0;
  for (size_t place = 0; place < text.size(); ++place) {
    const char c = text[place];
    if (c == '#') {
      place = std::min(text.find('\n', place), text.size());
    } else if (c == '"') {
      while (++place < text.size() && text[place] != '"') place += text[place] == '\\' ? 1 : 0;
    } else if (c == '(' || c == '{' || c == '<') {
      deepest = std::max(deepest, ++depth);
    } else if (c == ')' || c == '}' || (c == '>' && !text.substr(0, place).ends_with('='))) {
      depth = std::max(depth - 1, 0);
    }
  }
  return deepest;
}

}  // namespace tecc
