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

}  // namespace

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
